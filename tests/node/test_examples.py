import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from agent_eval_action.jobs.run import run as run_pipeline
from agent_eval_action.jobs.setup import Options
from tests.conformance.harnesses import run
from tests.conformance.sdks import NODE_VERSIONS, node_modules, node_modules_with
from tests.support import ROOT

pytestmark = pytest.mark.slow


def copy_example(name):
    leftovers = shutil.ignore_patterns("node_modules", ".agent-eval")
    shutil.copytree(ROOT / "examples" / name, ".", dirs_exist_ok=True, ignore=leftovers)


def replace(path, old, new):
    Path(path).write_text(Path(path).read_text(encoding="utf-8").replace(old, new), encoding="utf-8")


def test_the_typescript_gate_passes_and_then_catches_a_break(sdk):
    copy_example("typescript")
    passing = run(".", expect=0, out="base")
    assert (passing.value("accuracy"), passing.trials[0].steps[0].name) == (1, "lookup_order")
    replace("_agent.ts", "ORDERS[id]", "ORDERS[id.toLowerCase()]")
    assert run(".", "--baseline", "base", expect=1).script.regression.value == 0.4


@pytest.mark.parametrize("version", NODE_VERSIONS)
@pytest.mark.parametrize("package_type", ["module", "commonjs"])
def test_a_project_with_no_packages_runs_on_a_private_sdk(version, package_type):
    copy_example("typescript")
    replace("package.json", '"module"', f'"{package_type}"')
    replace("gate.ts", "const MIN", 'import "@opentelemetry/sdk-trace-node";\nconst MIN')
    outcome = run_pipeline(Options(["gate.ts"], node_modules=node_modules_with(version), notebook=False))
    assert outcome.summary.status == "passed"
    assert outcome.run.experiments["support-typescript"].cases["shipped"].trials[0].steps


def test_the_vitest_example_passes_and_then_catches_a_break():
    copy_example("vitest")
    dependencies = json.loads(Path("package.json").read_bytes())["devDependencies"]
    Path("node_modules").symlink_to(node_modules("vitest", dependencies))
    env = {
        **os.environ,
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "NO_COLOR": "1",
    }

    def npm_test():
        return subprocess.run([shutil.which("npm"), "test"], env=env, capture_output=True, encoding="utf-8")

    passing = npm_test()
    assert passing.returncode == 0, passing.stdout + passing.stderr
    replace("routing.eval.ts", "refund|invoice", "refund")
    failing = npm_test()
    assert "2 failed | 1 passed" in failing.stdout
    assert "routed" in failing.stderr
