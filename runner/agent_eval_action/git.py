"""The few things that we ask of git."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

from agent_eval_action.errors import UserError
from agent_eval_action.home import home


def git_bytes(*arguments: str, variables: dict[str, str] | None = None, given: bytes = b"") -> bytes | None:
    """What git prints, or None where it fails, is missing, or this is no repository."""
    try:
        done = subprocess.run(
            ["git", *arguments],
            capture_output=True,
            input=given,
            env=os.environ | (variables or {}),
            timeout=300,
        )
    except (FileNotFoundError, subprocess.TimeoutExpired):
        return None
    return done.stdout if done.returncode == 0 else None


def git(*arguments: str, variables: dict[str, str] | None = None) -> str | None:
    printed = git_bytes(*arguments, variables=variables)
    return None if printed is None else printed.decode(errors="replace").strip()


def git_paths(*arguments: str) -> list[str] | None:
    """What a command with `-z` lists."""
    printed = git_bytes(*arguments)
    return None if printed is None else os.fsdecode(printed).split("\0")[:-1]


def find_commit(ref: str) -> str | None:
    return git("rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}")


def fetch_commit(ref: str) -> str | None:
    """The commit that `ref` names, fetched from `origin` if this checkout lacks it."""
    if commit := find_commit(ref):
        return commit
    # A depth would cut the history of a full clone.
    depth = ["--depth=1"] if git("rev-parse", "--is-shallow-repository") == "true" else []
    fetched = git("fetch", "--quiet", "--no-tags", *depth, "--end-of-options", "origin", ref)
    return None if fetched is None else find_commit("FETCH_HEAD")


@contextmanager
def worktree(commit: str) -> Iterator[tuple[Path, Path]]:
    """Check a commit out for a while. Yields this checkout's root and the copy's."""
    root = git("rev-parse", "--show-toplevel")
    # Inside the checkout, so that the copy still finds `node_modules` and `.env` above it.
    copy = home() / "worktrees" / uuid4().hex[:8]
    if root is None or git("worktree", "add", "--quiet", "--detach", str(copy), commit) is None:
        raise UserError(f"git could not check out {commit[:7]} at {copy}. Try `git worktree prune`.")
    try:
        if (copy / ".gitmodules").exists():
            git("-C", str(copy), "submodule", "update", "--init", "--recursive")
        yield Path(root).resolve(), copy
    finally:
        git("worktree", "remove", "--force", "--force", str(copy))
