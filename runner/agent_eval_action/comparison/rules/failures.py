"""What went wrong in running an experiment: crashes, gaps, and the script's own verdict."""

import re
from collections.abc import Iterator

from agent_eval_action.comparison.pairing import exceeds
from agent_eval_action.model.runs import Experiment, Failure, Regression, Script
from agent_eval_action.model.summary import ROW_CHARACTERS, Crash, ExperimentSummary
from agent_eval_action.model.verdict import Finding
from agent_eval_action.reports import numbers
from agent_eval_action.reports.numbers import count
from agent_eval_action.text import listed, shortened

MAX_CAUSES = 20
MAX_MESSAGE = 1_000


def describe(failure: Failure, limit: int = ROW_CHARACTERS) -> str:
    if failure.name == "SetupError":  # ours: its message stands alone
        return shortened(failure.message, limit)
    return shortened(f"{failure.name}: {failure.message}" if failure.message else failure.name, limit)


def place(failure: Failure) -> str:
    stage = failure.stage.replace("_", " ")
    return f"{stage} `{failure.source}`" if failure.source and stage not in ("task", "script") else stage


def check_cases(
    summary: ExperimentSummary, experiment: Experiment, max_error_rate: float
) -> Iterator[Finding]:
    """Count the cases into `summary`, and say what is wrong with them."""
    failed = [
        (key, failure)
        for key, case in experiment.cases.items()
        for trial in case.trials
        for failure in trial.failures
    ]
    errored = dict.fromkeys(key for key, _ in failed)
    unfinished = [key for key, case in experiment.cases.items() if len(case.trials) < case.planned]
    summary.cases, summary.errored = len(experiment.cases), len(errored)
    summary.scored = summary.cases - len({*errored, *unfinished})
    summary.crashes = _group(failed)
    summary.incomplete = bool(unfinished)
    scored = f"{summary.scored:,} of {summary.cases:,} scored"
    if unfinished:
        text = f"Incomplete: {scored}; {count(len(unfinished), 'case')} did not finish: {listed(unfinished)}."
        yield Finding("error", text)
    if errored:
        places = ", ".join(dict.fromkeys(crash.where for crash in summary.crashes))
        text = f"{scored}: {count(len(errored), 'case')} crashed, in {places}"
        allowed = f"the {numbers.percent(max_error_rate)} that `max_error_rate` allows"
        if not summary.scored and not unfinished:
            yield Finding("error", f"{text}.")
        elif exceeds(len(errored) / summary.cases, max_error_rate):
            yield Finding("error", f"{text}, over {allowed}." if max_error_rate else f"{text}.")
        else:
            yield Finding("warning", f"{text}: {listed(errored)}.")
    for failure in experiment.failures:
        yield _crash(summary, failure)


def check_script(summary: ExperimentSummary, script: Script) -> Iterator[Finding]:
    if script.stopped or not (script.finished or script.failure):
        summary.incomplete = True
        yield Finding("error", script.stopped or f"Incomplete: `{script.path}` did not run to its end.")
    if script.failure:
        yield _crash(summary, script.failure)
    for warning in script.warnings:
        yield Finding("warning", warning)


def threshold_missed(regression: Regression) -> Finding:
    metric, value, threshold = regression.metric, regression.value, regression.threshold
    shown: tuple[str, ...]
    if isinstance(value, int | float) and isinstance(threshold, int | float):
        shown = numbers.apart(metric or "", value, threshold)
    else:
        shown = tuple(
            numbers.value(metric or "", part) if isinstance(part, int | float) else part or ""
            for part in (value, threshold)
        )
    parts = (
        f"`{metric}`" if metric else "",
        shown[0] and f"value {shown[0]}",
        shown[1] and f"threshold {shown[1]}",
    )
    figures = ", ".join(filter(None, parts))
    text = f"The script raised `{regression.name}`" + (f" ({figures})" if figures else "")
    message = shortened(regression.message.strip(), MAX_MESSAGE)
    return Finding("threshold", f"{text}: {message}" if message else f"{text}.", metric)


def _crash(summary: ExperimentSummary, failure: Failure) -> Finding:
    error = describe(failure, MAX_MESSAGE)
    summary.crashes.insert(0, Crash(place(failure), error, failure.traceback))
    return Finding("error", f"The {place(failure)} failed: {error}")


def _group(failed: list[tuple[str, Failure]]) -> list[Crash]:
    """By message, whatever numbers it holds; where that makes too many groups, by type alone."""
    messages = [re.sub(r"\d+", "", failure.message[:ROW_CHARACTERS]) for _, failure in failed]
    if len(set(messages)) > MAX_CAUSES:
        messages = [""] * len(failed)
    groups: dict[tuple[str, ...], Crash] = {}
    for (key, failure), message in zip(failed, messages, strict=True):
        cause = (place(failure), failure.name, message)
        if cause not in groups:
            groups[cause] = Crash(place(failure), describe(failure, MAX_MESSAGE), failure.traceback)
        if groups[cause].cases[-1:] != [key]:
            groups[cause].cases.append(key)
    return sorted(groups.values(), key=lambda crash: -len(crash.cases))
