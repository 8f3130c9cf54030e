"""Faults that users of similar tools have hit, from the script's side."""

import sys

import pytest

from tests.scripting import CALL_USD, calls, only, script, trials
from tests.support import write


@pytest.mark.parametrize("online", [False, True])
def test_crashed_tasks_and_evaluators_are_named_and_never_pass(run, request, online):
    if online:
        request.getfixturevalue("langfuse")
    script("""
        def task(*, item, **more):
            if item["input"] >= 170:
                raise ValueError("too hard")
            return item["input"]

        def judge(*, input, **more):
            return Evaluation(name="judge", value=1 / (input % 2))

        def not_a_number(**more):
            return Evaluation(name="faith", value=float("nan"))

        def experiment(context):
            context.run_experiment(name="tasks", data=items(200), task=task, evaluators=[exact])
            context.run_experiment(name="judges", data=items(10), task=echo, evaluators=[judge])
            context.run_experiment(name="nan", data=items(1), task=echo, evaluators=[not_a_number])
            context.run_experiment(name="run", data=items(1), task=echo, run_evaluators=[mean])
            context.run_experiment(name="exits", data=items(2), task=lambda item: item["input"] or sys.exit(0))
            context.run_experiment(name="no input", data=[{"expected_output": 1}], task=echo)
    """)
    experiments = run().summary.experiments
    tasks, judges = experiments[:2]
    assert [(e.status, e.errored) for e in experiments] == [("error", n) for n in (30, 5, 1, 0, 1, 1)]
    assert "170 of 200 scored" in tasks.reasons[0]
    assert tasks.crashes[0].cases == [f"c{n}" for n in range(170, 200)]
    assert tasks.crashes[0].traceback.startswith('Traceback (most recent call last):\n  File "eval.py"')
    assert "judge" in judges.crashes[0].where and judges.crashes[0].cases == ["c0", "c2", "c4", "c6", "c8"]


def test_an_evaluator_with_too_few_parameters_is_told_the_fix(run):
    script("""
        def experiment(context):
            context.run_experiment(name="x", data=items(1), task=echo, evaluators=[lambda output: None])
    """)
    assert "add `**kwargs`" in trials(run())[0].failures[0].message


def test_what_ran_before_a_crash_is_kept(run):
    script("""
        def experiment(context):
            context.run_experiment(name="x", data=items(3), task=echo, evaluators=[exact])
            raise KeyError("afterwards")
    """)
    summary = only(run())
    assert summary.status == "error" and summary.metrics["exact"].scored == 3
    assert "afterwards" in summary.crashes[0].traceback


@pytest.mark.parametrize("online", [False, True])
def test_the_judge_is_not_billed_to_the_agent(run, request, online):
    if online:
        request.getfixturevalue("langfuse")
    script("""
        async def task(*, item, **more):
            await asyncio.sleep(0.3)
            call_model()

        def judge(**more):
            call_model(tokens=4000)
            time.sleep(1)

        def experiment(context):
            context.run_experiment(name="x", data=items(3), task=task, evaluators=[judge])
    """)
    outcome = run()
    assert only(outcome).metrics["cost_usd"].value == pytest.approx(CALL_USD)
    assert only(outcome).judge_cost_usd == pytest.approx(4 * CALL_USD)
    assert all(0.25 < t.latency_s < 1 for t in trials(outcome))


def test_each_case_gets_its_own_spans_wherever_they_start(run):
    script("""
        from concurrent.futures import ThreadPoolExecutor
        from opentelemetry import trace

        def nested(*, item, **more):
            attributes = {
                "gen_ai.operation.name": "chat", "gen_ai.request.model": "gpt-4o",
                "gen_ai.usage.input_tokens": 1000 * (item["input"] + 1),
            }
            with trace.get_tracer("app").start_as_current_span("outer"):
                time.sleep(0.01)
                trace.get_tracer("vendor").start_span("chat", attributes=attributes).end()

        def in_own_thread(*, item, **more):
            ThreadPoolExecutor().submit(call_model).result()

        together = threading.Barrier(2, timeout=30)

        def in_own_thread_together(*, item, **more):
            together.wait(), call_model(), in_own_thread(item=item), together.wait()

        def on_the_sdks_span(*, item, **more):
            get_client().update_current_generation(model="gpt-4o", usage_details={"input": 1000})

        def experiment(context):
            context.run_experiment(name="nested", data=items(4), task=nested, max_concurrency=4)
            context.run_experiment(name="thread", data=items(1), task=in_own_thread)
            context.run_experiment(name="root", data=items(1), task=on_the_sdks_span)
            context.run_experiment(name="lost", data=items(2), task=in_own_thread_together, max_concurrency=2)
    """)
    recorded = trials(run())
    assert [t.cost_usd for t in recorded[:6]] == pytest.approx([n * CALL_USD for n in (1, 2, 3, 4, 1, 1)])
    assert all(t.cost_usd is None and "thread" in t.cost_note for t in recorded[6:])


def test_a_foreign_tracer_provider_leaves_cost_unknown_with_the_reason(run):
    script("""
        from opentelemetry import trace
        trace.set_tracer_provider(trace.NoOpTracerProvider())

        def task(*, item, **more):
            call_model()
            return item["input"]

        def experiment(context):
            context.run_experiment(name="x", data=items(2), task=task, evaluators=[exact])
    """)
    metrics = only(run()).metrics
    assert metrics["exact"].value == 1 and metrics["latency_s"].value > 0
    assert metrics["cost_usd"].value is None and "tracer provider" in metrics["cost_usd"].note


def test_a_nested_event_loop_names_the_fix_and_the_fix_works(run):
    script("""
        def task(*, item, **more):
            return asyncio.run(asyncio.sleep(0, "done"))

        def experiment(context):
            context.run_experiment(name="serial", data=items(1), task=task)
            context.run_experiment(name="threads", data=items(1), task=task, max_concurrency=2)
    """)
    serial, threads = trials(run())
    assert "max_concurrency" in serial.failures[0].message
    assert threads.output == "done"


@pytest.mark.skipif(
    sys.platform == "win32", reason="a sync task on the main thread cannot be interrupted there"
)
def test_a_case_time_limit_fails_only_the_hung_case(run):
    write("agent-eval.toml", "case_timeout_s = 0.5")
    script("""
        def hang(*, item, **more):
            while item["input"] == 1:
                try:
                    time.sleep(100)
                except Exception:
                    pass

        async def wait(*, item, **more):
            await asyncio.sleep(100 * (item["input"] == 1))

        def experiment(context):
            context.run_experiment(name="serial", data=items(3), task=hang)
            context.run_experiment(name="async", data=items(3), task=wait)
            context.run_experiment(name="threads", data=items(3), task=hang, max_concurrency=2)
    """)
    outcome = run()
    assert [[f.name for f in t.failures] for t in trials(outcome)] == [[], ["CaseTimeout"], []] * 3
    assert outcome.summary.status == "error"


def test_the_same_id_with_another_input_stops_before_any_call(run):
    script("""
        def experiment(context):
            data = [{"id": "a", "input": 1}, {"id": "a", "input": 2}]
            context.run_experiment(name="x", data=data, task=lambda item: log("called"))
    """)
    summary = only(run())
    assert summary.status == "error" and "Item 2 has the id `a`" in summary.reasons[0]
    assert calls() == []


def test_odd_failures_and_odd_schedules_keep_each_trial_with_its_experiment(run):
    script("""
        def experiment(context):
            context.run_experiment(name="stop", data=items(1), task=lambda item: next(iter([])), max_concurrency=2)
            nested = lambda item: context.run_experiment(name="inner", data=items(1), task=echo)
            context.run_experiment(name="nested", data=items(1), task=nested)
            start = lambda name: context.run_experiment(name=name, data=items(5), task=lambda item: time.sleep(0.02) or name)
            threads = [threading.Thread(target=start, args=[name]) for name in ("a", "b")]
            [thread.start() for thread in threads], [thread.join() for thread in threads]
            assert context.client.auth_check() is False
            context.client.get_prompt("p", max_retries=0)
    """)
    outcome = run()
    stop, nested, *together = trials(outcome)
    assert "StopIteration" in stop.failures[0].message and "from a task" in nested.failures[0].message
    assert [t.output for t in together] == [
        name for name in list(outcome.run.experiments)[2:] for _ in range(5)
    ]
    assert "there are no keys" in outcome.run.scripts["eval.py"].failure.message


def test_a_slow_evaluator_uses_up_no_tasks_limit_or_budget(run):
    script("""
        async def task(*, item, **more):
            await asyncio.sleep(item["input"])

        def slow(**more):
            time.sleep(float(os.environ["EVALUATOR_S"]))

        def experiment(context):
            data = [{"input": seconds, "metadata": {"expect": {"max_latency_s": 30}}} for seconds in eval(os.environ["TASKS_S"])]
            context.run_experiment(name="x", data=data, task=task, evaluators=[slow])
    """)
    held_up = run(environment={"TASKS_S": "[0.01, 2.5]", "EVALUATOR_S": "0.6"})
    assert trials(held_up)[1].latency_s is None and only(held_up).metrics["latency_budget"].value == 1
    write("agent-eval.toml", "case_timeout_s = 1")
    assert run(environment={"TASKS_S": "[0.1] * 55", "EVALUATOR_S": "0.1"}).summary.status == "passed"
