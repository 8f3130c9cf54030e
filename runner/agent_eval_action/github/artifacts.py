"""Listing artifacts, and taking files out of one."""

import zipfile
import zlib
from collections.abc import Collection
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryFile

from agent_eval_action.errors import UserError
from agent_eval_action.github.payloads import Artifact
from agent_eval_action.github.rest import Api, GitHubError
from agent_eval_action.model.run_file import MAX_FILE_BYTES, RUN_FILE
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
