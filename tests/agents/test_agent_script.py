import asyncio
import json
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from agent_eval_action.harness.python import agent_script
from agent_eval_action.harness.python.agent_script import AgentError, SetupError
from tests.fakes.server import FakeServer
from tests.support import agent_eval, read_summary, write

MODULE = """
class Bot:
    async def __call__(self, question):
        return question * 2

bot = Bot()
settings = {}

def answer(messages):
    messages.append("reply")
    return messages

def two(a, b): ...

def stream(question):
    yield question
"""


@pytest.fixture
def task_for(monkeypatch):
    """The task that the script hands to the SDK."""
    monkeypatch.setattr(sys, "path", list(sys.path))

    def build(**settings):
        monkeypatch.setenv("AGENT_EVAL_AGENT", json.dumps(settings))
        context = SimpleNamespace(data=[], run_experiment=lambda *, name, task: task)
        task = agent_script.experiment(context)
        return lambda case_input: task(item={"input": case_input, "expected_output": "never sent"})

    yield build
    for name in ("my_agent", "sibling"):
        sys.modules.pop(name, None)


@pytest.mark.parametrize("place", ["my_agent", "my_agent.py"])
def test_functions_sync_and_async(task_for, place):
    write("my_agent.py", MODULE)
    messages = ["hi"]
    assert task_for(function=f"{place}:answer")(messages) == ["hi", "reply"]
    assert messages == ["hi"]
    assert asyncio.run(task_for(function=f"{place}:bot")("ha")) == "haha"


def test_a_file_imports_its_siblings_and_its_own_errors_keep_their_traceback(task_for):
    write("src/sibling.py", "answer = str.upper")
    write("src/my_agent.py", "from sibling import answer")
    assert task_for(function="src/my_agent.py:answer")("a") == "A"
    write("broken.py", "import not_installed")
    with pytest.raises(ModuleNotFoundError, match="not_installed"):
        task_for(function="broken:answer")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"function": "my_agent.answer"}, "module:name"),
        ({"function": "nowhere.deep:answer"}, "no module `nowhere.deep`"),
        ({"function": "nowhere.py:answer"}, "no file at nowhere.py"),
        ({"function": "my_agent:anser"}, "has no `anser`. Its functions: answer, stream, two"),
        ({"function": "my_agent:two"}, "one argument"),
        ({"function": "my_agent:settings"}, "one argument"),
        ({"function": "my_agent:stream"}, "yields"),
        ({"url": "localhost:8000"}, "Write it in full"),
        ({"url": "${NO_SUCH_URL}"}, "needs the environment variable NO_SUCH_URL"),
        ({"url": "http://127.0.0.1:9", "headers": {"A": "one\ntwo"}}, "one line"),
        ({"command": "no-such-program --help"}, "no program `no-such-program`"),
        ({"command": "python a.py | tee log"}, "no shell"),
        ({"command": "python 'a.py"}, "Write it as a list"),
        ({"command": " "}, "no program"),
    ],
)
def test_mistakes_stop_before_any_case(task_for, settings, message):
    write("my_agent.py", MODULE)
    with pytest.raises(SetupError, match=message):
        task_for(**settings)


class Endpoint(FakeServer):
    reply = (200, {"answer": "好"})

    def answer(self, request):
        return self.reply


def test_an_endpoint_gets_the_input_alone_and_headers_from_the_environment(task_for, monkeypatch):
    monkeypatch.setenv("PASS", "abc\n")
    with Endpoint() as endpoint:
        task = task_for(url=endpoint.url + "/chat?key=${PASS}", headers={"Authorization": "Bearer ${PASS}"})
        assert task({"q": 1}) == {"answer": "好"}
        (request,) = endpoint.requests
        assert (request.json(), request.query) == ({"input": {"q": 1}}, {"key": "abc"})
        assert request.headers["Authorization"] == "Bearer abc"

        endpoint.reply = (200, b"3.10\n", {"Content-Type": "text/plain"})
        assert task("x") == "3.10"
        for endpoint.reply, message in [
            ((503, b"overloaded"), r"key=\$\{PASS\} answered 503: overloaded"),
            ((307, b"", {"Location": "/elsewhere"}), "answered 307"),
            ((200, b'{"answer": '), "broken JSON"),
        ]:
            with pytest.raises(AgentError, match=message):
                task("x")
        assert len(endpoint.requests) == 5


def test_a_command_gets_the_input_as_data(task_for):
    echo = task_for(command="python -c 'import sys; print(sys.stdin.read())'")
    for case_input in ("$(touch made); `touch made` 你好", {"q": ["é"]}, "x" * 500_000):
        assert echo(case_input) == case_input
    assert not Path("made").exists()


def test_a_failed_or_endless_command_is_a_crash(task_for, monkeypatch):
    with pytest.raises(AgentError, match="python exited with 1: out of credit"):
        task_for(command=["python", "-c", "print('half'); raise SystemExit('out of credit')"])("x")
    monkeypatch.setattr(agent_script, "MAX_REPLY_BYTES", 1000)
    with pytest.raises(AgentError, match="over the limit"):
        task_for(command=["python", "-c", "while True: print('y')"])("x")


def test_a_function_and_a_spreadsheet_are_a_whole_evaluation():
    write(
        "bot.py", "async def answer(question):\n    return 'Paris' if 'France' in question else 'It is Rome.'"
    )
    write("cases.csv", "input,expected_output\nFrance?,paris\nItaly?,Rome\nSpain?,Madrid\nMars?,\n")
    write("agent-eval.toml", '[agent]\nfunction = "bot:answer"')
    result = agent_eval("run", "--dataset", "cases.csv", "--no-notebook", "--out", "out")
    assert result.returncode == 0, result.stdout
    metrics = read_summary("out")["experiments"][0]["metrics"]
    scores = [
        (metrics[name]["value"], metrics[name]["scored"]) for name in ("exact_match", "contains_expected")
    ]
    assert scores == [(pytest.approx(1 / 3), 3), (pytest.approx(2 / 3), 3)]
