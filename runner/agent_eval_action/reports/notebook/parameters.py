"""Writes values into a notebook's parameters cell, so that there is one place to edit them."""

import ast
import re
from collections.abc import Mapping

import nbformat
from nbformat import NotebookNode

TAG = "parameters"
# Papermill's second cell, which overrides the first. A notebook that it has run or copied has one.
INJECTED = "injected-parameters"


def fill_parameters(notebook: NotebookNode, values: Mapping[str, object]) -> None:
    """A notebook with no parameters cell gets one at the top."""
    notebook.cells = [cell for cell in notebook.cells if INJECTED not in cell.metadata.get("tags", [])]
    cell = next((cell for cell in notebook.cells if TAG in cell.metadata.get("tags", [])), None)
    if cell is None:
        cell = nbformat.v4.new_code_cell(metadata={"tags": [TAG]})  # type: ignore[no-untyped-call]
        notebook.cells.insert(0, cell)
    cell.source = with_values(cell.source, values)


def with_values(source: str, values: Mapping[str, object]) -> str:
    """Each value replaces the one assigned to its name, or else is added at the end. Comments stay."""
    lines = source.encode().splitlines(keepends=True)  # the parser counts columns in bytes
    assigned = {name: node for name, node in _assignments(source).items() if name in values}
    for name, node in sorted(assigned.items(), key=lambda one: (-one[1].lineno, -one[1].col_offset)):
        first, last = node.lineno - 1, (node.end_lineno or node.lineno) - 1
        before, after = lines[first][: node.col_offset], lines[last][node.end_col_offset :]
        lines[first : last + 1] = [before + repr(values[name]).encode() + after]
    added = [f"{name} = {value!r}" for name, value in values.items() if name not in assigned]
    return "\n".join(filter(None, [b"".join(lines).decode().rstrip(), *added]))


def _assignments(source: str) -> dict[str, ast.expr]:
    """The value of each name whose last assignment in the cell is a plain `name = value`."""
    try:
        statements = ast.parse(re.sub(r"(?m)^[%!]", "#", source)).body  # IPython's magics are no Python
    except SyntaxError:
        return {}
    found = {}
    for statement in statements:
        match statement:
            case (
                ast.Assign(targets=[ast.Name(id=name)], value=value)
                | ast.AnnAssign(target=ast.Name(id=name), value=ast.expr() as value)
            ):
                found[name] = value
            case _:
                for node in ast.walk(statement):
                    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                        found.pop(node.id, None)
    return found
