"""Trials, shards, resume, confirmation and base-commit runs."""

import subprocess
import time
from pathlib import Path

import pytest

from tests.node.projects import calls, installed_sdk, run, script
from tests.support import COMMAND, write

pytestmark = pytest.mark.slow

CHECKED = """
    const sum = async ({ itemResults }) =>
      ({ name: "sum", value: itemResults.reduce((n, one) => n + one.output, 0) });
    const result = await context.runExperiment({
      name: "x", data: items(6), task: TASK, evaluators: [exact], runEvaluators: [sum], maxConcurrency: 1,
    });
    const passed = result.itemResults.filter((one) => one.evaluations[0].value === true).length;
    if (passed !== 6) throw new RegressionError({ result, metric: "passed", value: passed });
"""


def test_the_scripts_check_sees_each_item_once_whatever_the_trials(sdk):
    script(CHECKED.replace("TASK", "echo"))
    ran = run("gate.ts", "--trials", 3, expect=0)
    assert (len(ran.trials), len(calls()), ran.value("sum")) == (18, 18, 15)


def test_merged_shards_call_and_send_nothing_twice(sdk, langfuse):
    langfuse.add_dataset("numbers", [{"id": f"c{n}", "input": n, "expected_output": n} for n in range(6)])
    script(CHECKED.replace("TASK", "echo").replace("items(6)", "context.data"))
    write("agent-eval.toml", 'dataset = "numbers"')
    for shard in "12":
        run("gate.ts", "--shard", f"{shard}/2", expect=0, out=shard, env=langfuse.env)
    assert run("1", "2", command="merge", expect=0, env=langfuse.env).value("sum") == 15
    assert calls() == list(range(6))
    assert len(langfuse.spans) == 6
    assert sorted(score["name"] for score in langfuse.scores) == [*["exact"] * 6, "sum"]


def test_a_check_that_reads_an_unfaithful_output_is_an_error(newest_sdk):
    script(CHECKED.replace("TASK", "async ({ input }) => new Date(input)").replace("passed !== 6", "false"))
    for shard in "12":
        run("gate.ts", "--shard", f"{shard}/2", expect=0, out=shard)
    assert "faithful" in run("1", "2", command="merge", expect=2).log


def test_a_killed_run_keeps_its_cases_and_resumes(sdk):
    task = """(item) =>
      item.input === 3 && !existsSync("mended") ? process.kill(process.pid, "SIGKILL") : echo(item)"""
    script(CHECKED.replace("TASK", task))
    killed = run("gate.ts", expect=2)
    assert (killed.summary["incomplete"], len(killed.trials)) == (True, 3)
    write("mended", "")
    assert run("gate.ts", "--resume", expect=0).value("sum") == 15
    assert calls() == list(range(6))


def test_a_spend_cap_stops_the_calls(sdk):
    write("agent-eval.toml", "max_spend_usd = 0.2")
    script(CHECKED.replace("TASK", 'async (item) => (generate("call", 1_000_000), echo(item))'))
    assert run("gate.ts", expect=2).summary["incomplete"]
    assert 1 <= len(calls()) <= 2


def test_a_broken_case_is_confirmed_by_running_it_again(sdk):
    write("agent-eval.toml", '[metrics.exact]\nbetter = "higher"')
    script("""
        const task = async (item) => ((await echo(item)) === 2 && process.env.BROKEN ? -1 : item.input);
        await context.runExperiment({ name: "x", data: items(6), task, evaluators: [exact] });
    """)
    run("gate.ts", "--trials", 10, expect=0, out="base")
    Path("calls").unlink()
    ran = run("gate.ts", "--baseline", "base", expect=1, env={"BROKEN": "1"})
    assert [(one["case"], one["outcome"]) for one in ran.summary["suspects"]] == [("c2", "broken")]
    assert calls().count(2) == len(calls()) - 5 > 1


@pytest.mark.parametrize("name", ["gate.ts", "gate.mts"])
def test_a_base_commit_runs_its_own_workspace_packages(name):
    Path("app/node_modules").mkdir(parents=True)
    Path("node_modules").symlink_to(installed_sdk("latest"))
    Path("app/node_modules/agent").symlink_to("../../packages/agent")
    write("app/node_modules/offset/index.js", "exports.offset = 10;")
    write(".gitignore", "node_modules\nout\n")
    write("packages/agent/package.json", '{"name": "agent", "exports": "./index.ts"}')
    write("packages/agent/index.ts", 'export { version } from "@source/version";')
    write("tsconfig.json", '{"compilerOptions": {"paths": {"@source/*": ["./packages/agent/*"]}}}')
    write("packages/agent/version.ts", "export const version: number = 1;")
    script(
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


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_a_script_stuck_in_a_loop_ends_when_the_command_is_killed(newest_sdk):
    script(
        """
        const task = () => { for (;;) writeFileSync("beat", String(Math.random())); };
        await context.runExperiment({ name: "x", data: items(1), task });
    """,
        'import { writeFileSync } from "node:fs";',
    )
    beat = Path("beat")
    with subprocess.Popen(
        [*COMMAND, "run", "gate.ts", "--no-notebook"], stdout=subprocess.DEVNULL
    ) as command:
        eventually(beat.exists)
        command.kill()
    eventually(lambda: time.time() - beat.stat().st_mtime > 1)
