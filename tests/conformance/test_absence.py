"""What was not seen, not scored or not replayed is no pass."""

import pytest

from tests.conformance.harnesses import run
from tests.scripting import CALL_USD, script
from tests.support import read_summary, write

PYTHON_TOOL = """
    data = [{"input": n, "metadata": {"expect": {"must_not_call": ["close"]}}} for n in range(2)]
    def close(n):
        if n:
            get_client().start_observation(name="close", as_type="tool").end()
"""
NODE_TOOL = """
    const data = [0, 1].map((input) => ({ input, metadata: { expect: { must_not_call: ["close"] } } }));
    const close = (n) => n && startObservation("close", {}, { asType: "tool" }).end();
"""


def forbidden(ran):
    return [trial.numbers().get("no_forbidden_tools") for trial in ran.trials]


@pytest.mark.parametrize(
    ("python", "node", "code"),
    [
        ('{"answer": "ok", "usage": {"input": 1}}', '({ answer: "ok", usage: { input: 1 } })', 2),
        ('{"answer": "ok", "tools": []}', '({ answer: "ok", tools: [] })', 0),
        ('close(item["input"])', "close(input)", 0),
    ],
    ids=["nothing seen", "reports none", "another case is traced"],
)
def test_no_call_counts_only_where_calls_can_be_seen(harness, python, node, code):
    harness.script(
        f'context.run_experiment(name="x", data=data, task=lambda item: {python})',
        f'await context.runExperiment({{ name: "x", data, task: async ({{ input }}) => {node} }});',
        PYTHON_TOOL,
        NODE_TOOL,
    )
    ran = harness.run(expect=code)
    assert ("No case showed any step" in ran.log) == bool(code)
    assert forbidden(ran)[0] == 1


def test_a_tool_that_belongs_to_no_case_lets_none_pass(harness):
    harness.script(
        """
        async def task(*, item, **more):
            call_model()
            await asyncio.sleep(0.05)
            (thread := threading.Thread(target=close, args=[item["input"]])).start(), thread.join()
            await asyncio.sleep(0.3)
        context.run_experiment(name="x", data=data, task=task)
        """,
        """
        const queue = [];
        setInterval(() => close(queue.pop()), 5);
        const task = async ({ input }) => (callModel(), await sleep(0.05), queue.push(input), await sleep(0.3));
        await context.runExperiment({ name: "x", data, task });
        """,
        PYTHON_TOOL,
        NODE_TOOL,
    )
    ran = harness.run(expect=2)
    assert forbidden(ran) == [None, None]
    assert "steps are incomplete" in ran.trials[1].failures[0].message


def test_a_tool_called_after_its_case_ended_takes_the_score_away(harness):
    harness.script(
        """
        from concurrent.futures import ThreadPoolExecutor
        pool, ended = ThreadPoolExecutor(2), threading.Event()
        def task(*, item, **more):
            call_model()
            pool.submit(lambda: ended.wait() and close(item["input"]))
        context.run_experiment(name="x", data=data, task=task)
        ended.set(), pool.shutdown()
        """,
        """
        let end;
        const ended = new Promise((resolve) => (end = resolve));
        const task = async ({ input }) => void (callModel(), ended.then(() => close(input)));
        await context.runExperiment({ name: "x", data, task });
        end(), await sleep(0.01);
        """,
        PYTHON_TOOL,
        NODE_TOOL,
    )
    for ran in (harness.run(expect=2), run("out", command="score", out="again", expect=2)):
        assert forbidden(ran) == [1, None]


def test_a_score_made_in_a_pool_after_its_case_ended_joins_its_trial():
    script("""
        from concurrent.futures import ThreadPoolExecutor
        def experiment(context):
            pool, ended = ThreadPoolExecutor(1), threading.Event()
            def task(*, item, **more):
                trace_id = get_client().get_current_trace_id()
                pool.submit(lambda: ended.wait() and get_client().create_score(name="late", value=1, trace_id=trace_id))
            context.run_experiment(name="x", data=items(1), task=task)
            ended.set(), pool.shutdown()
    """)
    assert run("eval.py", expect=0).trials[0].numbers() == {"late": 1}


def test_executors_and_pools_keep_their_case():
    script(f"""if True:{PYTHON_TOOL}
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.pool import ThreadPool
executor, pool = ThreadPoolExecutor(1), ThreadPool(1)
async def task(*, item, **more):
    await asyncio.sleep(0.05)
    await asyncio.get_running_loop().run_in_executor(None, close, item["input"])
    list(executor.map(close, [item["input"]])), pool.map(close, [item["input"]]), pool.apply(close, [item["input"]])
    await asyncio.sleep(0.1)
def experiment(context):
    context.run_experiment(name="x", data=data, task=task)
""")
    ran = run("eval.py", expect=0)
    assert (forbidden(ran), [len(trial.steps) for trial in ran.trials]) == ([1, 0], [0, 4])


@pytest.mark.parametrize(
    ("check", "policy", "code"),
    [("", "", 2), ("RegressionError", "", 0), ("", "[metrics.latency_s]\nmax = 60", 0)],
    ids=["nothing", "its own check", "a rule on usage"],
)
def test_a_run_with_no_score_passes_only_if_something_else_checked_it(harness, check, policy, code):
    write("agent-eval.toml", policy)
    node = 'context.runExperiment({ name: "x", data: [{ input: 1 }], task: async () => 1 })'
    scripts = {
        "python": f"from langfuse import {check or 'Langfuse'}\n"
        'experiment = lambda context: context.run_experiment(name="x", data=[{"input": 1}], task=lambda item: 1)',
        "require": f"class {check or 'Other'} {{}}\nexports.experiment = (context) => {node};",
        "import": f"class {check or 'Other'} {{}}\nexport const experiment = (context) => {node};",
    }
    write(harness.path, scripts[harness.style])
    assert ("No case got a score" in harness.run(expect=code).log) == bool(code)


def test_each_trial_starts_from_the_datasets_own_item(harness, maybe_langfuse):
    harness.script(
        """
        data = [{"input": ["hello"], "metadata": {"lock": threading.Lock()}}]
        result = context.run_experiment(name="x", data=data, task=lambda item: item["input"].append(1) or len(item["input"]))
        assert result.item_results[0].item is data[0]
        """,
        """
        const data = [{ input: ["hello"], metadata: { call() {} } }];
        const result = await context.runExperiment({ name: "x", data, task: async ({ input }) => input.push(1) });
        if (result.itemResults[0].item !== data[0]) throw new Error("a copy");
        """,
    )
    assert [trial.output for trial in harness.run("--trials", 3, expect=0).trials] == [2, 2, 2]


def test_one_input_with_two_expectations_is_two_cases(harness):
    harness.script(
        'context.run_experiment(name="x", data=[{"input": 1, "expected_output": n} for n in (1, 2, 2)], task=echo)',
        'await context.runExperiment({ name: "x", data: [1, 2, 2].map((n) => ({ input: 1, expectedOutput: n })), task: echo });',
    )
    cases = harness.run(expect=0).experiment.cases.values()
    assert [(case.expected, len(case.trials)) for case in cases] == [(1, 1), (2, 2)]


@pytest.mark.parametrize("is_shared", [True, False], ids=["an outer list", "a local list"])
def test_a_replay_is_not_settled_where_evaluators_fill_a_variable(harness, is_shared):
    harness.script(
        f"""
        failed = []
        def note(output):
            {"pass" if is_shared else "failed = []"}
            failed.append(output)
        context.run_experiment(name="x", data=items(2), task=echo, evaluators=[exact, lambda output, **more: note(output)])
        """,
        f"""
        const failed = [];
        async function note({{ output }}) {{ {"" if is_shared else "const failed = [];"} failed.push(output); }}
        await context.runExperiment({{ name: "x", data: items(2), task: echo, evaluators: [exact, note] }});
        """,
    )
    harness.run("--shard", "1/1", expect=0, out="1")
    merged = harness.merge("1", expect=0)
    assert merged.script.unfilled == ["failed"] * is_shared
    assert read_summary("out")["settled"] is not is_shared


def test_a_run_evaluators_model_call_is_counted_as_spent(harness):
    harness.script(
        'context.run_experiment(name="x", data=items(1), task=lambda item: call_model(), run_evaluators=[lambda **more: call_model()])',
        'await context.runExperiment({ name: "x", data: items(1), task: async () => callModel(), runEvaluators: [async () => void callModel()] });',
    )
    spent = read_summary(harness.run(expect=0).folder)["spent"]
    assert (spent["model_calls"], spent["cost_usd"]) == (2, pytest.approx(2 * CALL_USD))
