"""The action finds replies in the baseline's artifact, then in the pull request's previous one."""

import sys
from pathlib import Path

import pytest

from agent_eval_action.action.step import run_action
from tests.fakes.github import TOKEN, zipped
from tests.github.test_action import read_outputs, summary_of
from tests.reuse.test_sources import AGENT, Model
from tests.scripting import PRELUDE

pytestmark = pytest.mark.slow
FILES = {"eval.py": PRELUDE + AGENT, "settings.json": "{}", "agent-eval.toml": "step_text = true"}


@pytest.fixture
def paid(project, enter, monkeypatch):
    """Runs a job, uploads its run, and gives the number of model calls that it made."""

    def paid(job, name="eval", **inputs):
        enter(job)
        monkeypatch.setenv("GITHUB_JOB", name)
        usual = {"experiment_path": "eval.py", "github_token": TOKEN, "notebook": "false", "reuse": "true"}
        usual |= {"python": sys.executable, "should_skip_sdk_installation": "true"}
        for key, value in (usual | inputs).items():
            monkeypatch.setenv(f"AGENT_EVAL_INPUT_{key.upper()}", value)
        model.requests.clear()
        run_action()
        outputs = read_outputs()
        assert summary_of(outputs).status == "passed"
        run = Path(outputs["output_directory"], "run.jsonl").read_bytes()
        project.github.add_artifact(job.run_id, outputs["artifact_name"], zipped({"run.jsonl": run}))
        return len(model.requests)

    with Model() as model:
        monkeypatch.setenv("OPENAI_BASE_URL", model.base_url)
        project.commit(FILES)
        assert paid(project.branch_job()) == 8
        yield paid


@pytest.mark.parametrize(("fork", "second_push"), [(False, 1 + 2), (True, 1 + 4)])
def test_a_later_push_pays_only_for_what_it_changed_unless_it_is_a_forks(project, paid, fork, second_push):
    pull = project.open_pull({"settings.json": '{"touch": [1]}'}, fork=fork)
    assert paid(project.pull_job(pull)) == 1 + 2
    project.push_to(pull, {"settings.json": '{"touch": [1, 2]}'})
    assert paid(project.pull_job(pull)) == second_push


def test_a_shard_finds_the_baseline_of_the_job_that_merges_it(project, paid):
    job = project.pull_job(project.open_pull({"README.md": "New."}))
    assert paid(job, "part", shard="1/2", matrix='{"shard": 1}') == 1
    assert paid(job, reuse="false") == 8
