"""Node projects to run the command in."""

import json
import shutil
import subprocess
import textwrap
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from filelock import FileLock

from agent_eval_action.model.run_file import read_run
from agent_eval_action.running.node_sdk import install_sdk
from tests.support import ROOT, agent_eval, read_summary, write

SDKS = ["5.3.0", "latest"]
TOOLS = ROOT / ".tools" / "node"
PRELUDE = """\
import { appendFileSync, existsSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { LangfuseClient, RegressionError, RunnerContext } from "@langfuse/client";
import { LangfuseSpanProcessor } from "@langfuse/otel";
import { startActiveObservation, startObservation, updateActiveObservation } from "@langfuse/tracing";
const items = (n) => Array.from({ length: n }, (_, i) => ({ id: `c${i}`, input: i, expectedOutput: i }));
const exact = async ({ output, expectedOutput }) => ({ name: "exact", value: output === expectedOutput });
const echo = async ({ input }) => (appendFileSync(process.env.CALLS, `${input}\\n`), input);
const usage = (input) => ({ model: "gpt-4o-mini", usageDetails: { input, output: 0 } });
const generate = (name, input) => startObservation(name, usage(input), { asType: "generation" }).end();
"""


@cache
def installed_sdk(version):
    TOOLS.mkdir(parents=True, exist_ok=True)
    with FileLock(TOOLS / "lock"):
        return install_sdk(TOOLS / version, version)


def installed(name, dependencies):
    """The node_modules of a project with these dependencies."""
    write(TOOLS / name / "package.json", json.dumps({"dependencies": dependencies}))
    options = ["--prefer-offline", "--ignore-scripts", "--no-package-lock", "--no-audit", "--loglevel=error"]
    with FileLock(TOOLS / "lock"):
        subprocess.run([shutil.which("npm"), "install", *options], cwd=TOOLS / name, check=True)
    return TOOLS / name / "node_modules"


def script(body, top="", name="gate.ts"):
    """Write a script whose `experiment(context)` has this body."""
    function = f"export async function experiment(context) {{{textwrap.dedent(body)}}}\n"
    return write(name, PRELUDE + textwrap.dedent(top) + "\n" + function)


def calls():
    """The inputs that `echo` has been called with."""
    return sorted(map(int, Path("calls").read_text().split())) if Path("calls").exists() else []


@dataclass
class Ran:
    log: str
    folder: Path

    @property
    def summary(self):
        return read_summary(self.folder)["experiments"][0]

    @property
    def record(self):
        return read_run(self.folder)

    @property
    def script(self):
        return next(iter(self.record.scripts.values()))

    @property
    def experiment(self):
        return next(iter(self.record.experiments.values()))

    @property
    def trials(self):
        return [trial for case in self.experiment.cases.values() for trial in case.trials]

    def value(self, metric):
        return self.summary["metrics"][metric]["value"]


def run(*arguments, expect, command="run", out="out", env=None):
    env = {"CALLS": str(Path("calls").resolve()), **(env or {})}
    baseline = [] if "--baseline" in arguments else ["--baseline", "none"]
    done = agent_eval(command, *arguments, *baseline, "--out", out, "--no-notebook", env=env)
    assert done.returncode == expect, done.stdout
    return Ran(done.stdout, Path(out))
