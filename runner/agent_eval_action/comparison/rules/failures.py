"""What went wrong in running an experiment: crashes, gaps, and the script's own verdict."""

from collections.abc import Iterator

from agent_eval_action.comparison.pairing import exceeds
from agent_eval_action.model.findings import Finding
from agent_eval_action.model.runs import Experiment, Script


def errored_cases(experiment: Experiment) -> list[str]:
    """Those with a failed task, evaluator, check or judge."""
    return [key for key, case in experiment.cases.items() if any(trial.failures for trial in case.trials)]


def unfinished_cases(experiment: Experiment) -> list[str]:
    return [key for key, case in experiment.cases.items() if len(case.trials) < case.planned]


def check_cases(experiment: Experiment, max_error_rate: float) -> Iterator[Finding]:
    if unfinished := unfinished_cases(experiment):
        yield Finding("error", "unfinished_cases", names=unfinished)
    if errored := errored_cases(experiment):
        if len(errored) == len(experiment.cases) and not unfinished:
            yield Finding("error", "crashed_cases", names=errored)
        else:
            too_many = exceeds(len(errored) / len(experiment.cases), max_error_rate)
            yield Finding(
                "error" if too_many else "warning", "crashed_cases", names=errored, limit=max_error_rate
            )
    for failure in experiment.failures:
        yield Finding("error", "script_failed", failure=failure)


def check_script(script: Script) -> Iterator[Finding]:
    if script.stopped or not (script.finished or script.failure):
        yield Finding("error", "script_stopped", names=[script.path], detail=script.stopped or "")
    if script.failure:
        yield Finding("error", "script_failed", failure=script.failure)
    for warning in script.warnings:
        yield Finding("warning", "script_warning", detail=warning)
