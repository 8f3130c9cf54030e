"""Model calls are seen in the script's HTTP client, with no tracing set up."""

import gzip
import json

import pytest

from tests.fakes.model import USAGE, FakeModel
from tests.fakes.providers import FakeProviders
from tests.fakes.server import FakeServer
from tests.scripting import everything_written
from tests.support import write

PRIVATE = "ada@example.com"
PYTHON_AGENT = """
import httpx, json
http = httpx.Client(headers={"Authorization": "Bearer in-a-header"})

def ask(messages, path="/v1/chat/completions"):
    body = {"model": "gpt-4o-mini", "messages": messages, "stream": True, "stream_options": {"include_usage": True}}
    with http.stream("POST", os.environ["MODEL_URL"] + path + "?key=in-a-query", json=body) as response:
        return "".join(response.iter_text())

def agent(**more):
    said = os.environ.get("SAID", "shipped")
    call_id = ask([{"role": "user", "content": said}]).split('"call_')[1].split('"')[0]
    ask([{"role": "tool", "tool_call_id": "call_" + call_id, "content": said}])
    ask([], "/v1/orders")
    return "done"
"""
NODE_AGENT = """
async function ask(messages, path = "/v1/chat/completions") {
  const body = JSON.stringify({ model: "gpt-4o-mini", messages, stream: true, stream_options: { include_usage: true } });
  const options = { method: "POST", body, headers: { Authorization: "Bearer in-a-header" } };
  const url = `${process.env.MODEL_URL}${path}?key=in-a-query`;
  return (await (messages[0]?.role === "tool" ? fetch(new Request(url, options)) : fetch(url, options))).text();
}
async function agent() {
  const said = process.env.SAID ?? "shipped";
  const id = (await ask([{ role: "user", content: said }])).match(/"(call_\\d+)"/)[1];
  await ask([{ role: "tool", tool_call_id: id, content: said }]);
  await ask([], "/v1/orders");
  return "done";
}
"""
PYTHON_MASK = f"""
Langfuse(mask=lambda data, **more: json.loads(json.dumps(data).replace("{PRIVATE}", "<email>")))
"""
NODE_MASK = f"""
const mask = ({{ data }}) => data.replaceAll("{PRIVATE}", "<email>");
new NodeTracerProvider({{ spanProcessors: [new LangfuseSpanProcessor({{ mask }})] }}).register();
"""


def test_a_call_belongs_to_its_case_and_role(harness):
    harness.script(
        """
        from concurrent.futures import ThreadPoolExecutor
        pool = ThreadPoolExecutor(2)
        task = lambda *, item, **more: [pool.submit(agent).result() for _ in range(item["input"] + 1)]
        judge = lambda **more: Evaluation(name="ok", value=bool(ask([])))
        context.run_experiment(name="x", data=items(3), task=task, evaluators=[judge], max_concurrency=3)
        """,
        """
        const task = async ({ input }) => { for (let n = 0; n <= input; n++) await agent(); };
        const judge = async () => ({ name: "ok", value: Boolean(await ask([])) });
        await context.runExperiment({ name: "x", data: items(3), task, evaluators: [judge] });
        """,
        PYTHON_AGENT,
        NODE_AGENT,
    )
    with FakeProviders() as server:
        ran = harness.run(expect=0, env={"MODEL_URL": server.url})
    assert [trial.tokens for trial in ran.trials] == [2200, 4400, 6600]
    assert [trial.judge_cost_usd for trial in ran.trials] == pytest.approx([0.00018] * 3)
    first, tool, second = ran.trials[0].steps
    assert (first.usage, second.output) == ({"input": 600, "cache_read": 400, "output": 100}, server.text)
    assert (tool.name, tool.input, tool.output) == ("lookup_order", '{"order_id":"A1"}', "shipped")
    sent = {(one.headers["Authorization"], one.query["key"]) for one in server.requests}
    assert sent == {("Bearer in-a-header", "in-a-query")}
    written = everything_written(ran.folder)
    assert "in-a-header" not in written
    assert "in-a-query" not in written


@pytest.mark.parametrize("guard", ["mask", "secret", "step_text"])
def test_private_text_that_a_stream_splits_is_checked_and_never_written(harness, guard):
    harness.script(
        """
        expect = {"tool_arguments": {"lookup_order": {"to": "ada" + "@example.com"}}}
        data = [{"input": n, "metadata": {"expect": expect} if os.environ["GUARD"] == "mask" else {}} for n in range(3)]
        context.run_experiment(name="x", data=data, task=agent)
        """,
        """
        const expect = { tool_arguments: { lookup_order: { to: "ada" + "@example.com" } } };
        const data = [0, 1, 2].map((input) => ({ input, metadata: process.env.GUARD === "mask" ? { expect } : {} }));
        await context.runExperiment({ name: "x", data, task: agent });
        """,
        PYTHON_AGENT + PYTHON_MASK * (guard == "mask"),
        NODE_AGENT + NODE_MASK * (guard == "mask"),
    )
    # With a spend cap, the harness waits for leave to start a case while it asks what to mask.
    write("agent-eval.toml", "max_spend_usd = 5\n" + "step_text = false" * (guard == "step_text"))
    with FakeProviders({"to": PRIVATE}, f"Sent to {PRIVATE}.") as server:
        env = {"MODEL_URL": server.url, "SAID": PRIVATE, "GUARD": guard}
        ran = harness.run(expect=0, env=env | ({"MAIL_SECRET": PRIVATE} if guard == "secret" else {}))
    assert PRIVATE not in everything_written(ran.folder) + ran.log
    hidden = {"mask": "<email>", "secret": "[secret]", "step_text": None}[guard]
    _, tool, answer = ran.trials[0].steps
    assert (tool.output, answer.output) == (hidden, hidden and f"Sent to {hidden}.")
    assert ran.value("tokens") == 2200
    if guard == "mask":
        assert (ran.value("tool_arguments"), tool.arguments_digest) == (1, None)


def test_a_retry_is_no_step_and_a_compressed_reply_is_read(harness):
    harness.script(
        'context.run_experiment(name="x", data=items(1), task=lambda **more: [ask([]), ask([]), ask([])])',
        'await context.runExperiment({ name: "x", data: items(1), task: async () => [await ask([]), await ask([]), await ask([])] });',
        PYTHON_AGENT,
        NODE_AGENT,
    )
    good = json.dumps({"model": "gpt-4o-mini", "choices": [{"message": {"content": "é"}}], "usage": USAGE})
    replies = [
        (429, b"slow down"),
        (200, gzip.compress(good.encode()), {"Content-Encoding": "gzip"}),
        (204, b""),
    ]
    with FakeModel(lambda body: replies.pop(0)) as server:
        (trial,) = harness.run(expect=0, env={"MODEL_URL": server.url}).trials
    assert trial.output == ["slow down", good, ""]
    assert [(step.kind, step.error, step.output) for step in trial.steps] == [
        ("span", "HTTP 429", None),
        ("model", None, "é"),
        ("model", None, None),
    ]
    assert (trial.cost_usd, trial.cost_note) == (None, "`gpt-4o-mini` reported no usage")


class EndlessStream(FakeServer):
    """Promises more bytes than it sends, so that a client which reads ahead waits for ever."""

    def answer(self, request):
        return 200, b'data: {"choices": [{"delta": {"content": "It"}}]}\n\n', {"Content-Length": 10_000}


def test_a_stream_is_passed_on_as_it_arrives_and_can_be_dropped(harness):
    harness.script(
        """
        def task(**more):
            with http.stream("POST", os.environ["MODEL_URL"], json={"model": "gpt-4o-mini"}) as response:
                return [next(response.iter_lines())[:5], str(response.url)]
        context.run_experiment(name="x", data=items(1), task=task)
        """,
        """
        async function task() {
          const response = await fetch(process.env.MODEL_URL, { method: "POST", body: '{"model": "gpt-4o-mini"}' });
          for await (const chunk of response.body) return [Buffer.from(chunk).toString().slice(0, 5), response.url];
        }
        await context.runExperiment({ name: "x", data: items(1), task });
        """,
        PYTHON_AGENT,
    )
    with EndlessStream() as server:
        url = f"{server.url}/v1/chat/completions"
        (trial,) = harness.run(expect=0, env={"MODEL_URL": url}).trials
    assert (trial.output, trial.steps[0].output, trial.tokens) == (["data:", url], "It", None)
