"""Writes an output folder. A view that fails leaves a note, and never changes the verdict."""

import shlex
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import msgspec

from agent_eval_action.jobs.options import Outcome, Request
from agent_eval_action.model.privacy import Privacy
from agent_eval_action.model.run_file import write_run
from agent_eval_action.model.runs import Run
from agent_eval_action.model.summary import SUMMARY_FILE
from agent_eval_action.reports.comment import render_comment
from agent_eval_action.reports.junit import render_junit
from agent_eval_action.reports.notebook.process import BASELINE_FILE, Report
from agent_eval_action.reports.result import result_v1


@contextmanager
def warm_report(request: Request) -> Iterator[Report | None]:
    if request.notebook is False:
        yield None
        return
    with closing(Report(None if request.notebook is True else request.notebook)) as report:
        yield report


def command_for(run: Run, request: Request) -> str:
    """The command that makes such a run again."""
    if request.command:
        return request.command
    words = ["agent-eval", "run", *(path for path in run.scripts if Path(path).suffix)]
    options = {
        "--config": request.config and request.config.as_posix(),
        "--dataset": run.dataset and run.dataset.name,
        "--dataset-version": request.dataset_version,
        "--trials": run.trials > 1 and run.trials,
        "--max-concurrency": request.max_concurrency,
        "--baseline": request.base_commit and f"git:{request.base_commit[:12]}",
    }
    return shlex.join(words + [str(word) for option in options.items() if option[1] for word in option])


def write_outputs(outcome: Outcome, baseline: Run | None, report: Report | None) -> None:
    folder, run, summary = outcome.folder, outcome.run, outcome.summary

    def write(name: str, render: Callable[[], bytes]) -> None:
        with noted(name):
            (folder / name).write_bytes(render())

    @contextmanager
    def noted(what: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            summary.notes.append(f"The {what} failed, which does not affect the verdict: {error}")

    def write_verdict() -> None:
        write("comment.md", lambda: render_comment(summary).encode())
        write(SUMMARY_FILE, lambda: msgspec.json.format(msgspec.json.encode(summary)))

    for stale in (BASELINE_FILE, "report.ipynb", "report.html"):
        (folder / stale).unlink(missing_ok=True)
    if baseline:
        with noted("copy of the baseline"):
            write_run(Privacy(run).run(baseline), folder / BASELINE_FILE)
    write("junit.xml", lambda: render_junit(summary, run))
    write("result.json", lambda: msgspec.json.encode(result_v1(summary, run)))
    write_verdict()
    if report:
        notes = len(summary.notes)
        with noted("report"):
            report.render(folder)
        if len(summary.notes) > notes:
            write_verdict()
