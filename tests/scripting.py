"""Writes experiment scripts and runs them through the pipeline."""

import os
import subprocess
import textwrap
from pathlib import Path

from agent_eval_action.jobs import run as pipeline
from agent_eval_action.jobs.setup import Options
from tests.support import write

PRELUDE = """\
import asyncio, os, sys, threading, time
from langfuse import Evaluation, Langfuse, RegressionError, get_client

def items(count):
    return [{"input": n, "expected_output": n, "metadata": {"case_id": f"c{n}"}} for n in range(count)]

def echo(*, item, **more):
    return item["input"]

def exact(*, output, expected_output, **more):
    return Evaluation(name="exact", value=output == expected_output)

def mean(*, item_results, **more):
    return Evaluation(name="mean", value=sum(r.evaluations[0].value for r in item_results) / len(item_results))

def call_model(model="gpt-4o", tokens=1000, **fields):
    usage = {"input": tokens, "output": 0}
    with get_client().start_as_current_observation(
        name="llm", as_type="generation", model=model, usage_details=usage, **fields
    ):
        pass

def log(text):
    with open(os.environ["CALL_LOG"], "a") as file:
        file.write(f"{text}\\n")

"""
CALL_USD = 0.0025  # what `call_model` costs: 1,000 input tokens of gpt-4o


def script(body, path="eval.py"):
    return write(path, PRELUDE + textwrap.dedent(body))


def run(*paths, **request):
    defaults = {"notebook": False, "baseline": ["none"]}
    return pipeline.run(Options(paths=list(paths or ["eval.py"]), **{**defaults, **request}))


def only(outcome):
    """The summary of the run's one experiment."""
    (experiment,) = outcome.summary.experiments
    return experiment


def trials(outcome):
    return [t for e in outcome.run.experiments.values() for case in e.cases.values() for t in case.trials]


def calls():
    """What the scripts have passed to `log`."""
    log = Path(os.environ["CALL_LOG"])
    return log.read_text().split() if log.exists() else []


def everything_written(folder):
    return "".join(path.read_text(encoding="utf-8") for path in Path(folder).iterdir() if path.is_file())


def commit(*paths):
    """Commit these files, or all, in a repository made on first use. Gives the commit."""
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    if not Path(".git").exists():
        subprocess.run(["git", "init", "--quiet", "--initial-branch=main"], check=True)
        write(".gitignore", "calls.log\nout*/\n__pycache__/\nvenv/\n")
    subprocess.run(["git", "add", *(paths or ["--all"])], check=True)
    subprocess.run(["git", *identity, "commit", "--quiet", "--allow-empty", "-m", "change"], check=True)
    return subprocess.run(["git", "rev-parse", "HEAD"], capture_output=True, text=True).stdout.strip()
