"""The jobs that call no agent: compare, score and merge stored runs."""

from contextlib import closing
from pathlib import Path
from uuid import uuid4

from msgspec.structs import replace

from agent_eval_action.errors import UserError
from agent_eval_action.execution.plans import Measure, at
from agent_eval_action.pipeline import setup
from agent_eval_action.pipeline.baseline import from_references, load, prices_for
from agent_eval_action.pipeline.gate import Gate
from agent_eval_action.pipeline.outputs import command_for, warm_report, write_outputs
from agent_eval_action.pipeline.request import Baseline, Outcome, Request
from agent_eval_action.pipeline.runner import bench_for, measure, trouble
from agent_eval_action.policy import Policy
from agent_eval_action.record.file import RUN_FILE, Journal, read_run, run_file, shorten, write_run
from agent_eval_action.record.model import Run, Script
from agent_eval_action.record.privacy import Privacy
from agent_eval_action.scoring.rescore import rescore
from agent_eval_action.summary import BaselineInfo
from agent_eval_action.views.notebook import Report


def compare(request: Request, *, score_again: bool = False) -> Outcome:
    policy, folder = setup.policy_for(request), setup.new_folder(request)
    source, target = run_file(Path(request.paths[0])), folder / RUN_FILE
    with warm_report(request) as report:
        run = _withheld(load(request.paths[0]), policy)
        if request.paths[0].startswith("langfuse:"):
            run = setup.secrets_for(request).scrub(run)
        baseline = _baseline(request, policy, run)
        if policy.prices or score_again:
            prices_for(run, policy).price_run(run)
            run.prices = {**run.prices, **policy.prices}
        if score_again:
            rescore(run, policy, prices_for(run, policy))
        if score_again or source.resolve() != target.resolve():
            write_run(run, target)
        for trial in (t for e in run.experiments.values() for case in e.cases.values() for t in case.trials):
            shorten(trial)
        return _conclude(request, policy, folder, run, baseline, report)


def merge(request: Request) -> Outcome:
    """Join shards, and let each script's own check see every case."""
    shards = _join([read_run(Path(path)) for path in request.paths])
    dataset = shards.dataset
    # The version that the shards saw, in case the dataset has been edited since.
    seen = (e.dataset.version for e in shards.experiments.values() if e.dataset and e.dataset.id)
    policy = replace(
        setup.policy_for(request), dataset=dataset and dataset.name, dataset_version=next(seen, None)
    )
    launcher = setup.launcher_for(request, policy)
    if missing := [script for script in shards.scripts if not launcher.path(script).exists()]:
        raise UserError(f"`merge` replays {missing[0]}, which is not here. Run it where the shards were run.")
    scripts = {path: _to_replay(script) for path, script in shards.scripts.items()}
    run = _withheld(replace(shards, id=uuid4().hex[:12], scripts=scripts, experiments={}), policy)
    folder = setup.new_folder(request)
    with warm_report(request) as report:
        write_run(run, folder / RUN_FILE)
        no_judges = replace(policy, judges={})
        with (
            bench_for(run, no_judges, setup.secrets_for(request)) as bench,
            closing(Journal(run, folder / RUN_FILE)) as journal,
        ):
            measure(journal, launcher, bench, Measure(journal, policy, shards))
        return _conclude(request, policy, folder, run, _baseline(request, policy, run), report)


def _join(shards: list[Run]) -> Run:
    if not all(run.shard for run in shards):
        raise UserError("`merge` takes runs made with --shard I/N. Use `compare` for a whole run.")
    numbers = sorted(run.shard for run in shards if run.shard)
    total = numbers[0][1]
    for number in range(1, total + 1):
        if (count := numbers.count((number, total))) != 1:
            problem = "is missing" if count == 0 else f"is given {count} times"
            raise UserError(f"Shard {number}/{total} {problem}. Give each of the {total} shards once.")
    settings = [
        (run.code, run.dataset, run.trials, run.graders, run.shard and run.shard[1]) for run in shards
    ]
    if any(one != settings[0] for one in settings):
        raise UserError("These shards differ in code, dataset, trials, graders or count. Run them all again.")

    joined = replace(shards[0], shard=None, created_at=min(run.created_at for run in shards))
    for shard in shards[1:]:
        joined.case_text &= shard.case_text
        joined.step_text &= shard.step_text
        for path, script in shard.scripts.items():
            own = joined.scripts[path]
            own.duration_s = max(own.duration_s, script.duration_s)
            own.warnings += script.warnings + list(filter(None, [trouble(script)]))
        for experiment in shard.experiments.values():
            if known := at(joined, experiment.script, experiment.position):
                known.cases |= experiment.cases
            else:
                joined.experiments[experiment.name] = experiment
    return joined


def _to_replay(script: Script) -> Script:
    warnings = script.warnings + list(filter(None, [trouble(script)]))
    return Script(script.path, script.runtime, duration_s=script.duration_s, warnings=warnings)


def _withheld(run: Run, policy: Policy) -> Run:
    step_text = run.step_text and setup.keeps_step_text(policy)
    return Privacy(replace(run, case_text=run.case_text and policy.case_text, step_text=step_text)).run(run)


def _baseline(request: Request, policy: Policy, run: Run) -> Baseline:
    named = request.baseline
    if callable(named):
        return named()
    if any(reference.startswith("git:") for reference in named):
        raise UserError("A `git:` baseline calls the agent, so only `run` takes it. Give a stored run.")
    if named:
        return from_references(named, policy, like=run)
    return Baseline(BaselineInfo("none" if policy.baseline else "off", "none was given"))


def _conclude(
    request: Request, policy: Policy, folder: Path, run: Run, baseline: Baseline, report: Report | None
) -> Outcome:
    gate = Gate(request, policy)
    gate.use(run, baseline)
    outcome = Outcome(folder, run, gate.conclude(run))
    outcome.summary.command = command_for(run, request)
    write_outputs(outcome, gate.baseline, report)
    return outcome
