"""Gives a worktree the files that git does not track, such as an index or a `.env`.

They are copied, never linked, so nothing that the base does to them reaches the checkout.
"""

import filecmp
import os
import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from agent_eval_action.git import git, git_paths
from agent_eval_action.model.policy import POLICY_FILE
from agent_eval_action.running.snapshots import CODE_SUFFIXES, is_tool_output, untracked_work

MAX_COPIED_BYTES = 200 * 2**20
MAX_COPIED_FILES = 10_000
COMPILED_SUFFIXES = {".so", ".pyd", ".dll", ".dylib", ".exe", ".node", ".wasm", ".jar", ".class"}
BUILD_FOLDERS = {"build", "dist", "target", ".next", "generated"}
_CACHE_OR_LOG = re.compile(r"cache|\blogs?\b", re.IGNORECASE)


@dataclass
class IgnoredEntry:
    """A file or a whole folder, from the checkout's root."""

    path: Path
    files: dict[Path, os.stat_result]  # cut off just past `MAX_COPIED_FILES`

    @property
    def size(self) -> int:
        return sum(stat.st_size for stat in self.files.values())


def supply_ignored(checkout: Path, copy: Path, started: datetime) -> list[str]:
    """Copy what the base may need. Gives the ways in which it may still differ from the true base.

    `started` is when the candidate's run began.
    """
    edited_at, doubts = _first_edit(checkout, copy), {}
    room, places = MAX_COPIED_BYTES, MAX_COPIED_FILES
    for entry in sorted(_entries(checkout, copy), key=lambda entry: entry.size):
        # What is older than every edit cannot have been made from one.
        newer = {path: stat for path, stat in entry.files.items() if stat.st_mtime >= edited_at}
        by_the_run = {path for path, stat in newer.items() if stat.st_mtime >= started.timestamp()}
        if by_the_run and _CACHE_OR_LOG.search(entry.path.as_posix()):
            continue  # the candidate's cached answers are not the base's
        if any(map(_is_built, newer)):
            doubts[entry.path] = "may be built from this change, so the base ran without it"
        elif entry.size > room or len(entry.files) > places:
            doubts[entry.path] = "is too large to copy, so the base ran without it"
        else:
            room, places = room - entry.size, places - len(entry.files)
            try:
                for path in entry.files:
                    _copy(path, checkout, copy)
            except OSError as error:
                doubts[entry.path] = f"could not be copied ({error.strerror})"
            if newer.keys() - by_the_run and not entry.path.name.startswith(".env"):
                doubts[entry.path] = "is newer than this change and may be made from it"
    return [f"`{path.as_posix()}` {why}" for path, why in doubts.items() if _is_named(path, copy)]


def _entries(checkout: Path, copy: Path) -> Iterator[IgnoredEntry]:
    at_root = ("-C", str(checkout), "ls-files", "-z", "--others", "--exclude-standard")
    ignored = git_paths(*at_root, "--ignored", "--directory") or []
    paths = {*map(Path, ignored)}
    paths |= {*map(Path, git_paths(*at_root, ":(glob)**/.env*") or [])}
    if os.environ.get("CI"):  # no commit brought these, so an earlier step of the job did
        paths |= {*untracked_work(checkout)}
    for path in sorted(paths):
        within = (path, *path.parents[:-1])
        if paths.isdisjoint(path.parents) and not any(is_tool_output(checkout / one) for one in within):
            files = {}
            for file in _files(checkout / path):
                if not os.path.lexists(copy / file.relative_to(checkout)):
                    files[file.relative_to(checkout)] = file.lstat()
                if len(files) > MAX_COPIED_FILES:
                    break
            yield IgnoredEntry(path, files)


def _files(path: Path) -> Iterator[Path]:
    if path.is_symlink() or path.is_file():
        yield path
    elif os.access(path, os.R_OK | os.X_OK) and path.is_dir():
        for child in path.iterdir():
            yield from () if is_tool_output(child) else _files(child)


def _first_edit(checkout: Path, copy: Path) -> float:
    """When the earliest of the files that differ from the base was written."""
    base = git("-C", str(copy), "rev-parse", "HEAD") or ""
    edited = git_paths("-C", str(checkout), "diff-index", "-z", "--name-only", base, "--") or []
    times = []
    for path in {*map(Path, edited), *untracked_work(checkout)}:
        own, twin = checkout / path, copy / path
        if own.is_file() and twin.is_file() and filecmp.cmp(own, twin, shallow=False):
            continue
        # A deleted file leaves its time on the nearest folder that is left.
        times.append(next(one for one in (own, *own.parents) if os.path.lexists(one)).lstat().st_mtime)
    return min(times, default=float("inf"))


def _is_built(path: Path) -> bool:
    return path.suffix in CODE_SUFFIXES | COMPILED_SUFFIXES or not BUILD_FOLDERS.isdisjoint(path.parts)


def _copy(path: Path, checkout: Path, copy: Path) -> None:
    source, target = checkout / path, copy / path
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_symlink():
        linked = source.resolve()
        target.symlink_to(copy / linked.relative_to(checkout) if linked.is_relative_to(checkout) else linked)
    else:
        shutil.copy2(source, target)


def _is_named(path: Path, copy: Path) -> bool:
    """Whether the base's code, its policy or a variable names the file, and so may need it."""
    name = re.sub(r"[][\\.*^$+?(){}|]", r"\\\g<0>", path.name)
    pattern = f"""(^|["'`/=]){name}(["'`/]|$)"""
    if path.suffix in CODE_SUFFIXES | COMPILED_SUFFIXES:  # an import leaves out the suffix
        pattern += "|(import|from|require).*" + re.sub(r"\W", ".", path.name.partition(".")[0] or path.name)
    elif not path.suffix:
        pattern += f"|(import|from) +([a-z_.]*\\.)?{name}([ .]|$)"
    sources = [f"*{suffix}" for suffix in sorted(CODE_SUFFIXES)] + [f"*{POLICY_FILE}", "*.env*"]
    found = git("-C", str(copy), "grep", "--quiet", "-E", "-e", pattern, "--", *sources)
    in_variable = any(value.rstrip("/").endswith(f"/{path.as_posix()}") for value in os.environ.values())
    return found is not None or in_variable
