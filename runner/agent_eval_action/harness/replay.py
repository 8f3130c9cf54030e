"""Stored trials as the SDK's item results, for the script's own check."""

from typing import Any

from langfuse import Evaluation
from langfuse.experiment import ExperimentItemResult

from .channel import Channel
from .values import SetupError, score_arguments


def item_result(item: Any, output: Any, evaluations: list[Evaluation], trace_id: str | None) -> Any:
    return ExperimentItemResult(
        item=item, output=output, evaluations=evaluations, trace_id=trace_id, dataset_run_id=None
    )


def replayed(item: Any, stored: dict[str, Any], ids: dict[str, Any], channel: Channel) -> Any:
    evaluations = [Evaluation(**score_arguments(score)) for score in stored["scores"]]
    result = item_result(item, stored["output"], evaluations, stored["trace_id"])
    # SDK 4 and 5 keep one of these each.
    vars(result).update({name: value for name, value in ids.items() if name in vars(result)})
    if not stored["output_faithful"]:
        result.__class__ = _WithoutOutput
        result.channel = channel
    return result


class _WithoutOutput(ExperimentItemResult):
    channel: Channel

    @property
    def output(self) -> Any:
        # Reported apart, because the script may catch the exception.
        self.channel.send("unfaithful")
        raise SetupError("This output was not stored faithfully, so the script's check cannot read it.")
