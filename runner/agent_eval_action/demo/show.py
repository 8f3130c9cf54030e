"""Run the demo agent as it should be, after a harmless change, and after a careless one."""

import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from agent_eval_action.jobs.run import run
from agent_eval_action.jobs.setup import Options, Outcome
from agent_eval_action.model.policy import POLICY_FILE

PROJECT = Path(__file__).with_name("support")
# Whatever the user's shell says, the demo sends nothing and records every span.
OFFLINE = {
    "LANGFUSE_PUBLIC_KEY": "",
    "LANGFUSE_SECRET_KEY": "",
    "LANGFUSE_TRACING_ENABLED": "true",
    "LANGFUSE_SAMPLE_RATE": "1",
    "OTEL_SDK_DISABLED": "false",
}


def show_demo(
    out: Path | None, *, notebook: bool = True, show_harmless: Callable[[Outcome], None] = lambda _: None
) -> Outcome:
    """The regressed run, written to `out`. The other two go in `out/baseline` and `out/harmless`."""
    good = run_version("", out and out / "baseline", baseline=None, notebook=False)
    show_harmless(
        run_version("harmless_cache", out and out / "harmless", baseline=good.folder, notebook=False)
    )
    return run_version("dropped_tool", out, baseline=good.folder, notebook=notebook)


def run_version(faults: str, out: Path | None, *, baseline: Path | None, notebook: bool) -> Outcome:
    outcome = run(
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
    return replace(outcome, baseline_note="")  # the demo names its baselines
