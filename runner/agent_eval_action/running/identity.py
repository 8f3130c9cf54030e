"""Gives a script's items their identity as cases."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import msgspec
from msgspec.structs import replace

from agent_eval_action.errors import UserError
from agent_eval_action.model.events import Item
from agent_eval_action.model.runs import Case, as_text, digest

MAX_CASE_BYTES = 20_000_000
MAX_TRIALS = 1_000_000


@dataclass(slots=True)
class Slot:
    """One item. A case that the data repeats has several."""

    case: Case  # as it may be stored
    unmasked: Case  # for checks
    occurrence: int
    occurrences: int = 1

    def trial_index(self, round_number: int) -> int:
        return round_number * self.occurrences + self.occurrence


def identify(items: list[Item], trials: int) -> list[Slot]:
    if len(items) * trials > MAX_TRIALS:
        raise UserError(f"{len(items)} items of {trials} trials are over the limit of {MAX_TRIALS:,} calls.")
    slots = []
    seen: Counter[str] = Counter()
    inputs: dict[str, Any] = {}
    for number, item in enumerate(items, start=1):
        if len(msgspec.json.encode([item.input, item.expected_output, item.metadata])) > MAX_CASE_BYTES:
            raise UserError(
                f"Item {number} is over the limit of 20 MB. Keep large files outside it, by name."
            )
        case_id = _case_id(item)
        if inputs.setdefault(case_id, item.input) != item.input:
            raise UserError(
                f"Item {number} has the id `{case_id}` of another item, but not its input. Rename one."
            )
        unmasked = _case(case_id, digest([item.input, item.expected_output]), item)
        case = _case(case_id, unmasked.digest, item.masked) if item.masked else unmasked
        if case != unmasked:
            case = replace(case, text_faithful=False)
        slots.append(Slot(case, unmasked, seen[case_id]))
        seen[case_id] += 1
    for slot in slots:
        slot.occurrences = seen[slot.case.id]
        slot.case.planned = slot.occurrences * trials
    return slots


def _stated_id(item: Item) -> str:
    in_metadata = item.metadata.get("case_id") if isinstance(item.metadata, dict) else None
    return as_text(in_metadata) or as_text(item.id)


def _case_id(item: Item) -> str:
    stated = _stated_id(item)
    if stated and item.masked and _stated_id(item.masked) != stated:
        return digest(stated)  # the id itself is masked text
    return stated or digest(item.input)


def _case(case_id: str, content_digest: str | None, item: Item) -> Case:
    metadata = item.metadata if isinstance(item.metadata, dict) else {}
    return Case(case_id, content_digest, item.input, item.expected_output, metadata)
