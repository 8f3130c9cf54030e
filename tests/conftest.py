import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from tests.fakes.langfuse import FakeLangfuse
from tests.support import ROOT

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

OUTSIDE_WORLD = ("LANGFUSE_", "GITHUB_", "OPENAI_", "OTEL_", "RUNNER_", "ACTIONS_", "INPUT_")


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Every test starts in an empty folder, with no keys and no public host to fall back on."""
    for name in list(os.environ):
        if name.startswith(OUTSIDE_WORLD) or name in ("CI", "VIRTUAL_ENV"):
            monkeypatch.delenv(name)
    for name in ("LANGFUSE_BASE_URL", "OPENAI_BASE_URL", "GITHUB_API_URL"):
        monkeypatch.setenv(name, "http://127.0.0.1:9")
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def reference():
    """The folder of recorded runs and traffic, which is not part of the repository."""
    if not (folder := os.environ.get("AGENT_EVAL_REFERENCE")):
        pytest.skip("AGENT_EVAL_REFERENCE does not name the folder of recorded runs")
    return Path(folder)


@pytest.fixture(autouse=True)
def call_log(tmp_path_factory, monkeypatch):
    """Where test scripts note their agent calls. It is outside the checkout, so the base shares it."""
    monkeypatch.setenv("CALL_LOG", str(tmp_path_factory.mktemp("calls") / "calls.log"))


@pytest.fixture
def langfuse(monkeypatch):
    """A fake Langfuse, with its keys in the environment."""
    with FakeLangfuse() as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        yield server


@pytest.fixture(scope="session")
def environment():
    """Makes a Python environment with these packages, kept between runs, and returns its interpreter."""

    def make(name, *packages):
        folder = ROOT / ".tools" / name
        python = folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
        if not python.exists():
            subprocess.run(["uv", "venv", "--quiet", "--python", sys.executable, folder], check=True)
        subprocess.run(["uv", "pip", "install", "--quiet", "--python", python, *packages], check=True)
        return python

    return make
