"""Writes one scenario in a harness's language, and runs the command on it."""

import textwrap
import time
from dataclasses import dataclass, field
from pathlib import Path

from agent_eval_action.model.run_file import read_run
from tests import scripting
from tests.support import agent_eval, read_summary, write

NODE_IMPORTS = {
    "node:fs": "appendFileSync, existsSync, writeFileSync",
    "node:timers/promises": "setTimeout",
    "@langfuse/client": "LangfuseClient, RegressionError, RunnerContext",
    "@langfuse/otel": "LangfuseSpanProcessor",
    "@langfuse/tracing": "startActiveObservation, startObservation, updateActiveObservation",
    "@opentelemetry/api": "ProxyTracerProvider, trace",
    "@opentelemetry/sdk-trace-node": "NodeTracerProvider",
}
# The same helpers as `scripting.PRELUDE` gives a Python script.
NODE_HELPERS = """
const sleep = (seconds) => setTimeout(seconds * 1000);
const items = (count) =>
  Array.from({ length: count }, (_, n) => ({ input: n, expectedOutput: n, metadata: { case_id: `c${n}` } }));
const echo = async ({ input }) => input;
const exact = async ({ output, expectedOutput }) => ({ name: "exact", value: output === expectedOutput });
const usage = (input = 1000) => ({ model: "gpt-4o", usageDetails: { input, output: 0 } });
const callModel = (tokens, fields) =>
  startObservation("llm", { ...usage(tokens), ...fields }, { asType: "generation" }).end();
const log = (text) => appendFileSync(process.env.CALL_LOG, `${text}\\n`);
const raise = (error) => { throw error; };
"""
PATHS = {"python": "eval.py", "require": "eval.cjs", "import": "eval.mjs"}


def node_script(body, top="", path="gate.ts"):
    """Write a script whose `experiment(context)` has this body."""
    is_commonjs = path.endswith(".cjs")
    form = 'const {{ {1} }} = require("{0}");\n' if is_commonjs else 'import {{ {1} }} from "{0}";\n'
    imports = "".join(form.format(*one) for one in NODE_IMPORTS.items())
    export = "exports.experiment =" if is_commonjs else "export"
    function = f"{export} async function experiment(context) {{{textwrap.dedent(body)}}}\n"
    return write(path, f"{imports}{NODE_HELPERS}{textwrap.dedent(top)}\n{function}")


@dataclass
class Ran:
    """What a command printed and wrote."""

    log: str
    folder: Path

    @property
    def summaries(self):
        return read_summary(self.folder)["experiments"]

    @property
    def summary(self):
        return self.summaries[0]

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
        experiments = self.record.experiments.values()
        return [trial for one in experiments for case in one.cases.values() for trial in case.trials]

    def value(self, metric):
        return self.summary["metrics"][metric]["value"]


def run(*arguments, expect, command="run", out="out", env=None):
    baseline = [] if "--baseline" in arguments else ["--baseline", "none"]
    done = agent_eval(command, *arguments, *baseline, "--out", out, "--no-notebook", env=env)
    assert done.returncode == expect, done.stdout
    return Ran(done.stdout, Path(out))


@dataclass
class Harness:
    style: str
    options: list = field(default_factory=list)

    @property
    def path(self):
        return PATHS[self.style]

    def script(self, python, node, python_top="", node_top=""):
        """`python` and `node` are the body of `experiment(context)`. The others run as the script loads."""
        if self.style != "python":
            return node_script(node, node_top, self.path)
        body = textwrap.indent(textwrap.dedent(python), "    ")
        return scripting.script(f"{textwrap.dedent(python_top)}\ndef experiment(context):\n{body}\n")

    def run(self, *arguments, **keywords):
        return run(self.path, *self.options, *arguments, **keywords)

    def merge(self, *shards, **keywords):
        return run(*shards, *self.options, command="merge", **keywords)


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)
