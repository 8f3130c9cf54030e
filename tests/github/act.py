"""Runs a workflow with `act`, for a job of the fake GitHub."""

import io
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import zipfile
from dataclasses import dataclass
from pathlib import Path

import yaml

from tests.fakes.github import TOKEN
from tests.support import ROOT, write

ACTION = "OWNER/agent-eval-action@main"
STAND_INS = Path(__file__).parent / "stand_ins"


def example(name):
    return yaml.safe_load((ROOT / "examples/workflows" / name).read_text(encoding="utf-8"))


@dataclass
class Finished:
    passed: bool
    log: str
    summaries: list
    artifacts: dict

    def file(self, name):
        """A file of the one artifact that holds a whole run."""
        [content] = [content for artifact, content in self.artifacts.items() if "." not in artifact]
        return zipfile.ZipFile(io.BytesIO(content)).read(name)

    @property
    def summary(self):
        return json.loads(self.file("summary.json"))


def act(project, job, workflow, *, secrets=None, python=None, cold=False, attempt=1):
    """Unless `cold`, jobs share the action's environment, which spares each compiling it again."""
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "Run this through test_act.py."
    prepared = Path(os.environ["ACT_PREPARED"])
    workspace, event = project.check_out(job)
    home = project.folder / "home"

    workflow = json.loads(
        json.dumps({"on" if key is True else key: value for key, value in workflow.items()})
    )
    for definition in workflow["jobs"].values():
        if "strategy" in definition:
            definition["strategy"]["max-parallel"] = 1
        if not cold:
            definition["steps"].insert(0, {"run": f'ln -s {prepared}/agent-eval "$RUNNER_TEMP"'})
        # The job's Python has the SDK already.
        skipped = "pip install -r requirements.txt"
        definition["steps"] = [step for step in definition["steps"] if step.get("run") != skipped]
    text = yaml.safe_dump(workflow)
    used = set(
        re.findall(
            r"uses: ((?:actions|astral-sh)/([\w/-]+)@\S+)", text + (ROOT / "action.yml").read_text("utf-8")
        )
    )
    actions = {ACTION: prepared / "action"}
    for ref, name in used:
        repository, _, within = name.partition("/")
        if repository != "checkout":
            actions[ref.replace(f"/{within}@", "@")] = STAND_INS / repository

    variables = {**project.github.env, **job.env, "SHA_REF": job.sha, "UV_OFFLINE": "1"}
    variables["GITHUB_RUN_ATTEMPT"] = attempt
    variables |= {name: os.environ[name] for name in ("UV_CACHE_DIR", "npm_config_cache")}
    variables |= {"LANGFUSE_BASE_URL": "http://127.0.0.1:9", "npm_config_offline": "true"}
    command = [
        *(shutil.which("act"), job.name, "--json", "--action-offline-mode", "--no-cache-server"),
        f"--directory={workspace}",
        f"--workflows={write(workspace.with_suffix('.yml'), text)}",
        f"--eventpath={event}",
        "--platform=ubuntu-latest=-self-hosted",
        "--container-daemon-socket=-",
        "--artifact-server-addr=127.0.0.1",
        "--cache-server-addr=127.0.0.1",
        *(f"--secret={name}={value}" for name, value in {"GITHUB_TOKEN": TOKEN, **(secrets or {})}.items()),
        *(f"--var={name}={value}" for name, value in (secrets or {}).items() if name.endswith("_URL")),
        *(f"--env={name}={value}" for name, value in variables.items()),
        *(f"--local-repository={ref}={folder}" for ref, folder in actions.items()),
    ]
    programs = [python or prepared / "python", prepared / "python", prepared / "poetry", sys.base_prefix]
    programs.append(Path(shutil.which("node")).parent.parent)
    environment = {
        "PATH": ":".join([*(f"{folder}/bin" for folder in programs), "/usr/bin", "/bin"]),
        "HOME": str(home),
        "ACT_DISABLE_VERSION_CHECK": "1",
        "DOCKER_HOST": f"unix://{home}/none.sock",
    }
    done = subprocess.run(command, env=environment, capture_output=True, encoding="utf-8", timeout=600)
    lines = [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")]
    log = "\n".join(line.get("msg", "").rstrip() for line in lines) + done.stderr
    print(re.sub(r".*(LocalRepositoryCache|Run Pre|Success - ).*\n", "", log))
    summaries = [line["content"] for line in lines if line.get("command") == "summary"]
    return Finished(done.returncode == 0, log, summaries, project.github.artifacts_of(job.run_id))
