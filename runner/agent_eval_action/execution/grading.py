"""From a harness's account of a trial to a priced and checked `Trial`."""

import msgspec
from msgspec.structs import replace

from agent_eval_action.execution.cases import MAX_CASE_BYTES
from agent_eval_action.execution.protocol import Finished
from agent_eval_action.policy import Policy
from agent_eval_action.record.file import add_grades
from agent_eval_action.record.model import Case, Trial, as_text
from agent_eval_action.scoring.checks import check
from agent_eval_action.scoring.prices import Prices
from agent_eval_action.scoring.steps import read_steps

CUT_OUTPUT_CHARACTERS = 10_000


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
        latency_s=event.latency_s,
        steps_missing=event.steps_missing,
        trace_id=event.trace_id,
        observation_id=event.observation_id,
    )
    prices.price(trial)
    add_grades(trial, check(replace(case, text_faithful=not masked), trial, policy))

    trial.output = output
    trial.output_faithful = event.output_is_json and output == event.output
    if output != event.output:
        _mask_steps_of_output(trial, event)
    if len(msgspec.json.encode(output)) > MAX_CASE_BYTES:
        trial.output, trial.output_faithful = as_text(output)[:CUT_OUTPUT_CHARACTERS], False
    return trial


def _mask_steps_of_output(trial: Trial, event: Finished) -> None:
    """Steps that were read from the unmasked output must not carry its text."""
    span_ids = {span.id for span in event.spans}
    for step in trial.steps:
        if step.id not in span_ids:
            step.input = step.output = None
            step.error = step.error and "error"
