"""Makes a baseline differ from the candidate only by its agent."""

import dataclasses
from copy import deepcopy

from msgspec.structs import replace

from agent_eval_action.baselines.pooling import pool
from agent_eval_action.model.baseline import Baseline
from agent_eval_action.model.policy import Policy
from agent_eval_action.model.privacy import Privacy
from agent_eval_action.model.runs import Run
from agent_eval_action.running.budget import Budget
from agent_eval_action.running.rescoring import OverBudget, graders_digest, needs_rescoring, rescored
from agent_eval_action.scoring.pricing.prices import prices_for


def comparable(baseline: Baseline, candidate: Run, policy: Policy, budget: Budget | None) -> Baseline:
    """The baseline as one run, priced and graded like the candidate, with the same text withheld.

    With no budget, no judge is asked, and the scores of changed judges are left out.
    """
    if not baseline.runs:
        return baseline
    run = pool([matched(one, candidate) for one in baseline.runs])
    prices = prices_for(replace(candidate, prices={**run.prices, **candidate.prices}), policy)
    run = run.map_trials(prices.repriced)
    if graders_digest(policy) == candidate.graders and needs_rescoring(run, candidate):
        try:
            run = rescored(run, policy, prices, budget, candidate)
        except OverBudget as error:
            return Baseline("unavailable", str(error))
    return dataclasses.replace(baseline, runs=(Privacy(candidate).run(run),))


def matched(run: Run, candidate: Run) -> Run:
    """A run read from Langfuse lacks the ids of local items, and takes them from the candidate."""
    if run.origin == "langfuse":
        from agent_eval_action.langfuse.cases import match_to

        match_to(run := deepcopy(run), candidate)
    return run
