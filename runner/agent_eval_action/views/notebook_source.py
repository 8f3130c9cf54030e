"""Read a notebook, fill in its parameters, and save it."""

from collections.abc import Mapping
from pathlib import Path

import nbformat
from nbformat import NotebookNode
from papermill.iorw import load_notebook_node  # type: ignore[import-untyped]
from papermill.parameterize import parameterize_notebook  # type: ignore[import-untyped]

from agent_eval_action.views.notebook_files import read_cells

KERNEL = {"name": "python3", "display_name": "Python 3", "language": "python"}


def read_notebook(path: Path) -> NotebookNode:
    read_cells(path)  # refuses what is no notebook
    notebook: NotebookNode = load_notebook_node(str(path.resolve()))
    notebook.metadata.kernelspec = KERNEL
    # Outputs that were saved with it must not pass for this run's.
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.update(outputs=[], execution_count=None)
    return notebook


def with_parameters(notebook: NotebookNode, parameters: Mapping[str, object]) -> NotebookNode:
    filled: NotebookNode = parameterize_notebook(notebook, dict(parameters))
    return filled


def write_notebook(notebook: NotebookNode, path: Path) -> None:
    text = nbformat.v4.writes(notebook)  # type: ignore[no-untyped-call]
    path.write_text(text + "\n", encoding="utf-8", errors="replace")
