"""The package as users get it: installed outside the checkout, with nothing but its dependencies."""

import subprocess
from pathlib import Path

import pytest

from tests.support import ROOT, read_summary

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("version", ["3.11", "3.13"])
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_demo_then_init_and_run(source, version):
    requirement = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        subprocess.run(["uv", "build", "--quiet", "--out-dir", "dist", ROOT], check=True)
        (requirement,) = Path("dist").glob("*.whl")
    subprocess.run(["uv", "venv", "--quiet", "--python", version, "venv"], check=True)
    subprocess.run(["uv", "pip", "install", "--quiet", "--python", "venv", requirement], check=True)
    Path("project").mkdir()
    for arguments in (["demo", "--out", "../demo"], ["init"], ["run", "--out", "../out"]):
        subprocess.run([Path("venv/bin/agent-eval").resolve(), *arguments], cwd="project", check=True)
    assert [read_summary(folder)["status"] for folder in ("demo", "out")] == ["regression", "passed"]
    assert all(Path(folder, "report.html").exists() for folder in ("demo", "out"))
    subprocess.run(["actionlint", "project/.github/workflows/agent-eval.yml"], check=True)
