import os
from types import SimpleNamespace

import pytest

from agent_eval_action.github import rest as api
from agent_eval_action.github.context import Context
from tests.fakes.github import TOKEN, FakeGitHub
from tests.github.project import Project


@pytest.fixture
def github(monkeypatch):
    with FakeGitHub() as fake:
        for name, value in {**fake.env, "GITHUB_TOKEN": TOKEN, "GITHUB_JOB": "eval"}.items():
            monkeypatch.setenv(name, value)
        yield fake


@pytest.fixture
def project(github, tmp_path):
    return Project(github, tmp_path)


@pytest.fixture
def enter(project, monkeypatch):
    """Put the test inside a job: its checkout, its variables and its files."""

    def enter(job):
        workspace, event = project.check_out(job)
        temporary = workspace.with_suffix(".temp")
        temporary.mkdir()
        files = {
            "GITHUB_EVENT_PATH": event,
            "RUNNER_TEMP": temporary,
            "GITHUB_OUTPUT": temporary / "outputs",
            "GITHUB_STEP_SUMMARY": temporary / "summary.md",
        }
        for name, value in {**job.env, **files}.items():
            monkeypatch.setenv(name, os.fspath(value))
        monkeypatch.chdir(workspace)
        return Context.read(TOKEN)

    return enter


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    """The pauses between retries, recorded in place of being slept."""
    waits = []
    monkeypatch.setattr(api, "time", SimpleNamespace(sleep=waits.append, time=lambda: 1000))
    return waits
