"""Running a base commit that is a Node workspace."""

import subprocess
from pathlib import Path

import pytest

from tests.conformance.harnesses import node_script, run
from tests.conformance.sdks import node_modules_with
from tests.support import write

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", ["gate.ts", "gate.mts"])
def test_a_base_commit_runs_its_own_workspace_packages(name):
    Path("app/node_modules").mkdir(parents=True)
    Path("node_modules").symlink_to(node_modules_with("latest"))
    Path("app/node_modules/agent").symlink_to("../../packages/agent")
    write("app/node_modules/offset/index.js", "exports.offset = 10;")
    write(".gitignore", "node_modules\nout\n")
    write("packages/agent/package.json", '{"name": "agent", "exports": "./index.ts"}')
    write("packages/agent/index.ts", 'export { version } from "@source/version";')
    write("tsconfig.json", '{"compilerOptions": {"paths": {"@source/*": ["./packages/agent/*"]}}}')
    write("packages/agent/version.ts", "export const version: number = 1;")
    node_script(
        """
        const evaluators = [async ({ output }) => ({ name: "version", value: output })];
        const task = async () => (agent.default ?? agent).version + offset;
        await context.runExperiment({ name: "x", data: items(2), task, evaluators });
        """,
        'import * as agent from "agent"; import { offset } from "offset";',
        f"app/{name}",
    )
    for command in ("init -q", "add .", "-c user.name=test -c user.email=test@example.com commit -qm base"):
        subprocess.run(["git", *command.split()], check=True)
    write("packages/agent/version.ts", "export const version: number = 2;")
    metric = run(f"app/{name}", "--baseline", "git:HEAD", expect=0).summary["metrics"]["version"]
    assert (metric["baseline"], metric["value"]) == (11, 12)
