"""Builders for runs, and a way to call the command as a user does."""

import json
import os
import subprocess
import sys
import textwrap
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from agent_eval_action.comparison.compare import compare
from agent_eval_action.comparison.verdict import Gate
from agent_eval_action.model.baseline import Baseline
from agent_eval_action.model.privacy import Privacy
from agent_eval_action.model.runs import Case, Experiment, Failure, Run, Score, Script, Step, Trial, digest
from agent_eval_action.reports.summarize import summarize

ROOT = Path(__file__).parent.parent
COMMAND = [sys.executable, "-m", "agent_eval_action"]


def agent_eval(*arguments, env=None, cwd=None, timeout=180):
    """Run the command. `.stdout` holds standard error too."""
    return subprocess.run(
        [*COMMAND, *map(str, arguments)],
        env={**os.environ, **(env or {})},
        cwd=cwd,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        timeout=timeout,
    )


def write(path, text):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(text).lstrip("\n"), encoding="utf-8")
    return path


def read_summary(folder):
    return json.loads(Path(folder, "summary.json").read_text(encoding="utf-8"))


def tool(name, arguments=None, **fields):
    known = (
        {} if arguments is None else {"input": json.dumps(arguments), "arguments_digest": digest(arguments)}
    )
    return Step(**{"id": name, "kind": "tool", "name": name, **known, **fields})


def trial(scores=None, crash=None, **fields):
    kinds = {bool: "boolean", str: "categorical"}
    return Trial(
        scores=[
            Score(name, value, kinds.get(type(value), "numeric")) for name, value in (scores or {}).items()
        ],
        failures=[Failure("task", "RuntimeError", crash)] if crash else [],
        **fields,
    )


def make_run(cases, name="support", **fields):
    """A finished run of one experiment, from {case id: a trial or a list of trials}."""
    built = {}
    for case_id, trials in cases.items():
        trials = trials if isinstance(trials, list) else [trials]
        for index, one in enumerate(trials):
            one.index = index
        built[case_id] = Case(
            case_id, digest(case_id), f"input {case_id}", planned=len(trials), trials=trials
        )
    return Run(
        **{"id": "run", "created_at": datetime(2027, 1, 1, tzinfo=UTC), **fields},
        scripts={"eval.py": Script("eval.py", finished=True)},
        experiments={name: Experiment(name, "eval.py", cases=built)},
    )


def verdict_of(run, baseline, policy, *, info=None, base_policy=None, approved=()):
    """`info` is a `Baseline` that says where the baseline came from."""
    found = info or Baseline(*(("found", "the given run") if baseline else ()))
    found = replace(found, runs=(Privacy(run).run(baseline),) if baseline else ())
    return compare(run, found, Gate(policy, None, base_policy, tuple(approved)))


def summary_of(run, baseline, policy, *, accepted=False, **options):
    verdict = verdict_of(run, baseline, policy, **options)
    return summarize(verdict.accepted() if accepted else verdict)


def recorded_rows(reference, name):
    """Rows of a recorded agent run, such as "agentdojo/gpt-4o-2024-05-13"."""
    with (reference / "agent-runs" / f"{name}.jsonl").open(encoding="utf-8") as file:
        return [json.loads(line) for line in file]


def recorded_run(reference, name, only_trial=None):
    """A recorded agent run with its rewards and tool calls."""
    cases = {}
    for row in recorded_rows(reference, name):
        if only_trial in (None, row["trial"]):
            steps = [
                tool(step["name"], step.get("arguments"), id=str(number), error=step.get("error"))
                for number, step in enumerate(row["steps"])
                if step["kind"] == "tool"
            ]
            one = trial(
                {"reward": row["reward"]}, output=row.get("answer"), steps=steps, latency_s=row.get("seconds")
            )
            cases.setdefault(row["id"], []).append(one)
    return make_run(cases, name=name.split("/")[0])
