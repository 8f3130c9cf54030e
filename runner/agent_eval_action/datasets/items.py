"""One row as an item. Problems are ValueErrors, to which the caller adds the file and the row."""

import re
from difflib import get_close_matches
from typing import Any

from agent_eval_action.datasets.expectation_cells import expectation_of
from agent_eval_action.datasets.json_values import DECODER, structure_or_text
from agent_eval_action.datasets.limits import TOO_DEEP
from agent_eval_action.datasets.names import snake_case
from agent_eval_action.datasets.tables import Row, check_value
from agent_eval_action.model.runs import digest
from agent_eval_action.scoring.graders.expectations import EXPECTATIONS

Item = dict[str, Any]

ITEM_FIELDS = ("id", "input", "expected_output", "metadata")
# In a spreadsheet, `input_json` holds an input that a plain cell could not carry unchanged.
JSON_COLUMNS = {f"{field}_json": field for field in ITEM_FIELDS[:3]}
SYNONYMS = {"expected": "expected_output", "expected_answer": "expected_output", **JSON_COLUMNS}
FIELDS = (*ITEM_FIELDS, "case_id", "expect", *EXPECTATIONS, *SYNONYMS)
TEXT_FIELDS = ("id", "case_id", "answer_contains", "answer_regex")
SPREADSHEET_ERRORS = ("#N/A", "#REF!", "#NAME?", "#VALUE!", "#DIV/0!", "#NUM!", "#NULL!", "#ERROR!")


def case_id(item: Item) -> str:
    metadata = item["metadata"] if isinstance(item["metadata"], dict) else {}
    stated = (str(name) for name in (metadata.get("case_id"), item["id"]) if name not in (None, ""))
    return next(stated, None) or digest(item["input"])


def field_of(column: str) -> str:
    return SYNONYMS.get(snake_case(column), snake_case(column))


def check_columns(columns: list[str]) -> None:
    """A misspelt column would go to metadata and its expectation would never be checked."""
    present = {field_of(column) for column in columns}
    if "input" not in present:
        found = ", ".join(f"`{column[:40]}`" for column in columns[:12])
        raise ValueError(f"no row has an `input`; found {found}. Name the agent's input `input`.")
    absent = [field for field in FIELDS if field not in present and field not in SYNONYMS]
    for column in columns[:1000]:
        if field_of(column) in FIELDS:
            continue
        without_unit = [
            field for field in absent if re.fullmatch(f"{re.escape(field_of(column))}_(usd|s)", field)
        ]
        if near := without_unit or get_close_matches(field_of(column), absent, 1, 0.86):
            raise ValueError(
                f"`{column}` looks like `{near[0]}` misspelt. Rename it, or move it into `metadata`."
            )


def item_of(row: Row, from_cells: bool) -> Item:
    fields: dict[str, Any] = {}
    others = {}
    for column, value in row.items():
        field = field_of(column)
        value = cell_value(column, value) if from_cells else value
        if field not in FIELDS:
            others[column] = value
        elif value is not None:
            _add(fields, field, value)
    if fields.get("input") is None:
        raise ValueError("`input` is missing. Fill it in, or remove the row if it is a note or a total.")
    if from_cells and "id" not in fields and _is_total(row):
        raise ValueError("this looks like a row of totals. Remove it, or give the case an `id`.")
    return {
        "id": _name(fields.get("id"), "id"),
        "input": fields["input"],
        "expected_output": fields.get("expected_output"),
        "metadata": _metadata(fields, others),
    }


def _is_total(row: Row) -> bool:
    """Where `input` is the first column, such a row would pass for a case."""
    label, *rest = row.values()
    return (
        bool(rest)
        and label.lower().rstrip("s:") == "total"
        and all(re.fullmatch(r"[\d.,]+", one) for one in rest)
    )


def cell_value(column: str, cell: str) -> Any:
    field = field_of(column)
    if cell in SPREADSHEET_ERRORS and field in FIELDS:
        raise ValueError(f"`{column}` holds the spreadsheet error {cell}. Fix the formula and save again.")
    if snake_case(column) in JSON_COLUMNS or field == "metadata":
        try:
            value = DECODER.decode(cell)
        except ValueError as error:
            raise ValueError(f"`{column}` must hold JSON, with double quotes ({error}).") from None
        except RecursionError:
            raise ValueError(TOO_DEEP) from None
    else:
        value = cell if field in TEXT_FIELDS else structure_or_text(cell)
    check_value(value, depth=1)
    return value


def _metadata(fields: dict[str, Any], others: dict[str, Any]) -> dict[str, Any]:
    metadata = _object(fields, "metadata")
    for column, value in others.items():
        _add(metadata, column.removeprefix("metadata."), value)
    for field in ("case_id", "expect"):
        if field in fields:
            _add(metadata, field, fields[field])
    if "case_id" in metadata:
        metadata["case_id"] = _name(metadata["case_id"], "case_id")
    columns = [(field, value) for field, value in fields.items() if field in EXPECTATIONS]
    if columns or isinstance(metadata.get("expect"), dict):
        metadata["expect"] = _expectations([*_object(metadata, "expect").items(), *columns])
    return metadata


def _expectations(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Keys that we do not know may be the script's own, and pass unchanged."""
    expect: dict[str, Any] = {}
    for key, value in pairs:
        if snake_case(key) not in EXPECTATIONS:
            expect[key] = value
        elif value is not None:
            _add(expect, snake_case(key), expectation_of(snake_case(key), value))
    return expect


def _object(holder: dict[str, Any], key: str) -> dict[str, Any]:
    """A copy, since YAML aliases share one object between rows."""
    value = holder.get(key)
    if not isinstance(value, dict | None):
        raise ValueError(f'`{key}` must hold named values, as in {{"name": "value"}}.')
    return dict(value or {})


def _add(holder: dict[str, Any], key: str, value: Any) -> None:
    if holder.setdefault(key, value) != value:
        raise ValueError(f"`{key}` is given twice, with different values. Keep one.")


def _name(value: Any, field: str) -> str | None:
    if isinstance(value, bool | list | dict):
        raise ValueError(f"`{field}` must be text or a number. Put it in quotes.")
    return None if value is None else str(value).strip() or None
