"""Gives a script's items their identity as cases."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import msgspec
from msgspec.structs import replace

from agent_eval_action.datasets.case_ids import case_id, stated_id
from agent_eval_action.errors import UserError
from agent_eval_action.model.events import Item
from agent_eval_action.model.runs import Case, digest

MAX_CASE_BYTES = 20_000_000
MAX_TRIALS = 1_000_000


@dataclass(slots=True)
class CaseOccurrence:
    """One item of the data. Items with the same id are occurrences of one case, and add to its trials."""

    case: Case  # as it may be stored
    unmasked: Case  # for checks
    occurrence: int
    occurrences: int = 1

    def trial_index(self, round_number: int) -> int:
        return round_number * self.occurrences + self.occurrence


def identify(items: list[Item], trials: int) -> list[CaseOccurrence]:
    if len(items) * trials > MAX_TRIALS:
        raise UserError(f"{len(items)} items of {trials} trials are over the limit of {MAX_TRIALS:,} calls.")
    occurrences = []
    seen: Counter[str] = Counter()
    inputs: dict[str, Any] = {}
    for number, item in enumerate(items, start=1):
        if len(msgspec.json.encode([item.input, item.expected_output, item.metadata])) > MAX_CASE_BYTES:
            raise UserError(
                f"Item {number} is over the limit of 20 MB. Keep large files outside it, by name."
            )
        key = _case_id(item)
        if inputs.setdefault(key, item.input) != item.input:
            raise UserError(
                f"Item {number} has the id `{key}` of another item, but not its input. Rename one."
            )
        unmasked = _case(key, digest([item.input, item.expected_output]), item)
        case = _case(key, unmasked.digest, item.masked) if item.masked else unmasked
        if case != unmasked:
            case = replace(case, text_faithful=False)
        occurrences.append(CaseOccurrence(case, unmasked, seen[key]))
        seen[key] += 1
    for one in occurrences:
        one.occurrences = seen[one.case.id]
        one.case.planned = one.occurrences * trials
    return occurrences


def _case_id(item: Item) -> str:
    stated = stated_id(item.metadata, item.id)
    if stated and item.masked and stated_id(item.masked.metadata, item.masked.id) != stated:
        return digest(stated)  # the id itself is masked text
    return case_id(item.metadata, item.id, item.input)


def _case(key: str, content_digest: str | None, item: Item) -> Case:
    metadata = item.metadata if isinstance(item.metadata, dict) else {}
    return Case(key, content_digest, item.input, item.expected_output, metadata)
