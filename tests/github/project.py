"""A team's repository on the fake GitHub: its branches, pull requests, and the jobs that they start."""

import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

from tests.fakes.github import FORK, REPOSITORY, now
from tests.support import write

IDENTITY = {f"GIT_{role}_{field}": "test" for role in ("AUTHOR", "COMMITTER") for field in ("NAME", "EMAIL")}

# An agent that gets every case right, but for those named in broken.txt.
SCRIPT = """
from pathlib import Path

from langfuse import Evaluation, RegressionError

BROKEN = (Path(__file__).parent / "broken.txt").read_text().split()
DATA = [{"input": f"question {n}", "expected_output": n, "metadata": {"case_id": f"c{n}"}} for n in range(20)]


def task(*, item, **_):
    case = item["metadata"]["case_id"]
    if f"crash-{case}" in BROKEN:
        raise ValueError("the agent fell over")
    return -1 if case in BROKEN else item["expected_output"]


def accuracy(*, output, expected_output, **_):
    return Evaluation(name="accuracy", value=float(output == expected_output))


def mean_accuracy(*, item_results, **_):
    values = [result.evaluations[0].value for result in item_results]
    return Evaluation(name="mean_accuracy", value=sum(values) / len(values))


def experiment(context):
    result = context.run_experiment(
        name="support", data=DATA, task=task, evaluators=[accuracy], run_evaluators=[mean_accuracy]
    )
    mean = result.run_evaluations[0].value
    if mean < 0.8:
        raise RegressionError(result=result, metric="mean_accuracy", value=mean, threshold=0.8)
    return result
"""
AGENT = {"evals/support.py": SCRIPT, "evals/broken.txt": ""}
POLICY = {"agent-eval.toml": '[metrics.accuracy]\nbetter = "higher"\nprimary = true\n'}


def breaking(*cases):
    return {"evals/broken.txt": " ".join(cases)}


def git(folder, *arguments, stdin=None):
    env = {**os.environ, **IDENTITY, "GIT_CONFIG_GLOBAL": os.devnull}
    done = subprocess.run(["git", *arguments], cwd=folder, env=env, capture_output=True, input=stdin)
    assert done.returncode == 0, done.stderr
    return done.stdout.decode().strip()


@dataclass
class Job:
    name: str  # of the event
    event: dict
    run_id: int
    sha: str
    ref: str

    @property
    def env(self):
        return {
            "GITHUB_EVENT_NAME": self.name,
            "GITHUB_RUN_ID": str(self.run_id),
            "GITHUB_SHA": self.sha,
            "GITHUB_REF": self.ref,
            "GITHUB_REF_NAME": self.ref.split("/", 2)[2],
        }


class Project:
    def __init__(self, github, folder):
        self.github = github
        self.folder = Path(folder)
        self.origin = github.git_folder = self.folder / "origin"
        git(self.folder, "init", "--quiet", "--initial-branch=main", "--template=", "origin")
        self.git("config", "uploadpack.allowAnySHA1InWant", "true")
        self.git("commit", "--allow-empty", "--message=Begin")

    def git(self, *arguments, stdin=None):
        return git(self.origin, *arguments, stdin=stdin)

    def tip(self, ref="main"):
        return self.git("rev-parse", ref)

    def commit(self, files, branch="main"):
        self.git("switch", branch)
        for name, text in files.items():
            write(self.origin / name, text)
        self.git("add", "--all")
        self.git("commit", "--allow-empty", f"--message=Change {branch}")
        return self.tip(branch)

    def open_pull(self, files, base="main", fork=False):
        branch = f"change-{len(self.github.pulls) + 1}"
        self.git("branch", branch, base)
        return self.github.add_pull(branch, self.commit(files, branch), base, self.tip(base), fork)

    def push_to(self, pull, files):
        pull["head"]["sha"] = self.commit(files, pull["head"]["ref"])

    def merge(self, pull, squash=True):
        self.git("switch", pull["base"]["ref"])
        self.git("merge", "--squash" if squash else "--no-ff", "--no-commit", pull["head"]["sha"])
        self.git("commit", "--allow-empty", f"--message=Merge {pull['number']}")
        pull.update(state="closed", merged_at=now(), updated_at=now(), merge_commit_sha=self.tip("HEAD"))
        return pull["merge_commit_sha"]

    def pull_job(self, pull):
        """As on GitHub, the job tests a merge that is on no branch."""
        ref = f"refs/pull/{pull['number']}/merge"
        self.git("switch", "--detach", pull["base"]["ref"])
        self.git("merge", "--no-ff", "--no-edit", pull["head"]["sha"])
        self.git("update-ref", ref, "HEAD")
        pull["merge_commit_sha"] = sha = self.tip(ref)
        head = pull["head"]
        run_id = self.github.start_run(head["ref"], head["sha"], fork=head["repo"] is FORK)
        event = {"number": pull["number"], "pull_request": pull, "repository": REPOSITORY}
        return Job("pull_request", json.loads(json.dumps(event)), run_id, sha, ref)

    def branch_job(self, name="push", branch="main", **event):
        sha = self.tip(branch)
        run_id = self.github.start_run(branch, sha)
        return Job(name, {"repository": REPOSITORY, **event}, run_id, sha, f"refs/heads/{branch}")

    def workflow_run_job(self, finished):
        head = finished.event["pull_request"]["head"]
        run = {
            "id": finished.run_id,
            "run_attempt": 1,
            "event": "pull_request",
            "head_sha": head["sha"],
            "head_branch": head["ref"],
            "head_repository": head["repo"],
            "actor": {"login": "stranger"},
            "pull_requests": [],
        }
        return self.branch_job("workflow_run", workflow_run=run)

    def check_out(self, job):
        """What `actions/checkout` leaves: one commit, detached. Returns the folder and the event's file."""
        name = f"job-{len(list(self.folder.glob('job-*.json')))}"
        workspace = self.folder / name
        git(self.folder, "init", "--quiet", "--template=", name)
        git(workspace, "remote", "add", "origin", self.origin.as_uri())
        git(workspace, "fetch", "--quiet", "--depth=1", "origin", f"{job.sha}:refs/remotes/origin/job")
        git(workspace, "switch", "--detach", job.sha)
        return workspace, write(self.folder / f"{name}.json", json.dumps(job.event, ensure_ascii=False))
