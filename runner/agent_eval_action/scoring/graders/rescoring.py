"""Score a stored run again without calling the agent, so that a new grader is not read as a new agent."""

from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import closing
from typing import Any

import msgspec
from msgspec.structs import replace

from agent_eval_action.model.policy import Policy
from agent_eval_action.model.run_file import add_grades
from agent_eval_action.model.runs import Case, Failure, Grades, Run, Trial, digest
from agent_eval_action.scoring.graders import rubrics
from agent_eval_action.scoring.graders.agent_metrics import METRICS, is_traced
from agent_eval_action.scoring.graders.checks import applicable, check, named_metrics, scored_by_script
from agent_eval_action.scoring.graders.expectations import expectations_of
from agent_eval_action.scoring.graders.judges import STEP_ID, Judges
from agent_eval_action.scoring.pricing.prices import Prices

NOT_STORED = "The text that this score needs was masked, withheld or not JSON. Run the agent again."


def graders_digest(policy: Policy) -> str:
    """One short hash for each grader, so that a stored run can tell which of them have changed since."""
    return "-".join(sorted(_grader_digests(policy).values()))


def needs_rescoring(baseline: Run, like: Run) -> bool:
    return baseline.graders != like.graders or any(
        expectations_of(case) != expectations_of(source) for case, source in _with_sources(baseline, like)
    )


def rescore(run: Run, policy: Policy, prices: Prices, *, like: Run | None = None) -> None:
    """Replace the scores of checks and judges. The run must be priced, and not read with `brief`.

    With `like`, shared cases take that run's expectations, and an unchanged judge is not asked again.
    """
    known = run.graders.split("-")
    new = {name for name, value in _grader_digests(policy).items() if value not in known}
    changed = new & {*policy.checks, *policy.judges}  # naming a built-in metric does not change it
    questions: list[tuple[Case, Trial, set[str]]] = []
    for case, source in _with_sources(run, like):
        before, after = expectations_of(case), expectations_of(source)
        stale = changed | {name for name in METRICS if _inputs(name, before) != _inputs(name, after)}
        if not run.case_text:
            stale = changed  # what was expected then is not on record, and most likely has not changed
        elif before != after:
            case.metadata = {**case.metadata, "expect": source.metadata.get("expect")}
            case.text_faithful &= source.text_faithful
        graded = {name for trial in source.trials for name in _graded(trial)}
        for trial in (*case.trials, *case.candidate_reruns, *case.base_reruns):
            # An approved file does not say where a score came from, and a check may succeed an evaluator.
            trial.scores = [score for score in trial.scores if score.name not in stale & graded]
            old = _graded(trial)
            blind = _blind(run, case, source, trial, policy, old)
            unchanged_judges = old & policy.judges.keys() if like else set()
            kept = (blind | unchanged_judges) - stale
            _clear(trial, kept)
            grades = check(replace(source, expected=case.expected), trial, policy, without=blind)
            if like is None and not trial.crashed:
                lost = (blind & (new - old)) - scored_by_script(trial)
                grades.failures += [_not_stored(name, policy) for name in sorted(lost)]
            add_grades(trial, grades)
            prices.price_judges(trial)
            questions.append((case, trial, policy.judges.keys() - blind - kept))
    _judge(questions, policy, prices)
    run.graders = graders_digest(policy)


def _grader_digests(policy: Policy) -> dict[str, str]:
    # Metrics with an expectation are scored whether or not the policy names them.
    graders: dict[str, Any] = {name: None for name in named_metrics(policy) if not METRICS[name].expectations}
    graders |= {name: msgspec.to_builtins(declared) for name, declared in policy.checks.items()}
    for name, judge in policy.judges.items():
        graders[name] = [judge.model, rubrics.instructions(name, judge), judge.steps]
    return {name: digest([name, grader])[:8] for name, grader in graders.items()}


def _with_sources(run: Run, like: Run | None) -> Iterator[tuple[Case, Case]]:
    """Each case, with the case whose expectations it should be scored by."""
    newer: dict[str, dict[str, Case]] = {}
    for experiment in like.experiments.values() if like and like.case_text else ():
        if like and (own := run.counterpart(experiment, like)):
            newer[own.name] = experiment.cases
    for name, experiment in run.experiments.items():
        for case in experiment.cases.values():
            source = newer.get(name, {}).get(case.id, case)
            yield case, source if case.digest in (None, source.digest) else case


def _graded(trial: Trial) -> set[str]:
    return {score.name for score in trial.scores if score.source in ("check", "judge")}


def _inputs(name: str, expect: dict[str, Any] | None) -> list[Any]:
    return [(expect or {}).get(key) for key in METRICS[name].expectations]


def _blind(run: Run, case: Case, source: Case, trial: Trial, policy: Policy, old: set[str]) -> set[str]:
    """The graders that would not see in the file what they see in a live run."""
    has_output = trial.output_faithful and run.case_text
    has_steps = run.step_text and run.case_text
    has_calls = run.case_text or bool(trial.steps)  # an approved file holds no steps
    has = {
        "output": has_output,
        "calls": has_calls,
        "totals": has_calls,
        "step_count": has_output or is_traced(trial),
        "step_text": has_steps and (has_output or is_traced(trial)),
    }
    names = set().union(*applicable(source, policy))
    # Without its expectations, nothing says which metrics a case was due.
    blind = old & METRICS.keys() if source is case and not run.case_text else set()
    for name in names:
        if declared := policy.checks.get(name):
            has_subject = has["step_text" if declared.steps else "output"]
            visible = has_subject and (declared.value is not None or case.text_faithful)
        else:
            visible = has[METRICS[name].reads] and (source.text_faithful or not METRICS[name].expectations)
        if not visible:
            blind.add(name)
    # Judges are only ever shown masked text, so a mask takes nothing from them.
    for name, judge in policy.judges.items():
        if not (has_steps if rubrics.reads_steps(name, judge) else run.case_text):
            blind.add(name)
    return blind


def _clear(trial: Trial, kept: set[str]) -> None:
    trial.scores = [s for s in trial.scores if s.source not in ("check", "judge") or s.name in kept]
    trial.failures = [f for f in trial.failures if f.stage not in ("check", "judge") or f.source in kept]
    trial.judge_steps = [s for s in trial.judge_steps if not s.id.startswith(STEP_ID) or s.name in kept]


def _not_stored(name: str, policy: Policy) -> Failure:
    return Failure("judge" if name in policy.judges else "check", "Unscorable", NOT_STORED, source=name)


def _judge(questions: list[tuple[Case, Trial, set[str]]], policy: Policy, prices: Prices) -> None:
    # A judge that has nothing to answer needs no key.
    needed = {name: policy.judges[name] for _, _, names in questions for name in names}
    with closing(Judges(replace(policy, judges=needed), prices)) as judges:
        asked: list[tuple[Trial, Future[Grades]]] = [
            (trial, judges.submit(case, trial, names)) for case, trial, names in questions if names
        ]
        for trial, future in asked:
            add_grades(trial, future.result())
