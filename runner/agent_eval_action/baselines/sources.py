"""Finds the baseline that a request names, and makes it comparable with the run."""

import os
from pathlib import Path

from msgspec.structs import replace

from agent_eval_action.baselines.approved import is_approved, read_approved
from agent_eval_action.baselines.pooling import alike, pool
from agent_eval_action.errors import UserError
from agent_eval_action.git import find_commit
from agent_eval_action.jobs.options import Baseline
from agent_eval_action.model.policy import Policy
from agent_eval_action.model.privacy import Secrets
from agent_eval_action.model.run_file import read_run
from agent_eval_action.model.runs import LANGFUSE_ID_PREFIX, Run
from agent_eval_action.model.summary import BaselineInfo
from agent_eval_action.scoring.graders.rescoring import graders_digest, needs_rescoring, rescore
from agent_eval_action.scoring.pricing.prices import Prices


def load(reference: str, *, brief: bool = False, like: Run | None = None) -> Run:
    """A run from an output folder, a run file, an approved file or `langfuse:EXPERIMENT`."""
    if reference.startswith("langfuse:"):
        from agent_eval_action.langfuse.experiments import read_experiment

        run = Secrets(os.environ).scrub(read_experiment(reference.removeprefix("langfuse:")))
        if like:
            _match(run, like)
        return run
    path = Path(reference)
    if not path.exists() and find_commit(reference):
        raise UserError(
            f"No run at {path}. To compare with that commit, use `run --baseline git:{reference}`."
        )
    return read_approved(path, like) if names_approved(reference) else read_run(path, brief=brief)


def _match(run: Run, like: Run) -> None:
    """A run read from Langfuse lacks the ids of local items."""
    if run.id.startswith(LANGFUSE_ID_PREFIX):
        from agent_eval_action.langfuse.cases import match_to

        match_to(run, like)


def names_approved(reference: str) -> bool:
    return Path(reference).is_file() and is_approved(Path(reference))


def is_brief_enough(policy: Policy) -> bool:
    """Of all that may score a baseline again, only declared checks and judges read the text of steps."""
    return not (policy.checks or policy.judges)


def from_references(references: list[str], policy: Policy, like: Run | None = None) -> Baseline:
    if references == ["none"]:
        return Baseline(BaselineInfo("off"))
    runs = [load(reference, brief=is_brief_enough(policy), like=like) for reference in references]
    for reference, run in zip(references, runs, strict=True):
        if not run.complete:
            fix = "Join the shards with `agent-eval merge`." if run.shard else "Finish it with --resume."
            raise UserError(f"The baseline {reference} is not a complete run. {fix} Or choose another.")
        if run is not runs[0] and not alike(runs[0], run):
            raise UserError(
                f"The baselines {references[0]} and {reference} cannot be pooled: their git tree, dataset, "
                "graders, models or prompt versions differ. Give only one."
            )
    return Baseline(BaselineInfo("found", f"`{references[0]}`"), runs)


def none_given(policy: Policy) -> Baseline:
    return Baseline(BaselineInfo("none" if policy.baseline else "off", "none was given"))


def prices_for(run: Run, policy: Policy) -> Prices:
    return Prices({**run.prices, **policy.prices}, run.created_at)


def comparable(run: Run, baselines: list[Run], policy: Policy) -> Run:
    """The baselines as one run, priced and graded like `run`, so that only the agents differ."""
    for one in baselines:
        _match(one, run)
    baseline = pool(baselines)
    prices = prices_for(replace(run, prices={**baseline.prices, **run.prices}), policy)
    prices.price_run(baseline)
    if graders_digest(policy) == run.graders and needs_rescoring(baseline, run):
        rescore(baseline, policy, prices, like=run)
    return baseline


def described(info: BaselineInfo, baseline: Run) -> BaselineInfo:
    commit = info.commit or (baseline.git.commit if baseline.git else None)
    return replace(
        info, commit=commit, created_at=info.created_at or baseline.created_at, pooled=baseline.pooled
    )
