"""A change to the tests themselves is said at the top, whatever the baseline."""

import pytest

from agent_eval_action.baselines.approved import approved_text
from agent_eval_action.jobs import run as pipeline
from agent_eval_action.jobs.setup import Options
from tests.scripting import commit, only
from tests.support import write


def project(tools, word, first, private):
    rows = (f"c{n},q{n},{tools if n < 10 else 'find'}\n" for n in range(first, 14))
    write("cases.csv", "id,input,must_call\n" + "".join(rows))
    write("bot.py", "def answer(_): return {'answer': 'ok', 'tools': [{'name': 'find'}]}")
    write(
        "agent-eval.toml",
        f"""
        dataset = "cases.csv"
        case_text = {str(not private).lower()}
        agent.function = "bot:answer"
        checks.says = {{ kind = "contains", value = "{word}" }}
        metrics.tool_recall.better = "higher"
        """,
    )


def run(baseline):
    return pipeline.run(Options(baseline=[baseline], notebook=False))


@pytest.mark.parametrize("kind", ["stored", "git", "approved", "without text"])
def test_tightened_expectations_an_edited_check_and_a_removed_case_are_warnings(kind):
    project("find", "ok", 0, private=kind == "without text")
    commit()
    before = run("none")
    approved = write("out/approved.json", approved_text(before.run))
    baseline = {"git": "git:HEAD", "approved": str(approved)}.get(kind, str(before.folder))
    assert only(run(baseline)).warnings == []

    project("find;refund", "o", 1, private=kind == "without text")
    outcome = run(baseline)
    warnings = {one.rule: one for one in only(outcome).findings if one.severity == "warning"}
    edited = "edited_expectations" if kind in ("stored", "git") else "edited_cases"
    assert outcome.summary.status == "passed"
    assert warnings[edited].names == [f"c{n}" for n in range(1, 10)]
    assert (warnings["removed_cases"].names, warnings["graders_changed"].detail) == (["c0"], "`says`")
    top = (outcome.folder / "comment.md").read_text(encoding="utf-8").partition("\n|")[0]
    assert "Checks or judges were edited" in top and "c0" in top and "c1" in top


def test_expectations_are_compared_with_those_that_langfuse_kept(langfuse):
    project("find", "ok", 0, private=False)
    baseline = "langfuse:" + run("none").run.experiments["agent"].run_name

    def edited():
        return [one.names for one in only(run(baseline)).findings if one.rule.startswith("edited_")]

    assert edited() == []
    project("find;refund", "ok", 0, private=False)
    assert edited() == [[f"c{n}" for n in range(10)]]
