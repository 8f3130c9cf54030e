"""What else differs between two runs. A fact that either side did not record is left out."""

from agent_eval_action.record.model import Dataset, Experiment, Run, as_text
from agent_eval_action.views.text import listed

VALUE_CHARACTERS = 60


def differences(run: Run, experiment: Experiment, baseline: Run, earlier: Experiment) -> list[str]:
    # An unpinned dataset's version is the time of reading, so it matters only where the cases differ.
    old, new = ({key: case.digest for key, case in one.cases.items()} for one in (earlier, experiment))
    before, after = _facts(baseline, earlier, old != new), _facts(run, experiment, old != new)
    found = [
        f"{subject}: {listed(sorted(before[subject]))} → {listed(sorted(now))}."
        for subject, now in after.items()
        if now and before.get(subject) and before[subject] != now
    ]
    if baseline.graders and run.graders and baseline.graders != run.graders:
        found.append("The policy's checks or judges changed.")
    return found


def _facts(run: Run, experiment: Experiment, versioned: bool) -> dict[str, set[str]]:
    trials = [trial for case in experiment.cases.values() for trial in case.trials]
    steps = [step for trial in trials for step in trial.steps]
    script = run.scripts.get(experiment.script)
    dataset = experiment.dataset or run.dataset
    facts = {
        "Models": {step.model for step in steps if step.model},
        "Prompts": {step.prompt for step in steps if step.prompt},
        "Dataset": {_dataset(dataset, versioned)} if dataset else set(),
        "Judge models": {step.model for trial in trials for step in trial.judge_steps if step.model},
        "Langfuse SDK": {script.sdk} if script and script.sdk else set(),
    }
    for key, value in experiment.metadata.items():
        # The `langfuse.` keys name the commit and the job, which always differ.
        if not key.startswith("langfuse.") and len(text := as_text(value)) <= VALUE_CHARACTERS:
            facts[f"Metadata `{key}`"] = {text} if text else set()
    return facts


def _dataset(dataset: Dataset, versioned: bool) -> str:
    return f"{dataset.name}@{dataset.version}" if versioned and dataset.version else dataset.name
