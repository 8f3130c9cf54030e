"""Run the demo agent twice: as it should be, then after a careless change."""

import sys
from pathlib import Path

from agent_eval_action.jobs.run import run
from agent_eval_action.jobs.setup import Options, Outcome
from agent_eval_action.model.policy import POLICY_FILE

PROJECT = Path(__file__).with_name("support")
CARELESS_CHANGE = "dropped_tool,longer_prompt"
# Whatever the user's shell says, the demo sends nothing and records every span.
OFFLINE = {
    "LANGFUSE_PUBLIC_KEY": "",
    "LANGFUSE_SECRET_KEY": "",
    "LANGFUSE_TRACING_ENABLED": "true",
    "LANGFUSE_SAMPLE_RATE": "1",
    "OTEL_SDK_DISABLED": "false",
}


def show_demo(out: Path | None, *, notebook: bool = True) -> Outcome:
    """The regressed run, written to `out`. Its baseline goes in `out/baseline`."""
    good = run_version("", out and out / "baseline", baseline=None, notebook=False)
    return run_version(CARELESS_CHANGE, out, baseline=good.folder, notebook=notebook)


def run_version(faults: str, out: Path | None, *, baseline: Path | None, notebook: bool) -> Outcome:
    return run(
        Options(
            paths=[str(PROJECT / "experiment.py")],
            out=out,
            baseline=[str(baseline or "none")],
            config=PROJECT / POLICY_FILE,
            python=sys.executable,
            notebook=notebook,
            command="agent-eval demo",
            environment={**OFFLINE, "DEMO_FAULTS": faults},
        )
    )
