"""CSV and TSV, as spreadsheets and people save them."""

import csv
import io
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice

from agent_eval_action.datasets.limits import MAX_BYTES
from agent_eval_action.datasets.names import snake_case
from agent_eval_action.errors import UserError

SEPARATORS = ",;\t|"
NO_SEPARATOR = "\x1f"
HEADER_WITHIN_ROWS = 30


def delimited_rows(text: str, known: Collection[str]) -> Iterator[tuple[str, dict[str, str]]]:
    """The rows under the header, numbered as a spreadsheet shows them. Blank cells are left out."""
    csv.field_size_limit(MAX_BYTES)
    separator, number, header = _find_header(text, known)
    names = _column_names(header, number)
    try:
        for cells in islice(_split(text, separator), number, None):
            number += 1
            if row := _by_name(names, cells, number, separator):
                yield f"row {number}", row
    except csv.Error as error:
        raise UserError(
            f"row {number + 1}: a cell that starts with a quote does not end with one ({error}). "
            'Put the whole cell in quotes and double the quotes inside it: "say ""hi"" twice".'
        ) from None


def _split(text: str, separator: str) -> Iterator[list[str]]:
    rows = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    return ([cell.strip() for cell in cells] for cells in rows)


def _find_header(text: str, known: Collection[str]) -> tuple[str, int, list[str]]:
    """The separator and the first row that show the most known names. Titles may stand above that row."""
    best, found = (0, 0), (NO_SEPARATOR, 1, [""])
    # Unsplit comes first and so wins a tie: in a file of one column, a comma is part of the text.
    for separator in NO_SEPARATOR + SEPARATORS:
        with suppress(csv.Error):
            for number, cells in enumerate(islice(_split(text, separator), HEADER_WITHIN_ROWS), start=1):
                names = {snake_case(cell) for cell in cells if 0 < len(cell) < 100}
                hits = len(names.intersection(known))
                rank = (hits, min(len(names), 2))
                if rank > best and not _is_data_under(found[2], hits, known):
                    best, found = rank, (separator, number, cells)
    return found


def _is_data_under(header: list[str], hits: int, known: Collection[str]) -> bool:
    """A header of one known name is not displaced by a wider row that shows no more names."""
    return len(header) == 1 and snake_case(header[0]) in known and hits <= 1


def _column_names(header: list[str], number: int) -> list[str]:
    """Titles such as `Customer Tier` become `customer_tier`. A name such as `orderId` stays as typed."""
    names = [cell if cell[:1].islower() and " " not in cell else snake_case(cell) for cell in header]
    seen = set()
    for name in filter(None, names):
        if name in seen:
            raise UserError(f"row {number}: two columns are named `{name}`. Rename or remove one.")
        seen.add(name)
    return names


def _by_name(names: list[str], cells: list[str], number: int, separator: str) -> dict[str, str]:
    row = {}
    for index, cell in enumerate(cells):
        name = names[index] if index < len(names) else ""
        if name and cell:
            row[name] = cell
        elif cell and index > 0:  # an unnamed first column is the row index that pandas and R write
            raise UserError(
                f"row {number}: column {index + 1} holds {cell[:40]!r} but has no name in the header. "
                f"Name the column, or put quotes around any cell that holds {separator!r}."
            )
    return row
