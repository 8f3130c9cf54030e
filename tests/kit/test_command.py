import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from agent_eval_action.cli.notebook import notebook
from agent_eval_action.errors import UserError
from tests.kit.support import POLICY, agent_run, saved
from tests.support import write


def call(*arguments):
    return CliRunner().invoke(notebook, arguments, catch_exceptions=False)


def copied(name, *arguments):
    """The parameters that a copy's cells assign."""
    call(name, *arguments, "--copy", "--out", "edit")
    return parameters_of(Path("edit", f"{name}.ipynb"))


def parameters_of(path):
    cells, names = json.loads(path.read_text(encoding="utf-8"))["cells"], {}
    assert [cell["metadata"].get("tags") for cell in cells if cell["metadata"].get("tags")] == [
        ["parameters"]
    ]
    assert not any(cell["outputs"] for cell in cells)
    exec("".join(cells[0]["source"]), {}, names)
    return names


@pytest.fixture(autouse=True)
def runs(isolated):
    saved("new", agent_run(failing=9, day=1))
    saved("old", agent_run())
    write("new/baseline.jsonl", "")
    write("new/summary.json", "")
    write("agent-eval.toml", POLICY)


def test_an_output_folder_brings_its_baseline_and_its_verdict():
    assert copied("report", "new", "-p", "cases=5") == {
        "run": "../new",
        "baseline": "../new/baseline.jsonl",
        "summary": "../new/summary.json",
        "config": "../agent-eval.toml",
        "cases": 5,
    }


def test_the_second_run_is_the_baseline_and_the_stored_verdict_is_set_aside():
    found = copied("report", "new", "old")
    assert (found["run"], found["baseline"], found["summary"]) == ("../new", "../old", None)


@pytest.mark.parametrize("case", ["007", 'a="b"\\ 退款\n{x}'])
def test_a_case_id_stays_as_typed(case):
    found = copied("case", "new", "langfuse:nightly", "-p", f"case={case}")
    assert (found["case"], found["runs"]) == (case, ["../new", "langfuse:nightly"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["trend", "new"], "Did you mean `trends`"),
        (["report", "nwe"], "Nothing at nwe"),
        (["report", "new", "old", "old"], "a run and its baseline"),
        (["agreement", "new", "-p", "frist=a"], "Did you mean `first`"),
        (["report", "new", "-p", "cases=many"], "takes a value like 20"),
        (["report", "new", "-p", "cases"], "KEY=VALUE"),
        (["lost.ipynb", "new", "--out", "x"], "No notebook at lost.ipynb"),
        (["mine/broken.ipynb", "new"], "not a Jupyter notebook"),
        (["cost", "new"], "may hold your edits"),
    ],
)
def test_a_mistake_names_its_fix(arguments, message):
    write("mine/broken.ipynb", "{")
    write("cost.ipynb", "edited")
    with pytest.raises(UserError, match=message):
        call(*arguments, "--copy")


def test_a_copy_keeps_its_values_and_its_paths_when_it_is_run_from_elsewhere():
    write("labels.csv", "id,human")
    copied("agreement", "new", "-p", "first=judge", "-p", "labels=labels.csv")
    call("edit/agreement.ipynb", "old", "--copy", "--out", "a/b")
    found = parameters_of(Path("a/b/agreement.ipynb"))
    assert (found["runs"], found["first"], found["labels"]) == (["../../old"], "judge", "../../labels.csv")


def test_only_a_breach_by_the_newest_run_exits_with_1():
    Path("new/summary.json").unlink()
    result = call("trends", "old", "new", "--fail-on-breach", "--copy", "--out", "first")
    assert (result.exit_code, "`accuracy` fell" in result.output) == (1, True)
    saved("fixed", agent_run(day=2))
    assert call("trends", "old", "new", "fixed", "--fail-on-breach", "--copy").exit_code == 0
