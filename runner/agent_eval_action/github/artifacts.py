"""Workflow artifacts: listing them, opening one, and telling which belong to a branch."""

import zipfile
import zlib
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from pathlib import Path
from tempfile import TemporaryFile

from agent_eval_action.errors import UserError
from agent_eval_action.github.context import Artifact, Commit
from agent_eval_action.github.merges import Merges
from agent_eval_action.github.rest import Api, GitHubError
from agent_eval_action.model.run_file import MAX_FILE_BYTES, RUN_FILE, read_run
from agent_eval_action.model.runs import Run
from agent_eval_action.model.summary import SUMMARY_FILE

PERMISSION = "actions: read"
MAX_PAGES = 20
MAX_DOWNLOAD_BYTES = 2**30
MAX_BYTES = {RUN_FILE: MAX_FILE_BYTES, SUMMARY_FILE: 32 * 2**20}


class Listing:
    """Artifacts that have not expired, read a page at a time."""

    def __init__(self, api: Api, path: str = "/actions/artifacts", **query: str) -> None:
        self._pages = islice(api.pages(path, Artifact, PERMISSION, within="artifacts", **query), MAX_PAGES)
        self._live: dict[int, Artifact] = {}  # an upload between two pages shows one artifact twice
        self._reached: datetime | None = None  # every artifact that is still unread is older

    @property
    def artifacts(self) -> list[Artifact]:
        """Those read so far, newest first."""
        return sorted(self._live.values(), key=lambda one: (one.created_at, one.id), reverse=True)

    def read_page(self, back_to: datetime | None = None) -> bool:
        """Returns False if there is no further page, or it could hold nothing made since `back_to`."""
        if back_to and self._reached and self._reached < back_to:
            return False
        if not (page := next(self._pages, None)):
            return False
        self._live |= {artifact.id: artifact for artifact in page if not artifact.expired}
        # GitHub lists the newest first, but does not promise to.
        self._reached = page[-1].created_at if page[0].created_at > page[-1].created_at else None
        return True


def list_artifacts(api: Api, path: str = "/actions/artifacts") -> list[Artifact]:
    listing = Listing(api, path)
    while listing.read_page():
        pass
    return listing.artifacts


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


MAX_COMMIT_PAGES = 10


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
    api: Api, listing: Listing, branch: str, start: str, skipped_run: int | None = None
) -> Iterator[tuple[Commit, int, list[BranchArtifact]]]:
    """Each commit from `start` back, with its distance from `start` and its runs.

    The listing is read only as far as the caller goes, so one commit's runs may come in several batches.
    """
    while not (heads := _by_head(listing, skipped_run)):
        if not listing.read_page():
            return
    trunks = {branch, api.context.event.repository.default_branch or branch}
    queues = tuple(f"gh-readonly-queue/{trunk}/" for trunk in trunks)
    merges = Merges(api)
    seen: set[int] = set()
    for distance, commit in enumerate(_ancestors(api, start, listing)):
        while True:
            found = [
                BranchArtifact(artifact, commit, None)
                for artifact, name in heads.get(commit.sha, [])
                if name in trunks or name.startswith(queues)
            ]
            dates = [commit.commit.committer.date]  # no run is older than the commit that it tests
            has_other_branches = any(name != branch for runs in heads.values() for _, name in runs)
            if has_other_branches and (pull := merges.merged_as(commit)):
                found += [
                    BranchArtifact(artifact, commit, pull.number)
                    for artifact, name in heads.get(pull.head_ref_oid, [])
                    if name == pull.head_ref_name
                ]
                dates += [one.commit.committed_date for one in pull.commits.nodes]
            yield commit, distance, [one for one in found if one.artifact.id not in seen]
            seen.update(one.artifact.id for one in found)
            if not listing.read_page(back_to=min(dates)):
                break
            heads = _by_head(listing, skipped_run)


def _by_head(listing: Listing, skipped_run: int | None) -> dict[str | None, list[tuple[Artifact, str]]]:
    """The repository's own artifacts by their commit, each with its branch."""
    heads: dict[str | None, list[tuple[Artifact, str]]] = {}
    for artifact in listing.artifacts:
        origin = artifact.workflow_run
        if not origin or origin.id == skipped_run:
            continue
        # A fork's pull request can upload any file under any name, from a branch of any name.
        if origin.repository_id and origin.head_repository_id == origin.repository_id:
            heads.setdefault(origin.head_sha, []).append((artifact, origin.head_branch or ""))
    return heads


def _ancestors(api: Api, start: str, listing: Listing) -> Iterator[Commit]:
    """The commits that were once the branch's tip, newest first. It follows first parents only."""
    listed: dict[str, Commit] = {}
    wanted: str | None = None
    for page in islice(api.pages("/commits", Commit, "contents: read", sha=start), MAX_COMMIT_PAGES):
        listed |= {commit.sha: commit for commit in page}
        wanted = wanted or next(iter(listed), None)
        commit = None
        while wanted in listed:
            commit = listed[wanted]
            yield commit
            if not commit.parents:
                return
            wanted = commit.parents[0].sha
        if commit and commit.commit.committer.date < listing.artifacts[-1].created_at:
            return
