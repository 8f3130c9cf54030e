"""A team with one agent, a baseline from every source, and every way to get a verdict on a change."""

import json
import os
import re
import runpy
import shutil
import sys
from contextlib import ExitStack, chdir, contextmanager
from functools import partial
from itertools import count
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

from agent_eval_action import evaluate
from agent_eval_action.action.step import run_action
from agent_eval_action.cli.main import commands
from agent_eval_action.model.run_file import read_run
from agent_eval_action.model.summary import EXIT_CODES, Summary, read_summary
from agent_eval_action.reports.terminal import render_terminal
from tests.conformance.sdks import NODE_VERSIONS, node_modules_with
from tests.fakes.github import TOKEN, FakeGitHub, zipped
from tests.fakes.langfuse import FakeLangfuse
from tests.fakes.model import FakeModel
from tests.fakes.server import FakeServer
from tests.github.project import Project, git
from tests.sabotage import breaks
from tests.support import write

SOURCE_FILES = Path(__file__).parent / "project"
SCRIPTS = {"python_script": "eval.py", "node_script": "eval.mjs"}
AGENT_KEYS = {
    "function": 'agent.function = "traced:answer"\n',
    "command": 'agent.command = ["python", "-S", "command.py"]\n',
    "endpoint": 'agent.url = "${AGENT_URL}"\n',
}
# The library's one function in each release, in Python and in JavaScript.
RELEASES = {
    "1.0": ("text", "text"),
    "1.1": ("text.strip()", "text.trim()"),
    "2.0": ("text[4:]", "text.slice(4)"),
}


class Change(NamedTuple):
    broken: tuple = ()
    reworded: bool = False  # the harmless twin of each break but the dependency's
    bumped: bool = False  # and the harmless twin of that

    @property
    def release(self):
        return "2.0" if "dependency" in self.broken else "1.1" if self.bumped else "1.0"

    @property
    def region(self):
        return "us" if "variable" in self.broken else "EU" if self.reworded else "eu"

    def files(self):
        usual = "reworded" if self.reworded else "plain"
        prompts = {
            name: "broken" if name in self.broken else usual for name in breaks.TOPICS if name != "variable"
        }
        return {
            "prompts.json": json.dumps(prompts),
            "requirements.txt": f"tidy=={self.release}\n",
            "package.json": json.dumps({"dependencies": {"tidy": self.release}}),
        }


class Judged(NamedTuple):
    exit_code: int
    settled: bool
    summary: Summary
    folder: Path

    @property
    def is_green(self):
        return self.exit_code == 0 and self.settled

    @property
    def reused_calls(self):
        cases = (case for one in read_run(self.folder).experiments.values() for case in one.cases.values())
        return sum(trial.reused_calls for case in cases for trial in case.trials)

    def __repr__(self):
        return render_terminal(self.summary)


class Endpoint(FakeServer):
    respond = None

    def answer(self, request):
        try:
            return 200, self.respond(request.json()["input"])
        except ValueError as error:
            return 500, {"error": str(error)}


def action_step(project, job, **inputs):
    """The action's main step in a checkout for this job. Gives its outputs."""
    workspace, event = project.check_out(job)
    temporary = workspace.with_suffix(".temp")
    temporary.mkdir()
    usual = {
        "github_token": TOKEN,
        "notebook": "false",
        "should_skip_sdk_installation": "true",
        "blame": "false",
    }
    inputs = {**usual, "python": sys.executable, **inputs}
    variables = {
        **project.github.env,
        **job.env,
        **{f"AGENT_EVAL_INPUT_{name.upper()}": value for name, value in inputs.items()},
        "CI": "true",
        "GITHUB_JOB": "eval",
        "GITHUB_EVENT_PATH": str(event),
        "RUNNER_TEMP": str(temporary),
        "GITHUB_OUTPUT": str(temporary / "outputs"),
    }
    with patch.dict(os.environ, variables), chdir(workspace):
        run_action()
    text = (temporary / "outputs").read_text(encoding="utf-8")
    return {name: value for name, _, value in re.findall(r"^(\w+)<<(\w+)\n(.*?)\n\2$", text, re.M | re.S)}


class Team(ExitStack):
    """Baselines, shards and stored runs are made on first use, and shared between the combinations."""

    def __init__(self, folder, agent, reuse, confirm):
        super().__init__()
        self.folder, self.reuse, self.is_endpoint = folder, reuse, agent == "endpoint"
        self.scripts = [SCRIPTS[agent]] if agent in SCRIPTS else []
        self.made, self.numbers = {}, count()
        servers = FakeModel(breaks.model_reply), FakeLangfuse(), FakeGitHub(), Endpoint()
        self.model, self.langfuse, self.github, self.endpoint = map(self.enter_context, servers)
        if agent == "node_script":
            (folder / "node_modules").symlink_to(node_modules_with(NODE_VERSIONS[-1]))
        for release, (python, node) in RELEASES.items():
            write(folder / release / "tidy.py", f"def tidy(text): return {python}")
            write(folder / release / "tidy.cjs", f"exports.tidy = (text) => {node};")
            write(folder / release / f"tidy-{release}.dist-info/METADATA", f"Name: tidy\nVersion: {release}")
        policy = f'dataset = "cases.jsonl"\nreuse = {json.dumps(reuse)}\n{AGENT_KEYS.get(agent, "")}'
        policy += f"confirm = {json.dumps(confirm)}\n"
        self.project = Project(self.github, folder)
        self.project.commit(
            {
                **{path.name: path.read_text() for path in SOURCE_FILES.glob("*.*")},
                **Change().files(),
                ".gitignore": "__pycache__/\n",
                "cases.jsonl": breaks.dataset(bool(self.scripts)),
                "agent-eval.toml": policy + breaks.rules(bool(self.scripts)),
            }
        )
        git(folder, "clone", "--quiet", "origin", "checkout")

    def judge(self, combination, change):
        # `langfuse:` names one experiment, so there a script runs all topics as one.
        together = combination.source == "langfuse"
        with patch.dict(os.environ, {"ONE_EXPERIMENT": "all"} if together and self.scripts else {}):
            baseline = self.baseline(combination.source)
            with patch.dict(os.environ, self.langfuse.env if together else {}), self._working_on(change):
                return getattr(self, f"_by_{combination.path}")(change, baseline)

    def baseline(self, source):
        return self._once(self._baseline, source)

    def _once(self, make, *arguments):
        key = (make.__name__, "ONE_EXPERIMENT" in os.environ, *arguments)
        if key not in self.made:
            self.made[key] = make(*arguments)
        return self.made[key]

    def _new(self, name):
        return self.folder / f"{name}-{next(self.numbers)}"

    def _pull(self, change):
        return self.project.open_pull(change.files())

    @contextmanager
    def _working_on(self, change):
        """In a checkout of the change, with its packages and variables, and the local baseline of main."""
        checkout, site, scratch = (
            self.folder / "checkout",
            str(self.folder / change.release),
            self._new("scratch"),
        )
        scratch.mkdir()
        commit = self.project.tip() if change == Change() else self._once(self._pull, change)["head"]["sha"]
        git(checkout, "fetch", "--quiet")
        git(checkout, "switch", "--detach", commit)
        shutil.rmtree(checkout / ".agent-eval", ignore_errors=True)
        if (self.folder / "home").exists():
            shutil.copytree(self.folder / "home", checkout / ".agent-eval")
        variables = {"PYTHONPATH": site, "SITE": site, "SCRATCH": str(scratch), "REGION": change.region}
        addresses = {"MODEL_URL": self.model.base_url, "AGENT_URL": self.endpoint.url}
        with patch.dict(os.environ, variables | addresses), chdir(checkout):
            if self.is_endpoint:
                with patch.dict(sys.modules), patch.object(sys, "path", [site, str(checkout), *sys.path]):
                    agent = runpy.run_path("command.py")
                self.endpoint.respond = partial(agent["bot"].respond, ask=agent["ask"], conversation="server")
            yield

    def _command(self, *arguments, baseline, out=None):
        out = out or self._new("out")
        named = ["--baseline", baseline] if baseline else []
        words = [*arguments, *named, "--out", out, "--no-notebook"]
        exit_code = commands.main(list(map(str, words)), standalone_mode=False)
        summary = read_summary(out / "summary.json")
        return Judged(exit_code, summary.settled, summary, out)

    def _stored(self, together):
        """A run of main. Langfuse gets the one that has a single experiment."""
        keys = self.langfuse.env if together or not self.scripts else {}
        with patch.dict(os.environ, keys), self._working_on(Change()):
            result = self._command("run", *self.scripts, baseline="none")
            assert result.is_green, result
            if not together:
                shutil.rmtree(self.folder / "home", ignore_errors=True)
                shutil.copytree(".agent-eval", self.folder / "home")
        return result.folder

    def _baseline(self, source):
        """What `--baseline` says for this source. The two defaults need no word."""
        stored = self._once(self._stored, "ONE_EXPERIMENT" in os.environ)
        if source == "approved":
            commands.main(
                ["approve", str(stored), "--out", str(self.folder / "approved.json")], standalone_mode=False
            )
            return str(self.folder / "approved.json")
        if source == "langfuse":
            (experiment,) = read_run(stored).experiments.values()
            return f"langfuse:{experiment.run_name}"
        if source == "artifacts":
            with self._working_on(Change()):
                outputs = action_step(self.project, job := self.project.branch_job(), **self._inputs())
            run_file = Path(outputs["output_directory"], "run.jsonl").read_bytes()
            self.github.add_artifact(job.run_id, outputs["artifact_name"], zipped({"run.jsonl": run_file}))
        return {"stored": str(stored), "git": "git:origin/main"}.get(source)

    def _inputs(self):
        return {"experiment_path": "".join(self.scripts)}

    def _unjudged(self, change, *options):
        """A run with no re-runs in it. It needs a baseline only for the replies."""
        baseline = self.baseline("stored") if self.reuse else "none"
        with self._working_on(change):
            return self._command(
                "run", *self.scripts, *options, "--confirm-budget=0", baseline=baseline
            ).folder

    def _by_run(self, change, baseline):
        return self._command("run", *self.scripts, baseline=baseline)

    def _by_resume(self, change, baseline):
        """From a run file that ends, as after a kill, in the middle of a line about halfway."""
        whole = (self._once(self._unjudged, change) / "run.jsonl").read_bytes()
        (out := self._new("out")).mkdir()
        (out / "run.jsonl").write_bytes(whole[: len(whole) // 2])
        cut = read_run(out)
        assert not cut.complete
        assert any(case.trials for one in cut.experiments.values() for case in one.cases.values())
        return self._command("run", *self.scripts, "--resume", baseline=baseline, out=out)

    def _by_merge(self, change, baseline):
        shards = [self._once(self._unjudged, change, f"--shard={number}/2") for number in (1, 2)]
        return self._command("merge", *shards, baseline=baseline)

    def _by_score(self, change, baseline):
        return self._command("score", self._once(self._unjudged, change), baseline=baseline)

    def _by_api(self, change, baseline):
        result = evaluate(*self.scripts, baseline=baseline, out=self._new("out"))
        return Judged(EXIT_CODES[result.status], result.settled, result.summary, result.folder)

    def _by_action(self, change, baseline):
        job = self.project.pull_job(self._once(self._pull, change))
        named = "rerun" if baseline == "git:origin/main" else baseline or "auto"
        outputs = action_step(self.project, job, baseline=named, **self._inputs())
        folder = Path(outputs["output_directory"])
        blocks, settled = (json.loads(outputs[name]) for name in ("blocks", "settled"))
        return Judged(int(blocks), settled, read_summary(folder / "summary.json"), folder)
