"""Run a notebook's cells with papermill on a kernel that is already warm."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import nbformat
from nbclient.exceptions import CellTimeoutError, DeadKernelError
from nbformat import NotebookNode
from papermill.clientwrap import PapermillNotebookClient  # type: ignore[import-untyped]
from papermill.engines import NotebookExecutionManager  # type: ignore[import-untyped]

from agent_eval_action.errors import UserError
from agent_eval_action.record.privacy import Secrets
from agent_eval_action.views.notebook_files import find_notebook
from agent_eval_action.views.notebook_kernel import Kernel
from agent_eval_action.views.notebook_page import render_page
from agent_eval_action.views.notebook_source import read_notebook, with_parameters, write_notebook

MESSAGE_CHARACTERS = 500
TEXT_FIELDS = ("text", "data", "evalue", "traceback")


def warm_up() -> None:
    """Compile the notebook schema, the Markdown parser and the page's template."""
    render_page(with_parameters(read_notebook(find_notebook("report")), {}), "")
    nbformat.v4.new_output("display_data", data={})  # type: ignore[no-untyped-call]


def execute(
    kernel: Kernel, source: Path, target: Path, parameters: Mapping[str, object], timeout_s: int
) -> None:
    """Write the executed notebook and its page. A failed notebook is kept, to debug, and has no page."""
    page = target.with_suffix(".html")
    page.unlink(missing_ok=True)
    notebook = with_parameters(read_notebook(source), parameters)
    failure = _run_cells(kernel, notebook, timeout_s)
    secrets = Secrets(os.environ)
    for cell in notebook.cells:
        for output in cell.get("outputs", []):
            output.update({field: secrets.scrub(output[field]) for field in TEXT_FIELDS if field in output})
    write_notebook(notebook, target)
    if failure:
        raise UserError(f"{source.name}, {secrets.scrub(failure)[:MESSAGE_CHARACTERS]}")
    page.write_text(render_page(notebook, target.stem), encoding="utf-8", errors="replace")


def _run_cells(kernel: Kernel, notebook: NotebookNode, timeout_s: int) -> str | None:
    """Says which cell failed and why, if one did."""
    number, error = 0, {}

    def started(cell: NotebookNode, cell_index: int) -> None:
        nonlocal number
        number = cell_index + 1

    # Some failures, such as an unknown magic, leave no error among the outputs: only the reply tells.
    def failed(execute_reply: dict[str, Any], **_: object) -> None:
        error.update(execute_reply["content"])

    progress = NotebookExecutionManager(notebook, progress_bar=False, autosave_cell_every=0)
    client = PapermillNotebookClient(
        progress, km=kernel.manager, timeout=timeout_s, on_cell_start=started, on_cell_error=failed
    )
    client.kc = kernel.client
    progress.notebook_start()
    try:
        client.execute()
    except DeadKernelError:
        return f"cell {number}: the kernel died. Check that cell, and the machine's free memory."
    except CellTimeoutError:
        return f"cell {number}: no end after {timeout_s} s. Make that cell do less."
    finally:
        progress.notebook_complete()
    if not any(cell.metadata.papermill.get("exception") for cell in notebook.cells):
        return None
    name, message = error.get("ename"), error.get("evalue", "")
    if name == "SystemExit" and message in ("", "0"):  # papermill's way to stop early
        return None
    return f"cell {number}: {message}" if name == "UserError" else f"cell {number}: {name}: {message}"
