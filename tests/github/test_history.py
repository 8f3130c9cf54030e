"""Downloading the runs of a branch."""

from datetime import UTC, datetime

import pytest
from click.testing import CliRunner

from agent_eval_action.cli.github import history
from agent_eval_action.kit.history import load_history
from agent_eval_action.model.run_file import read_run
from tests.support import write


def test_history_fetches_the_branchs_runs_once(project, store, github, tmp_path):
    store(project.branch_job(), "on main")
    merged = project.open_pull({"a": "1"})
    store(project.pull_job(merged), "merged")
    project.merge(merged)
    store(project.pull_job(project.open_pull({"b": "1"})), "open")
    for _ in range(2):
        result = CliRunner().invoke(history, ["--branch", "main", "--out", "past"])
        assert result.output == "Runs of main in past: 2\n"
    assert [read_run(folder).id for folder in sorted((tmp_path / "past").iterdir())] == ["on main", "merged"]
    assert len(github.calls("/zip")) == 2


@pytest.mark.parametrize("accepted", [True, False])
def test_an_accepted_change_is_no_breach_in_the_downloaded_history(project, store, tmp_path, accepted):
    for number, accuracy in enumerate([1.0, 0.0, 0.0]):
        project.commit({"a": str(number)})
        store(project.branch_job(), str(number), accuracy=accuracy, accepted=accepted and number == 1)
    CliRunner().invoke(history, ["--branch", "main", "--out", "past"], catch_exceptions=False)
    policy = write(tmp_path / "policy.toml", '[metrics.accuracy]\nbetter = "higher"\ndeterministic = true')
    points = load_history(["past"], config=policy).points
    assert [bool(point.breaches) for point in points] == [False, not accepted, not accepted]


def test_a_late_run_of_an_old_commit_clears_no_breach_where_there_is_no_checkout(
    project, store, tmp_path, monkeypatch
):
    old = project.branch_job()
    merged = project.open_pull({"a": "1"})
    store(project.pull_job(merged), "broke it", accuracy=0.0)
    project.merge(merged)
    store(old, "old commit", created_at=datetime(2027, 6, 1, tzinfo=UTC))
    CliRunner().invoke(history, ["--branch", "main", "--out", str(tmp_path / "past")], catch_exceptions=False)
    monkeypatch.setenv("GIT_DIR", str(tmp_path / "nowhere"))
    policy = write(tmp_path / "policy.toml", '[metrics.accuracy]\nbetter = "higher"\ndeterministic = true')
    past = load_history(tmp_path / "past", config=policy)
    assert [bool(point.breaches) for point in past.points] == [False, True]
    assert past.by_commit


def test_history_never_mixes_two_jobs(project, store):
    for key in ("eval-small", "eval-large"):
        store(project.branch_job(), key, key=key)
    arguments = ["--branch", "main", "--out", "past"]
    assert "--key: eval-large, eval-small" in str(CliRunner().invoke(history, arguments).exception)
    assert "Did you mean `eval-small`?" in str(
        CliRunner().invoke(history, [*arguments, "--key=evalsmall"]).exception
    )
    assert CliRunner().invoke(history, [*arguments, "--key=eval-small"]).output.endswith(": 1\n")
