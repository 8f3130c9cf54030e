"""The steps that a check or a judge scores in place of the answer."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import get_args

from agent_eval_action.errors import UserError, suggest
from agent_eval_action.model.policy import StepTarget
from agent_eval_action.model.runs import Step, StepKind
from agent_eval_action.scoring.steps.conventions import KINDS


def targeted(steps: Sequence[Step], target: StepTarget) -> list[Step]:
    kind = _kind(target)
    return [
        step for step in steps if kind in (None, step.kind) and fnmatchcase(step.name, target.name or "*")
    ]


def validate_target(target: StepTarget | None, where: str) -> None:
    if target and (kind := _kind(target)) and kind not in get_args(StepKind):
        raise UserError(
            f"{where}: `{target.type}` is not a type of step. {suggest(kind, get_args(StepKind))}"
        )


def _kind(target: StepTarget) -> str | None:
    """Langfuse's `GENERATION` is our `model`."""
    return KINDS.get(target.type.lower(), target.type.lower()) if target.type else None
