"""`.agent-eval/` in the working directory: local runs, caches and worktrees."""

from pathlib import Path

HOME = Path(".agent-eval")


def home() -> Path:
    """The folder, made on first use. It keeps itself out of git."""
    if not (HOME / ".gitignore").exists():
        HOME.mkdir(exist_ok=True)
        (HOME / ".gitignore").write_text("*\n", encoding="utf-8")
    return HOME.resolve()
