"""Listing artifacts, and taking one file out of one."""

import shutil
import zipfile
import zlib
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryFile

from agent_eval_action.errors import UserError
from agent_eval_action.github.api import Api, GitHubError
from agent_eval_action.github.payloads import Artifact

PERMISSION = "actions: read"
MAX_PAGES = 20
MAX_DOWNLOAD_BYTES = 2**30


def list_artifacts(api: Api, path: str = "/actions/artifacts", **query: str) -> list[Artifact]:
    """Those that have not expired, newest first."""
    pages = islice(api.pages(path, Artifact, PERMISSION, within="artifacts", **query), MAX_PAGES)
    # An upload between two pages shows one artifact twice.
    live = {artifact.id: artifact for artifact in chain.from_iterable(pages) if not artifact.expired}
    return sorted(live.values(), key=lambda artifact: (artifact.created_at, artifact.id), reverse=True)


def extract(api: Api, artifact: Artifact, name: str, target: Path, limit: int) -> bool:
    """Write the artifact's file `name` to `target`. False where it has none, or has just expired."""
    with TemporaryFile() as download:
        try:
            api.download(f"/actions/artifacts/{artifact.id}/zip", download, MAX_DOWNLOAD_BYTES, PERMISSION)
        except GitHubError as error:
            if error.status in (404, 410):
                return False
            raise
        try:
            with zipfile.ZipFile(download) as archive:
                if name not in archive.namelist():
                    return False
                entry = archive.getinfo(name)
                # `zipfile` stops inflating at the stated size, but unpacks other methods with no bound.
                if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                    raise zipfile.BadZipFile("GitHub does not compress like this")
                if entry.file_size > limit:
                    raise UserError(f"Its {name} is over the limit of {limit >> 20} MiB.")
                with archive.open(entry) as source, target.open("wb") as file:
                    shutil.copyfileobj(source, file)
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
            raise UserError(f"It is not a readable zip file ({error}).") from None
    return True
