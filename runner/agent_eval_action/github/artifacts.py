"""Workflow artifacts: listing them, opening one, and telling which belong to a branch."""

import zipfile
import zlib
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import datetime
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryFile

from agent_eval_action.errors import UserError
from agent_eval_action.github.context import Artifact, Commit, PullRequest
from agent_eval_action.github.rest import Api, GitHubError
from agent_eval_action.model.run_file import MAX_FILE_BYTES, RUN_FILE, read_run
from agent_eval_action.model.runs import Run
from agent_eval_action.model.summary import SUMMARY_FILE

PERMISSION = "actions: read"
MAX_PAGES = 20
MAX_DOWNLOAD_BYTES = 2**30
MAX_BYTES = {RUN_FILE: MAX_FILE_BYTES, SUMMARY_FILE: 32 * 2**20}


def list_artifacts(api: Api, path: str = "/actions/artifacts", **query: str) -> list[Artifact]:
    """Those that have not expired, newest first."""
    pages = islice(api.pages(path, Artifact, PERMISSION, within="artifacts", **query), MAX_PAGES)
    # An upload between two pages shows one artifact twice.
    live = {artifact.id: artifact for artifact in chain.from_iterable(pages) if not artifact.expired}
    return sorted(live.values(), key=lambda artifact: (artifact.created_at, artifact.id), reverse=True)


def extract(api: Api, artifact: Artifact, names: Collection[str], folder: Path) -> list[str]:
    """Write these files of the artifact to `folder`. Returns those that it had: none if it just expired."""
    with TemporaryFile() as download:
        try:
            api.download(f"/actions/artifacts/{artifact.id}/zip", download, MAX_DOWNLOAD_BYTES, PERMISSION)
        except GitHubError as error:
            if error.status in (404, 410):
                return []
            raise
        try:
            with zipfile.ZipFile(download) as archive:
                present = [name for name in names if name in archive.namelist()]
                for name in present:
                    _check(archive.getinfo(name))
                archive.extractall(folder, present)
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
            raise UserError(f"It is not a readable zip file ({error}).") from None
    return present


def _check(entry: zipfile.ZipInfo) -> None:
    # `zipfile` stops inflating at the stated size, but unpacks other methods with no bound.
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise zipfile.BadZipFile("GitHub does not compress like this")
    if entry.file_size > (limit := MAX_BYTES[entry.filename]):
        raise UserError(f"Its {entry.filename} is over the limit of {limit >> 20} MiB.")


MAX_HISTORY_PAGES = 10  # of commits, and of closed pull requests


@dataclass(frozen=True)
class BranchArtifact:
    """An artifact that GitHub's own records tie to a commit of the branch."""

    artifact: Artifact
    commit: Commit
    pull: int | None  # the pull request that was merged as the commit; None for a run on the branch

    def fetch(self, api: Api, folder: Path, *beside: str) -> Run | None:
        """Download the run and the files `beside` it. None if it is incomplete, or tested something else."""
        if RUN_FILE not in extract(api, self.artifact, [RUN_FILE, *beside], folder):
            return None
        run = read_run(folder / RUN_FILE)
        if self.pull is None:
            # Runs are also filed under a branch when it is the head of a pull request, or when a
            # workflow on it checks out other code.
            belongs = _tested_commit(run) == self.commit.sha
        else:
            # One branch can be the head of several pull requests, with different bases.
            suffix = f"/pull/{self.pull}"
            belongs = run.metadata.get("langfuse.pr_url", suffix).endswith(suffix)
        return run if belongs and run.complete and run.experiments else None


def _tested_commit(run: Run) -> str | None:
    if run.git:
        return run.git.commit
    # In a container without git, the checkout is a plain copy of the event's commit.
    on_branch = run.metadata.get("langfuse.event") in ("push", "merge_group", "schedule", "workflow_dispatch")
    return run.metadata.get("langfuse.git_sha") if on_branch else None


def walk(
    api: Api, artifacts: list[Artifact], branch: str, start: str
) -> Iterator[tuple[Commit, list[BranchArtifact]]]:
    """Each commit from `start` back, with its runs: those on the branch, then its pull request's."""
    heads: dict[str | None, list[tuple[Artifact, str]]] = {}
    for artifact in artifacts:
        origin = artifact.workflow_run
        # A fork's pull request can upload any file under any name, from a branch of any name.
        if origin and origin.repository_id and origin.head_repository_id == origin.repository_id:
            heads.setdefault(origin.head_sha, []).append((artifact, origin.head_branch or ""))
    if not heads:
        return

    trunks = {branch, api.context.event.repository.default_branch or branch}
    queues = tuple(f"gh-readonly-queue/{trunk}/" for trunk in trunks)
    has_other_branches = any(name != branch for runs in heads.values() for _, name in runs)
    merges = Merges(api)
    for commit in _ancestors(api, start, oldest=artifacts[-1]):
        found = [
            BranchArtifact(artifact, commit, None)
            for artifact, name in heads.get(commit.sha, [])
            if name in trunks or name.startswith(queues)
        ]
        if has_other_branches and (pull := merges.merged_as(commit)):
            found += [
                BranchArtifact(artifact, commit, pull.number)
                for artifact, name in heads.get(pull.head.sha, [])
                if name == pull.head.ref
            ]
        yield commit, found


def _ancestors(api: Api, start: str, oldest: Artifact) -> Iterator[Commit]:
    """The commits that were once the branch's tip, newest first. It follows first parents only."""
    listed: dict[str, Commit] = {}
    wanted: str | None = None
    for page in islice(api.pages("/commits", Commit, "contents: read", sha=start), MAX_HISTORY_PAGES):
        listed |= {commit.sha: commit for commit in page}
        wanted = wanted or next(iter(listed), None)
        commit = None
        while wanted in listed:
            commit = listed[wanted]
            yield commit
            if not commit.parents:
                return
            wanted = commit.parents[0].sha
        if commit and commit.commit.committer.date < oldest.created_at:
            return


class Merges:
    """Finds the pull request that was merged as a commit, reading closed ones a page at a time."""

    def __init__(self, api: Api) -> None:
        query = {"state": "closed", "sort": "updated", "direction": "desc"}
        self._pages = islice(
            api.pages("/pulls", PullRequest, "pull-requests: read", **query), MAX_HISTORY_PAGES
        )
        self._merged: dict[str | None, PullRequest] = {}
        self._reached: datetime | None = None  # when the last one read was updated

    def merged_as(self, commit: Commit) -> PullRequest | None:
        date = commit.commit.committer.date
        # Pages go back by update time, and a merge is an update.
        while commit.sha not in self._merged and (self._reached is None or self._reached >= date):
            if not (page := next(self._pages, None)):
                break
            self._merged |= {pull.merge_commit_sha: pull for pull in page if pull.merged_at}
            self._reached = page[-1].updated_at
        return self._merged.get(commit.sha)
