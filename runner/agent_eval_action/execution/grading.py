"""From a harness's account of a trial to a priced and checked `Trial`."""

import msgspec
from msgspec.structs import replace

from agent_eval_action.execution.cases import MAX_CASE_BYTES
from agent_eval_action.execution.protocol import Finished
from agent_eval_action.policy import Policy
from agent_eval_action.record.file import add_grades
from agent_eval_action.record.model import Case, Failure, Grades, Trial, as_text
from agent_eval_action.scoring.checks import check
from agent_eval_action.scoring.prices import Prices
from agent_eval_action.scoring.steps import read_steps

CUT_OUTPUT_CHARACTERS = 10_000
MASKED_STEP = "A mask changed this step's output, so the check may be wrong. Make it in the script."


def graded_trial(
    event: Finished, index: int, case: Case, masked: bool, policy: Policy, prices: Prices
) -> Trial:
    """`case` is unmasked: checks see what the agent saw and said, and the record gets the masked text."""
    output = event.masked[0] if event.masked else event.output
    steps, judge_steps = read_steps(event.spans, event.start_ns, event.output)
    step_ids = {step.id for step in steps}
    trial = Trial(
        index=index,
        output=event.output,
        scores=[s if s.step is None or s.step in step_ids else replace(s, step=None) for s in event.scores],
        failures=event.failures,
        steps=steps,
        judge_steps=judge_steps,
        latency_s=event.latency_at_most_s or event.latency_s,
        steps_missing=event.steps_missing,
        trace_id=event.trace_id,
        observation_id=event.observation_id,
    )
    prices.price(trial)
    grades = check(replace(case, text_faithful=not masked), trial, policy)
    add_grades(
        trial, _without_blind_failures(grades, {span.id for span in event.spans if span.output_masked})
    )

    trial.latency_s = event.latency_s
    trial.output = output
    trial.output_faithful = event.output_is_json and output == event.output
    if output != event.output:
        _mask_steps_of_output(trial, event)
    if len(msgspec.json.encode(output)) > MAX_CASE_BYTES:
        trial.output, trial.output_faithful = as_text(output)[:CUT_OUTPUT_CHARACTERS], False
    return trial


def _without_blind_failures(grades: Grades, masked_steps: set[str]) -> Grades:
    """The SDK masks a step before we see it, so a check that fails there may have failed on the mask."""
    blind = [score for score in grades.scores if score.step in masked_steps and not score.value]
    grades.scores = [score for score in grades.scores if score not in blind]
    grades.failures += [Failure("check", "Unscorable", MASKED_STEP, score.name) for score in blind]
    return grades


def _mask_steps_of_output(trial: Trial, event: Finished) -> None:
    """Steps that were read from the unmasked output must not carry its text."""
    span_ids = {span.id for span in event.spans}
    for step in trial.steps:
        if step.id not in span_ids:
            step.input = step.output = None
            step.error = step.error and "error"
