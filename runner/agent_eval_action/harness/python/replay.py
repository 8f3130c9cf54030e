"""Stored trials as the SDK's item results, for the script's own check."""

import functools
from typing import Any

from langfuse import Evaluation
from langfuse.experiment import ExperimentItemResult

from .channel import Channel
from .values import SetupError, score_arguments


class KeyedEvaluation(Evaluation):
    """For a dict that an evaluator returned. SDK 4.6 cannot send one, yet hands it on to the script."""

    def __getitem__(self, name: str) -> Any:
        return getattr(self, name)


def item_result(item: Any, output: Any, evaluations: list[Evaluation], trace_id: str | None) -> Any:
    return ExperimentItemResult(
        item=item, output=output, evaluations=evaluations, trace_id=trace_id, dataset_run_id=None
    )


def replayed(item: Any, stored: dict[str, Any], ids: dict[str, Any], channel: Channel) -> Any:
    evaluations = [_evaluation(score, channel) for score in stored["scores"]]
    result = item_result(item, stored["output"], evaluations, stored["trace_id"])
    # SDK 4 and 5 keep one of these each.
    vars(result).update({name: value for name, value in ids.items() if name in vars(result)})
    if not stored["output_faithful"]:
        _forbid(result, ("output",), channel)
    return result


def _evaluation(score: dict[str, Any], channel: Channel) -> Evaluation:
    evaluation = KeyedEvaluation(**score_arguments(score))
    if not score.get("text_faithful", True):
        is_text = score.get("kind") in ("categorical", "text")
        _forbid(evaluation, ("comment", "metadata", *["value"] * is_text), channel)
    return evaluation


def _forbid(holder: Any, names: tuple[str, ...], channel: Channel) -> None:
    base: type = type(holder)
    holder.__class__ = _forbidding(base, names, channel)


@functools.cache
def _forbidding(base: type, names: tuple[str, ...], channel: Channel) -> type:
    def refuse(holder: object) -> None:
        channel.send("unfaithful")  # reported apart, because the script may catch the exception
        raise SetupError("This was not stored faithfully, so the script's check cannot read it.")

    return type(base.__name__, (base,), dict.fromkeys(names, property(refuse)))
