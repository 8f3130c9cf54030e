"""Changes in behaviour that many cases share, where that is more than chance."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple

from agent_eval_action.comparison.explanation.diff import ABSENT, calls_in, changed_arguments
from agent_eval_action.comparison.statistics import chance
from agent_eval_action.model.runs import Step, Trial, as_text

# Where two changes start at the same call, the earlier kind is the likelier cause of the later.
PHRASES = {
    "dropped": "no longer call `{tool}`",
    "omitted": "call `{tool}` without its `{other}` argument",
    "set": "call `{tool}` with the argument `{other}`",
    "arguments": "call `{tool}` with other arguments",
    "ungrounded": "no longer take the `{other}` argument of `{tool}` from the input",
    "repeated": "now repeat the same call to `{tool}`",
    "failed": "now get an error from `{tool}`",
    "added": "now call `{tool}`",
    "reordered": "now call `{tool}` before `{other}`",
    "more": "call `{tool}` more often",
    "fewer": "call `{tool}` less often",
    # Whichever the tool, for a weaker model that goes wrong everywhere.
    "no_calls": "no longer call any tool",
    "any_repeated": "now repeat a tool call",
    "any_failed": "now get an error from a tool",
}
ARGUMENT_KINDS = ("omitted", "set", "arguments", "ungrounded")
VALUE_CHARACTERS = 40


class Change(NamedTuple):
    kind: str  # a key of PHRASES
    tool: str = ""
    other: str = ""


def changes_between(before: list[Trial], after: list[Trial], asked: object) -> dict[Change, int]:
    """Each change seen in at least half of the paired trials, with the call at which it starts.

    `asked` is the case's input. Both sides give the same number of trials, so that swapping them
    shows what chance alone does.
    """
    starts: dict[Change, list[int]] = defaultdict(list)
    for old, new in zip(before, after, strict=False):
        for change, start in _changes(calls_in(old.steps), calls_in(new.steps), asked).items():
            starts[change].append(start)
    pairs = min(len(before), len(after))
    return {change: min(found) for change, found in starts.items() if 2 * len(found) >= pairs}


def _changes(before: list[Step], after: list[Step], asked: object) -> dict[Change, int]:
    if _outline(before) == _outline(after):
        return {}
    old, new = _positions(before), _positions(after)
    found = {Change("dropped", tool): places[0] for tool, places in old.items() if tool not in new}
    for tool, places in new.items():
        was, now = [before[place] for place in old.get(tool, [])], [after[place] for place in places]
        if _outline(was) == _outline(now):
            continue
        kinds = _kinds(was, now)
        changes = [Change(kind, tool) for kind in kinds]
        if "arguments" in kinds:
            changes += [c for calls in zip(was, now, strict=False) for c in _argument_changes(*calls, asked)]
        found |= dict.fromkeys(changes, places[0])
    for first, second in pairwise(tool for tool in new if tool in old):
        if old[first][0] > old[second][0]:
            found[Change("reordered", first, second)] = new[first][0]
    broad = {
        "no_calls": not after,
        "any_repeated": _repeats(after) > _repeats(before),
        "any_failed": _newly_fails(before, after),
    }
    # They start last, so that a change that names its tool is preferred.
    return found | {Change(kind): len(before) + len(after) for kind, held in broad.items() if held}


def _kinds(old: list[Step], new: list[Step]) -> list[str]:
    """How the calls of one tool changed."""
    old_arguments, new_arguments = _arguments(old), _arguments(new)
    repeats = _repeats(new) - _repeats(old)
    holds = {
        "added": not old,
        "arguments": old_arguments - new_arguments and new_arguments - old_arguments,
        "repeated": repeats > 0,
        "failed": _newly_fails(old, new),
        "more": 0 < len(old) < len(new) and repeats <= 0,
        "fewer": len(new) < len(old),
    }
    return [kind for kind, held in holds.items() if held]


def _argument_changes(old: Step, new: Step, asked: object) -> Iterator[Change]:
    """Unlike "other arguments" these have a reverse, so they can stand out even if every case has them."""
    for name, (was, now) in changed_arguments(old, new).items():
        if now == ABSENT:
            yield Change("omitted", new.name, name)
            continue
        if len(now) <= VALUE_CHARACTERS:
            yield Change("set", new.name, f"{name}: {now}")
        text = as_text(asked)
        if was != ABSENT and was.strip('"') in text and now.strip('"') not in text:
            yield Change("ungrounded", new.name, name)


def _outline(calls: list[Step]) -> list[tuple[str, str | None, bool]]:
    return [(step.name, step.arguments_digest, not step.error) for step in calls]


def _arguments(calls: list[Step]) -> set[str]:
    return {step.arguments_digest for step in calls if step.arguments_digest}


def _repeats(calls: list[Step]) -> int:
    known = [(step.name, step.arguments_digest) for step in calls if step.arguments_digest]
    return len(known) - len(set(known))


def _newly_fails(old: list[Step], new: list[Step]) -> bool:
    return any(step.error for step in new) and not any(step.error for step in old)


def _positions(calls: list[Step]) -> dict[str, list[int]]:
    """Where each tool is called, in the order of first calls."""
    positions: dict[str, list[int]] = {}
    for position, step in enumerate(calls):
        positions.setdefault(step.name, []).append(position)
    return positions


FALSE_CLAIM_RATE = 0.05  # for all the patterns of a comparison together
MAX_FINDINGS = 3
NEARLY_ALL = 0.8
SAMPLED_CASES = 50

Pairs = dict[str, tuple[list[Trial], list[Trial]]]  # by case id: the baseline's trials and the candidate's
Patterns = dict[Change, dict[str, int]]  # the cases with each change, and the call at which it starts


def behaviour_findings(pairs: Pairs, regressed: set[str], inputs: dict[str, object]) -> list[str]:
    """Sentences on the regressed cases first, then on changes across the suite."""
    regressed = regressed & pairs.keys()
    patterns = _beyond_chance(pairs, regressed, inputs)
    others = len(pairs) - len(regressed)
    # A pattern speaks of the regressed cases only if it is at least as common there as elsewhere.
    telling = {
        change: inside
        for change, cases in patterns.items()
        if len(inside := {case: start for case, start in cases.items() if case in regressed}) > 1
        and len(inside) * others >= (len(cases) - len(inside)) * len(regressed)
    }
    adjective = "newly failing" if all(_flipped(*pairs[case]) for case in regressed) else "worsened"
    findings: list[str] = []
    explained: set[str] = set()
    for about_regressed, choices in ((True, telling), (False, patterns)):
        while len(findings) < MAX_FINDINGS and (change := _likeliest_cause(choices, explained)):
            cases = choices[change]
            phrase = _phrase(change, cases, pairs)
            if about_regressed:
                elsewhere = len(patterns[change]) - len(cases)
                beside = f" ({elsewhere:,} of the other {others:,})" if others else ""
                sentence = f"{_some(len(cases), len(regressed))} {adjective} cases {phrase}{beside}."
            else:
                sentence = f"{_some(len(cases), len(pairs))} cases {phrase}."
            findings.append(sentence + _companion(change, cases, patterns, pairs))
            explained.update(patterns[change])
    return findings


def _flipped(before: list[Trial], after: list[Trial]) -> bool:
    """A score went from one end to the other, where a graded one only slips."""
    old, new = ({entry for trial in side for entry in trial.numbers().items()} for side in (before, after))
    return any((name, 1 - value) in new for name, value in old if value in (0, 1))


def _beyond_chance(pairs: Pairs, regressed: set[str], inputs: dict[str, object]) -> Patterns:
    """Changes that gather in the regressed cases, or that happen far more often than their reverse."""
    seen: Patterns = defaultdict(dict)
    reverse: Counter[Change] = Counter()
    for case, (before, after) in pairs.items():
        for change, start in changes_between(before, after, inputs[case]).items():
            seen[change][case] = start
        reverse.update(changes_between(after, before, inputs[case]).keys())
    candidates = {change: cases for change, cases in seen.items() if len(cases) > 1}
    tests = len(candidates) * (2 if regressed else 1)

    def p_value(change: Change, cases: dict[str, int]) -> float:
        hits = sum(case in regressed for case in cases)
        return min(
            chance.concentration(hits, len(regressed), len(cases), len(pairs)) if hits > 1 else 1,
            chance.imbalance(len(cases), reverse[change]),
        )

    return {
        change: cases
        for change, cases in candidates.items()
        if p_value(change, cases) * tests <= FALSE_CLAIM_RATE
    }


def _likeliest_cause(patterns: Patterns, explained: set[str]) -> Change | None:
    """Of the changes that cover the most unexplained cases, the one that comes first in the trajectory."""
    fresh = {change: len(cases.keys() - explained) for change, cases in patterns.items()}
    fresh = {change: size for change, size in fresh.items() if 2 * size > len(patterns[change])}
    widest = max(fresh.values(), default=0)
    return min(
        (change for change, size in fresh.items() if size >= NEARLY_ALL * widest),
        key=lambda change: _order(change, patterns[change]),
        default=None,
    )


def _order(change: Change, cases: dict[str, int]) -> tuple[float, int, Change]:
    return fmean(cases.values()), list(PHRASES).index(change.kind), change


def _companion(leader: Change, cases: dict[str, int], patterns: Patterns, pairs: Pairs) -> str:
    """The next thing that goes differently in the same cases, such as the tool used in place of another."""
    shared = {
        change: both
        for change, its_cases in patterns.items()
        if change != leader
        and change.tool
        and not (change.tool == leader.tool and {change.kind, leader.kind} <= set(ARGUMENT_KINDS))
        and len(both := {case: its_cases[case] for case in cases if case in its_cases})
        >= NEARLY_ALL * len(cases)
    }
    if not shared:
        return ""
    change = min(shared, key=lambda change: _order(change, shared[change]))
    who = "They" if len(shared[change]) == len(cases) else f"{len(shared[change]):,} of them"
    return f" {who} also {_phrase(change, shared[change], pairs).removeprefix('now ')}."


def _some(part: int, whole: int) -> str:
    if part == whole:
        return "Both" if whole == 2 else f"All {whole:,}"
    return f"{part:,} of the {whole:,}"


def _phrase(change: Change, cases: dict[str, int], pairs: Pairs) -> str:
    if change.kind == "arguments" and (name := _usual_argument(change.tool, list(cases), pairs)):
        return f"call `{change.tool}` with a different `{name}` argument"
    return PHRASES[change.kind].format(tool=change.tool, other=change.other)


def _usual_argument(tool: str, cases: list[str], pairs: Pairs) -> str | None:
    """The argument that differs in nearly all of these cases, if the text of the calls was kept."""
    names: Counter[str] = Counter()
    sample = cases[:SAMPLED_CASES]
    for case in sample:
        before, after = ([s for s in calls_in(side[0].steps) if s.name == tool] for side in pairs[case])
        names.update(
            sorted({name for calls in zip(before, after, strict=False) for name in changed_arguments(*calls)})
        )
    return next((name for name, times in names.most_common(1) if times >= NEARLY_ALL * len(sample)), None)
