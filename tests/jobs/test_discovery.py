import pytest

from agent_eval_action.errors import UserError
from agent_eval_action.running.discovery import discover
from tests.support import write


def test_files_folders_and_globs_give_sorted_scripts_without_helpers():
    scripts = ["e/a.cjs", "e/b.js", "e/c.mjs", "e/d.mts", "e/deep/e.ts", "e/z.py"]
    skipped = [
        "e/_helper.py",
        "e/.hidden.py",
        "e/_lib/x.py",
        "e/node_modules/x.js",
        "e/notes.md",
        "e/venv/x.py",
    ]
    for path in (*skipped, *reversed(scripts), "e/venv/pyvenv.cfg"):
        write(path, "")

    def found(*paths):
        return [path.as_posix() for path in discover(paths)]

    assert found("e") == found("e/z.py", "./e/") == scripts
    assert found("e/**/*.ts", "e/**/*.js") == ["e/b.js", "e/deep/e.ts"]
    for nothing in ("e/_helper.py", "e/*.rb", "missing"):
        with pytest.raises(UserError, match="No experiment script"):
            found(nothing)
