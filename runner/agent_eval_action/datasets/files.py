"""Dataset files, read into the items that an experiment takes."""

from pathlib import Path
from typing import Any

from agent_eval_action.datasets.items import FIELDS, Item, case_id, check_columns, item_of
from agent_eval_action.datasets.tables import SPREADSHEET_SUFFIXES, SUFFIXES, placed_rows
from agent_eval_action.errors import UserError
from agent_eval_action.model.runs import digest

# Taken for files too, so that the message says to export them and not that Langfuse has no such dataset.
UNREADABLE_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".txt", ".ods", ".numbers", ".parquet")


def is_dataset_file(name: str) -> bool:
    """Whether `--dataset` names a file and not a Langfuse dataset."""
    return name.lower().endswith(SUFFIXES + UNREADABLE_SUFFIXES)


def read_dataset(path: Path) -> list[Item]:
    """Items with `id` (text or None), `input`, `expected_output` and `metadata`, in the file's order."""
    rows = placed_rows(path, FIELDS)
    if not rows:
        raise UserError(f"{path} holds no cases. Add a row with an `input` below the header.")
    from_cells = path.suffix.lower() in SPREADSHEET_SUFFIXES
    try:
        check_columns(list(dict.fromkeys(column for _, row in rows for column in row)))
    except ValueError as error:
        raise UserError(f"{path}: {error}") from None
    items = []
    first_seen: dict[str, tuple[str, Item]] = {}
    for place, row in rows:
        try:
            item = item_of(row, from_cells)
            _check_repeat(item, *first_seen.setdefault(case_id(item), (place, item)))
        except ValueError as error:
            raise UserError(f"{path}, {place}: {error}") from None
        items.append(item)
    return items


def _check_repeat(item: dict[str, Any], first_place: str, first: dict[str, Any]) -> None:
    """A repeated case is another trial, so it has to be the same case."""
    for field in ("input", "expected_output"):
        if item is not first and digest(item[field]) != digest(first[field]):
            shared = "its input" if case_id(item) == digest(item["input"]) else f"the id `{case_id(item)}`"
            raise ValueError(
                f"shares {shared} with {first_place} but has another `{field}`. Give each case its own id."
            )
