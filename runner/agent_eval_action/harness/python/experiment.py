"""One call of `run_experiment`, carried out to a plan, with every trial reported as it finishes."""

import asyncio
import functools
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from langfuse import Evaluation, Langfuse
from opentelemetry import trace

from .clients import is_offline
from .replay import KeyedEvaluation, item_result, replayed
from .session import Session
from .spans import Recording, Scope, has_usage, scope, span_record
from .turns import Turns
from .values import failure_record, field, is_plain, name_of, score_record, to_json

WORTH_KEEPING_S = 0.02  # a quicker task called no model
NOT_TRACED = "tracing is switched off or sampled"


class Experiment:
    def __init__(self, session: Session, client: Langfuse, plan: dict[str, Any], turns: Turns) -> None:
        self._session = session
        self._channel = session.channel
        self._client = client
        self._plan = plan
        self._turns = turns
        self._entries = enumerate(plan["entries"])
        self._admission = asyncio.Lock()
        self.run_level = Recording(entry=-1)

    async def process_item(self, sdk: Callable[..., Awaitable[Any]], item: Any, *arguments: Any) -> Any:
        """Stands in for the SDK's method, which it calls once for each item, in order."""
        index, entry = next(self._entries)
        task, evaluators, composite, experiment_id, *rest = arguments
        experiment_id = self._plan["experiment_id"] or experiment_id
        if index == 0:
            # SDK 4 links each dataset item to its run in this pool, which has only a few threads.
            asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(64))
        if stored := entry.get("replay"):
            ids = {"experiment_id": experiment_id, "dataset_run_id": self._plan["dataset_run_id"]}
            return replayed(item, stored, ids, self._channel)
        await self._turns.give_way()
        if not await self._admitted(index):
            return None

        recording = self._session.collector.running[index] = Recording(index)
        wrapped = (
            functools.partial(self._run_task, task, recording),
            [self.evaluator(evaluator, recording) for evaluator in evaluators],
            composite and self.evaluator(composite, recording),
        )
        result = None
        try:
            if is_offline(self._client):
                result = await self._process_offline(item, *wrapped)
            else:
                result = await sdk(self._client, item, *wrapped, experiment_id, *rest)
        except Exception as error:
            if not recording.failures:
                recording.failures.append(failure_record(error, "task"))
        del self._session.collector.running[index]
        self._report(recording, result)
        # No case starts while a paid one is unrecorded. A paced plan asks before each start anyway.
        if not self._plan["paced"] and (recording.latency_s or 0) > WORTH_KEEPING_S:
            self._channel.ask("recorded")
        return result if entry["counted"] else None

    async def _admitted(self, index: int) -> bool:
        if self._channel.closing:
            await asyncio.Event().wait()  # the process is about to end
        if not self._plan["paced"]:
            return True
        async with self._admission:
            return bool(await asyncio.to_thread(self._channel.ask, "ready", entry=index))

    async def _process_offline(self, item: Any, task: Any, evaluators: list[Any], composite: Any) -> Any:
        """What the SDK does for an item, less the spans and scores that only a server would read."""
        arguments = {name: field(item, name) for name in ("input", "expected_output", "metadata")}
        if arguments["input"] is None:
            raise ValueError("The item has no `input`.")
        with self._client._otel_tracer.start_as_current_span("experiment-item-task") as span:
            arguments["output"] = await task(item=item)
            evaluations: list[Evaluation] = []
            for evaluator in evaluators:
                with suppress(Exception):  # its wrapper has recorded the failure
                    evaluations += await evaluator(**arguments)
            if composite and evaluations:
                with suppress(Exception):
                    evaluations += await composite(**arguments, evaluations=evaluations)
        trace_id = trace.format_trace_id(span.get_span_context().trace_id)
        return item_result(item, arguments["output"], evaluations, trace_id)

    async def _run_task(self, task: Any, recording: Recording, *, item: Any) -> Any:
        root = trace.get_current_span()
        if root.is_recording():
            recording.root = root
            recording.trace_id = trace.format_trace_id(root.get_span_context().trace_id)
        recording.steps_missing = self._session.clients.blind_spot or (None if recording.root else NOT_TRACED)
        timed = self._session.job["case_timeout_s"] is not None
        await self._turns.clear_to_start()
        token = scope.set(Scope("task", recording))
        try:
            if timed:
                self._channel.send("started", entry=recording.entry)
            output = await self._turns.task(task, item, recording)
        except BaseException as error:
            raise _recorded(error, recording, "task")  # noqa: B904
        finally:
            scope.reset(token)
            recording.returned_at = time.perf_counter()
            if timed:
                self._channel.send("returned", entry=recording.entry)
        await self._turns.give_way()
        recording.output = {"output": to_json(output), "output_is_json": is_plain(output)}
        if self._session.masks:
            recording.output["masked"] = [self._session.masks.value(output)]
        return output

    def evaluator(self, function: Any, recording: Recording | None = None) -> Any:
        """Wrap an item's evaluator or, with no recording, a run evaluator."""
        name = name_of(function)
        target = recording or self.run_level

        async def evaluate(**arguments: Any) -> list[Evaluation]:
            token = scope.set(Scope("evaluator", recording))
            try:
                evaluations = self._evaluations(
                    await self._turns.evaluator(function, arguments, recording), name
                )
                scores = [score_record(evaluation, "evaluator") for evaluation in evaluations]
            except BaseException as error:
                if not recording and self._session.note_regression(error):
                    return []
                raise _recorded(error, target, "evaluator" if recording else "run_evaluator", name)  # noqa: B904
            finally:
                scope.reset(token)
            target.scores.update({object(): score for score in scores})
            return evaluations

        evaluate.__name__ = name
        return evaluate

    def _evaluations(self, returned: Any, evaluator: str) -> list[Evaluation]:
        evaluations = []
        for one in returned if isinstance(returned, list) else [returned]:
            if isinstance(one, dict | Evaluation):
                evaluations.append(KeyedEvaluation(**one) if isinstance(one, dict) else one)
            elif one is not None:
                self._session.warn_once(
                    f"The evaluator `{evaluator}` returned a bare {type(one).__name__}, which the SDK "
                    "discards. Return `Evaluation(name=..., value=...)`."
                )
        return evaluations

    def _report(self, recording: Recording, result: Any) -> None:
        masks, root = self._session.masks, recording.root
        # A task may put its usage on the span that the SDK opened for it.
        spans = ([(root, False)] if root and has_usage(root) else []) + recording.spans
        self._channel.send(
            "finished",
            entry=recording.entry,
            **recording.output,
            **self.results(recording),
            spans=[masks.span(span_record(span, judge)) for span, judge in spans],
            start_ns=recording.start_ns,
            latency_s=recording.latency_s,
            latency_at_most_s=recording.latency_at_most_s,
            steps_missing=recording.steps_missing,
            trace_id=recording.trace_id,
            observation_id=root and trace.format_span_id(root.get_span_context().span_id),
            dataset_run_id=vars(result).get("dataset_run_id") if result else None,
        )

    def results(self, recording: Recording) -> dict[str, Any]:
        masks = self._session.masks
        return {
            "scores": [masks.score(score) for score in recording.scores.values()],
            "failures": [masks.failure(failure) for failure in recording.failures],
        }


def _recorded(error: BaseException, recording: Recording, stage: str, source: str = "") -> BaseException:
    """Note a failure, and give the exception to pass on. The SDK copes only with an `Exception`."""
    if isinstance(error, KeyboardInterrupt):
        return error
    recording.failures.append(failure_record(error, stage, source))
    return error if isinstance(error, Exception) else RuntimeError(f"{type(error).__name__}: {error}")
