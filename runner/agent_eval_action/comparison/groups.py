"""Scores broken down by a field of the cases' metadata."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from agent_eval_action.comparison.pairing import Pair
from agent_eval_action.comparison.readings import mean
from agent_eval_action.record.model import Case, as_text
from agent_eval_action.summary import Direction, Group, Metric

MAX_GROUPS = 50
MAX_METRICS = 3
MAX_GUESSED_LABELS = 12
LABEL_CHARACTERS = 80
USUAL_FIELDS = ("category", "type", "topic", "intent", "language", "difficulty")
NO_LABEL = "(none)"


def break_down(pair: Pair, metrics: dict[str, Metric], field: str | None) -> list[Group]:
    """The first score and the gated ones that moved, by label, over the shared cases if there are any."""
    cases = [pair.after.cases[key] for key in pair.shared or pair.after.cases]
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
    labelled = {label: members[label] for label in labels}
    return [group for name in chosen for group in _groups(pair, field, labelled, name, scores[name].better)]


def _groups(
    pair: Pair, field: str, members: dict[str, list[str]], name: str, better: Direction | None
) -> Iterator[Group]:
    """Crashes count as they do for the whole metric."""
    before, crashes = pair.before.by_case(name) if pair.shared else {}, pair.after.crashes
    after = pair.counting_crashes(name, better) if before and better else pair.after.by_case(name)
    for label, keys in members.items():
        if not before:
            values = [after[key] for key in keys if key in after]
            yield Group(field, label, name, len(values), mean(values))
            continue
        paired = [key for key in keys if key in before and (key in after or key in crashes)]
        unknown = better is None and any(key in crashes for key in paired)
        value = None if unknown else mean([after[key] for key in paired])
        yield Group(field, label, name, len(paired), value, mean([before[key] for key in paired]))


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
