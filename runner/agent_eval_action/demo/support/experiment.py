"""An ordinary Langfuse experiment script, for a simulated agent. Nothing here is special to agent-eval."""

import json
from pathlib import Path
from typing import Any

from langfuse import Evaluation, RunnerContext
from langfuse.experiment import ExperimentResult
from support_agent import answer  # type: ignore[import-not-found]

CASES = Path(__file__).with_name("cases.jsonl")


def task(*, item: Any, **_: Any) -> Any:
    return answer(item["input"])


def accuracy(*, output: Any, expected_output: Any, **_: Any) -> Evaluation:
    correct = expected_output in output
    return Evaluation(name="accuracy", value=correct, data_type="BOOLEAN")


def experiment(context: RunnerContext) -> ExperimentResult:
    return context.run_experiment(
        name="support-agent (simulated)",
        data=[json.loads(line) for line in CASES.read_text(encoding="utf-8").splitlines()],
        task=task,
        evaluators=[accuracy],
        max_concurrency=16,
    )
