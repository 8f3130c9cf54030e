import ast
import subprocess
import sys
from collections import Counter

from tests.scripting import script
from tests.support import ROOT

HEAVY = {
    "pandas",
    "matplotlib",
    "papermill",
    "github",
    "httpx",
    "jsonschema",
    "yaml",
    "langfuse",
    "numpy",
}


def test_the_harness_imports_only_what_the_sdk_brings():
    imported = set()
    for path in (ROOT / "runner/agent_eval_action/harness/python").glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"), feature_version=(3, 10))):
            if isinstance(node, ast.Import):
                imported |= {alias.name.split(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and node.level != 1:
                imported.add("." * node.level + node.module.split(".")[0])
    assert imported - sys.stdlib_module_names == {"langfuse", "opentelemetry", "httpx", "pydantic"}


def test_a_plain_run_loads_no_heavy_library():
    script(
        "def experiment(context):\n    context.run_experiment(name='x', data=items(2), task=echo, evaluators=[exact])"
    )
    command = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "agent_eval_action",
        "run",
        "eval.py",
        "--no-notebook",
    ]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", check=True)
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "msgspec" in loaded and not loaded & HEAVY


def test_each_file_name_and_each_type_name_is_used_once():
    source = [path for path in ROOT.glob("runner/**/*.py") if "demo" not in path.parts]
    files = Counter(path.name for path in source if path.name != "__init__.py")
    types = Counter(
        node.name
        for path in source
        if path.name != "agent_script.py"  # it is loaded by itself, and can import nothing of ours
        for node in ast.parse(path.read_text(encoding="utf-8")).body
        if isinstance(node, ast.ClassDef)
    )
    assert [name for name, uses in (files + types).items() if uses > 1] == []
