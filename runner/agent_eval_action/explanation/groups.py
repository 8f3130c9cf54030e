"""Scores broken down by a field of the cases' metadata."""

from collections import Counter, defaultdict
from statistics import fmean

from agent_eval_action.record.model import Case, Experiment, as_text
from agent_eval_action.summary import Group, Metric

MAX_GROUPS = 50
MAX_METRICS = 3
MAX_GUESSED_LABELS = 12
LABEL_CHARACTERS = 80
USUAL_FIELDS = ("category", "type", "topic", "intent", "language", "difficulty")
NO_LABEL = "(none)"


def break_down(
    cases: list[Case], earlier: Experiment | None, metrics: dict[str, Metric], field: str | None
) -> list[Group]:
    """The first score and the gated ones that moved, by label. With `earlier`, all cases must be shared."""
    scores = {name: metric for name, metric in metrics.items() if metric.kind == "score"}
    chosen = [
        name
        for place, (name, metric) in enumerate(scores.items())
        if not place or (metric.gated and metric.delta)
    ][:MAX_METRICS]
    field = field or _usual_field(cases)
    if not (field and chosen):
        return []
    members: dict[str, list[str]] = defaultdict(list)
    for case in cases:
        value = case.metadata.get(field)
        for label in {
            as_text(one)[:LABEL_CHARACTERS] for one in (value if isinstance(value, list) else [value])
        }:
            members[label or NO_LABEL].append(case.id)
    labels = sorted(members, key=lambda label: (-len(members[label]), label))[:MAX_GROUPS]
    groups = []
    for name in chosen:
        before = _means([earlier.cases[case.id] for case in cases], name, None) if earlier else {}
        after = _means(cases, name, None)
        if earlier and scores[name].better and (seen := [*before.values(), *after.values()]):
            after = _means(cases, name, min(seen) if scores[name].better == "higher" else max(seen))
        for label in labels:
            scored = [case for case in members[label] if case in after and (case in before or not before)]
            value, baseline = (
                fmean(s[case] for case in scored) if s and scored else None for s in (after, before)
            )
            groups.append(Group(field, label, name, len(scored), value, baseline))
    return groups


def _means(cases: list[Case], metric: str, crash_value: float | None) -> dict[str, float]:
    means = {}
    for case in cases:
        values = [crash_value if trial.crashed else trial.numbers().get(metric) for trial in case.trials]
        if known := [value for value in values if value is not None]:
            means[case.id] = sum(known) / len(known)
    return means


def _usual_field(cases: list[Case]) -> str | None:
    """A text field that most cases have and that sorts them into a few groups of several cases."""
    labels: dict[str, Counter[str]] = defaultdict(Counter)
    for case in cases:
        for field, value in case.metadata.items():
            if isinstance(value, str) and len(value) <= LABEL_CHARACTERS:
                labels[field][value] += 1
    fitting = [
        field
        for field, counts in labels.items()
        if 2 <= len(counts) <= min(MAX_GUESSED_LABELS, counts.total() / 2) and counts.total() > len(cases) / 2
    ]
    # Any other field may hold an answer or a customer's name, which nobody asked us to show.
    return next((field for usual in USUAL_FIELDS for field in fitting if usual in field.lower()), None)
