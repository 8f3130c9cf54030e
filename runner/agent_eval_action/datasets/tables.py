"""One reader for users' tables: CSV, TSV, JSON, JSON Lines and YAML, chosen by the file's suffix."""

import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from agent_eval_action.datasets.delimited import delimited_rows
from agent_eval_action.datasets.json_values import json_documents
from agent_eval_action.datasets.limits import MAX_BYTES, MAX_DEPTH, MAX_ROWS, TOO_DEEP
from agent_eval_action.datasets.names import snake_case
from agent_eval_action.errors import UserError
from agent_eval_action.text import file_text

SPREADSHEET_SUFFIXES = (".csv", ".tsv")
LINES_SUFFIXES = (".jsonl", ".ndjson")
YAML_SUFFIXES = (".yaml", ".yml")
SUFFIXES = (*SPREADSHEET_SUFFIXES, ".json", *LINES_SUFFIXES, *YAML_SUFFIXES)
# A file may hold its rows under one of these keys, beside a title or YAML anchors.
LIST_KEYS = ("cases", "items", "data", "rows", "examples", "tests")

Row = dict[str, Any]


def placed_rows(path: Path, known: Collection[str]) -> list[tuple[str, Row]]:
    """Rows with where a person finds each, such as "row 3" or "line 12".

    In a spreadsheet every value is text, and a blank cell is left out. `known` holds column names to
    expect, in snake case. They tell a spreadsheet's header from a title.
    """
    text = _read_text(path)
    rows: list[tuple[str, Row]] = []
    try:
        for placed in _parse(text, path.suffix.lower(), known):
            if len(rows) == MAX_ROWS:
                raise UserError(f"{placed[0]}: over the limit of {MAX_ROWS:,} rows. Split the file.")
            rows.append(placed)
    except UserError as error:
        raise UserError(f"{path}, {error}") from None
    return rows


def check_value(value: Any, depth: int = 0) -> None:
    """Refuse what could not be stored in a run file."""
    if isinstance(value, dict | list):
        if depth > MAX_DEPTH:
            raise ValueError(TOO_DEEP)
        for child in (*value, *value.values()) if isinstance(value, dict) else value:
            check_value(child, depth + 1)
    elif isinstance(value, str) and not value.isascii() and (half := re.search("[\ud800-\udfff]", value)):
        raise ValueError(f"{half[0]!a} is half of a character, as a cut emoji leaves. Remove it.")


def check_suffix(path: Path) -> None:
    if path.suffix.lower() not in SUFFIXES:
        raise UserError(f"{path} must end in {', '.join(SUFFIXES)}. For a spreadsheet, use CSV UTF-8.")


def _read_text(path: Path) -> str:
    check_suffix(path)
    if not path.is_file():
        raise UserError(f"No file at {path}. Check the path; it starts from {Path.cwd()}.")
    if path.stat().st_size > MAX_BYTES:
        raise UserError(f"{path} is over the limit of {MAX_BYTES >> 20} MiB. Split the file.")
    return file_text(path.read_bytes(), path)


def _parse(text: str, suffix: str, known: Collection[str]) -> Iterator[tuple[str, Row]]:
    if suffix in SPREADSHEET_SUFFIXES:
        return delimited_rows(text, known)
    if suffix in YAML_SUFFIXES:
        from agent_eval_action.datasets.yaml_values import yaml_documents

        return _rows_of(yaml_documents(text), known)
    return _rows_of(json_documents(text), known)


def _rows_of(documents: Iterator[tuple[int, Any]], known: Collection[str]) -> Iterator[tuple[str, Row]]:
    """A document is one row, or a list of rows."""
    count = 0
    for line, document in documents:
        document = _unwrapped(document, known)
        for row in document if isinstance(document, list) else [document]:
            count += 1
            place = f"row {count}" if isinstance(document, list) else f"line {line}"
            if row is None:
                continue
            if not isinstance(row, dict):
                raise UserError(f'{place}: expected named fields, as in {{"id": "a", "input": "..."}}.')
            try:
                check_value(row)
            except ValueError as error:
                raise UserError(f"{place}: {error}") from None
            yield place, row


def _unwrapped(document: Any, known: Collection[str]) -> Any:
    if not isinstance(document, dict):
        return document
    fields = {snake_case(key): value for key, value in document.items()}
    lists = [fields[key] for key in LIST_KEYS if isinstance(fields.get(key), list)]
    is_a_row = any(name in known and name not in ("id", "metadata") for name in fields)
    return lists[0] if len(lists) == 1 and not is_a_row else document
