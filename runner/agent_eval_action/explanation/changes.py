"""The ways in which one case's behaviour changed, in terms that other cases can share."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from agent_eval_action.explanation.diff import ABSENT, calls_in, changed_arguments
from agent_eval_action.record.model import Step, Trial, as_text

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
