"""Every way in which a command calls scripts: to measure, to confirm, and on the base commit."""

import dataclasses
import functools
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from uuid import uuid4

from msgspec.structs import replace

from agent_eval_action.baselines.sources import prices_for
from agent_eval_action.comparison.rules.suspects import Confirmation
from agent_eval_action.git import git, worktree
from agent_eval_action.jobs.setup import code_digest
from agent_eval_action.model.policy import Policy
from agent_eval_action.model.privacy import Privacy, Secrets
from agent_eval_action.model.run_file import Journal, ScriptLine, read_run, write_run
from agent_eval_action.model.runs import Git, Run, Script, Side
from agent_eval_action.running.budget import Limits
from agent_eval_action.running.launcher import AGENT, Launcher
from agent_eval_action.running.plans import Measure, Rerun, Wanted
from agent_eval_action.running.recorder import Bench
from agent_eval_action.running.script_pass import ScriptPass
from agent_eval_action.scoring.graders.judges import Judges


@contextmanager
def bench_for(run: Run, policy: Policy, secrets: Secrets) -> Iterator[Bench]:
    prices, limits = prices_for(run, policy), Limits(policy)
    with closing(Judges(policy, prices)) as judges, limits.cancellable():
        yield Bench(policy, prices, judges, limits, secrets)


def measure(journal: Journal, launcher: Launcher, bench: Bench, planner: Measure) -> None:
    """Run each script that has not yet run to its end."""
    for path, earlier in list(journal.run.scripts.items()):
        if earlier.finished and not earlier.failure:
            continue
        script = ScriptPass(path, planner, launcher, journal, bench).run()
        script.duration_s += earlier.duration_s
        if script.failure and script.failure.name == "ModuleNotFoundError":
            script.warnings.append(
                f"The script ran in `{launcher.python}`. Install the module there, or activate your "
                "project's environment, or name its interpreter with --python."
            )
        script.warnings = list(dict.fromkeys(earlier.warnings + script.warnings))
        journal.append(ScriptLine(Privacy(journal.run).script(script)))


def wanted_reruns(
    run: Run, names: list[str], baseline: Run, policies: list[Policy], side: Side
) -> dict[str, dict[int, Wanted]]:
    """By script and position, as that side's code has them."""
    wanted: dict[str, dict[int, Wanted]] = {}
    for experiment in (run.experiments[name] for name in names):
        if not (before := baseline.counterpart(experiment, run)):
            continue
        confirmation = Confirmation(experiment, before, policies)
        if counts := confirmation.wanted(side):
            place = before if side == "base" and before.script else experiment
            needs = functools.partial(confirmation.needs, side)
            wanted.setdefault(place.script, {})[place.position] = Wanted(experiment, counts, needs)
    return wanted


def rerun(script: str, planner: Rerun, journal: Journal, launcher: Launcher, bench: Bench) -> list[str]:
    """Make a script's re-runs. Gives a note where that went wrong; its suspects then stay inconclusive."""
    if not launcher.path(script).exists():
        return []
    ended = Privacy(journal.run).script(ScriptPass(script, planner, launcher, journal, bench).run())
    return [f"Re-runs on the {planner.side} side ended early. {cause}"] if (cause := trouble(ended)) else []


def trouble(script: Script) -> str | None:
    return f"{script.failure.name}: {script.failure.message}" if script.failure else script.stopped


@contextmanager
def at_commit(launcher: Launcher, commit: str) -> Iterator[Launcher]:
    """The launcher for a commit's own code, on our dataset and in our environment."""
    with worktree(commit) as (checkout, copy):
        metadata = {k: commit if k == "langfuse.git_sha" else v for k, v in launcher.job.metadata.items()}
        job = replace(launcher.job, relocate=(str(checkout), str(copy)), metadata=metadata)
        yield dataclasses.replace(launcher, job=job, cwd=copy / launcher.cwd.resolve().relative_to(checkout))


def measure_commit(commit: str, like: Run, path: Path, launcher: Launcher, bench: Bench) -> Run | None:
    """Run a commit's versions of the scripts, into the file at `path`. None where it has none of them."""
    with at_commit(launcher, commit) as base:
        scripts = [
            s for s in like.scripts if s == AGENT or (not Path(s).is_absolute() and base.path(s).exists())
        ]
        if not scripts:
            return None
        checkout = Git(commit, git("rev-parse", f"{commit}^{{tree}}"))
        if path.exists() and read_run(path, brief=True).git != checkout:
            path.unlink()  # from an attempt against another base
        if not path.exists():
            header = replace(
                like,
                id=uuid4().hex[:12],
                created_at=datetime.now(UTC),
                git=checkout,
                code=code_digest(base, scripts, checkout),
                metadata=bench.secrets.scrub(base.job.metadata),
                scripts={script: Script(script) for script in scripts},
                experiments={},
            )
            write_run(header, path)
        with closing(Journal(read_run(path), path)) as journal:
            measure(journal, base, bench, Measure(journal, bench.policy, suffix=f" (base {commit[:7]})"))
            return journal.run
