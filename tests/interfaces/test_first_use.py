"""Where a newcomer goes astray, and what they are then told."""

import sys
import tomllib
from pathlib import Path

import pytest
import yaml

from agent_eval_action.errors import UserError
from agent_eval_action.jobs import run as pipeline
from agent_eval_action.jobs.setup import Options
from agent_eval_action.reports.terminal import render_terminal
from agent_eval_action.starter.project import initialise
from tests.fakes.server import FakeServer
from tests.scripting import commit, only, run, script
from tests.support import agent_eval, write

GOOD = """
    def experiment(context):
        context.run_experiment(name="x", data=items(2), task=echo, evaluators=[exact])
"""


def said(outcome):
    return " ".join(render_terminal(outcome.summary).split())


def workflow_steps(root="."):
    text = Path(root, ".github/workflows/agent-eval.yml").read_text()
    return yaml.safe_load(text)["jobs"]["eval"]["steps"]


def test_below_the_policy_every_command_points_to_its_folder(monkeypatch):
    script(GOOD, "evals/deep/eval.py")
    write("agent-eval.toml", "[metrics.exact]\nmin = 2")
    commit()
    monkeypatch.chdir("evals/deep")
    assert "Run `cd ../../` first" in said(run())
    assert not run(config=Path("../../agent-eval.toml")).summary.notes
    for command in (lambda: pipeline.run(Options()), lambda: list(initialise())):
        with pytest.raises(UserError, match=r"cd \.\./\.\./"):
            command()


def test_init_in_a_subproject_writes_the_workflow_where_github_reads_it(monkeypatch):
    write("bot/requirements.txt", "langfuse")
    commit()
    monkeypatch.chdir("bot")
    list(initialise())
    *_, install, action = workflow_steps("..")
    assert install["working-directory"] == action["with"]["working_directory"] == "bot"
    assert Path("agent-eval.toml").exists() and not Path(".github").exists()


def test_init_before_the_first_run_leads_on_to_the_rules():
    script(GOOD.replace("[exact]", "[lambda **more: Evaluation(name='accuracy', value=1)]"))
    assert "No score is gated yet. After a run" in "\n".join(initialise())
    run()
    rules = "\n".join(initialise()).partition("add to agent-eval.toml:")[2].partition("Next:")[0]
    assert tomllib.loads(rules)["metrics"]["accuracy"]["better"] == "higher"


def test_init_hands_an_endpoint_its_variables():
    write("agent-eval.toml", "[agent]\nurl = 'http://127.0.0.1:9'\nheaders = { A = 'Bearer ${AGENT_TOKEN}' }")
    assert "start your agent's server" in "\n".join(initialise())
    assert workflow_steps()[-1]["env"] == {"AGENT_TOKEN": "${{ secrets.AGENT_TOKEN }}"}


class Endpoint(FakeServer):
    reply = "yes"

    def answer(self, request):
        return 200, {"answer": self.reply}


def test_an_endpoint_that_broke_does_not_pass_in_silence():
    write("cases.csv", "input,expected_output\n" + "".join(f"{n},yes\n" for n in range(15)))
    with Endpoint() as server:
        write("agent-eval.toml", f"dataset = 'cases.csv'\n[agent]\nurl = '{server.url}'")
        commit()
        pipeline.run(Options(notebook=False))
        server.reply = "no"
        ungated = pipeline.run(Options(notebook=False))
        with pytest.raises(UserError, match=r"the same `agent\.url`"):
            pipeline.run(Options(notebook=False, baseline=["git:main"]))
    assert ungated.summary.status == "passed" and "got worse, beyond noise" in only(ungated).warnings[0]


def test_a_branch_given_as_a_run_gets_its_prefix():
    script(GOOD)
    commit()
    with pytest.raises(UserError, match="--baseline git:main"):
        run(baseline=["main"])


def test_a_missing_module_names_the_interpreter_and_blames_nothing_else():
    script(GOOD)
    run(out=Path("out"))
    script("import shop")
    outcome = run(baseline=["out"])
    (warning,) = only(outcome).warnings
    assert "Compared with" not in said(outcome)
    assert sys.executable in warning and "--python" in warning


def test_a_deep_library_leaves_the_users_own_line_in_view():
    calls = "".join(f"def f{n}():\n    f{n + 1}()\n" for n in range(20))
    write("site-packages/deep.py", f"{calls}def f20():\n    raise ValueError('no key')")
    script("sys.path.append('site-packages')\nimport deep\nanswer = deep.f0()")
    assert "answer = deep.f0() ^^^^^^^^^ … in installed packages ValueError: no key" in said(run())


def test_too_few_cases_is_one_warning_however_many_scores():
    scores = "lambda **more: [Evaluation(name=name, value=1) for name in 'abcde']"
    script(GOOD.replace("[exact]", f"[{scores}]"))
    write("agent-eval.toml", "".join(f"[metrics.{name}]\nbetter = 'higher'\n" for name in "abcde"))
    run(out=Path("out"))
    (warning,) = only(run(baseline=["out"])).warnings
    assert "With 2 cases, no drop in `a`, `b`, `c` and 2 more" in warning


def test_a_broken_case_that_cannot_be_confirmed_says_what_would_block_it():
    script(GOOD)
    write("agent-eval.toml", "[metrics.exact]\nbetter = 'higher'")
    run(out=Path("out"))
    script(GOOD.replace("task=echo", "task=lambda item: 0"))
    assert "Use `--baseline git:REF` or a baseline made with `--trials 5`" in said(run(baseline=["out"]))


def test_resuming_a_finished_run_says_so_and_keeps_its_baseline(capsys):
    script(GOOD)
    run(out=Path("out"))
    run(baseline=["out"])
    assert only(run(baseline=[], resume=True)).metrics["exact"].baseline == 1
    assert "no case left to run" in capsys.readouterr().out


def test_approve_and_notebook_take_the_latest_run():
    assert "Name a RUN" in agent_eval("approve").stdout
    script(GOOD)
    run(out=Path("older"))
    run(out=Path("newer"))
    assert "from newer" in agent_eval("approve").stdout
    assert agent_eval("notebook", "case", "--copy").returncode == 0
    assert "newer" in Path("case.ipynb").read_text(encoding="utf-8")


def test_a_misspelt_command_gets_the_nearest():
    done = agent_eval("aprove")
    assert done.returncode == 2 and "Did you mean `approve`?" in done.stdout
