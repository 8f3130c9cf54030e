"""What must not be written: secrets always, and the text of cases or steps where the run withholds it."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar
from urllib.parse import quote

from msgspec import Struct
from msgspec.structs import replace

from agent_eval_action.model.runs import Case, Experiment, Failure, Grades, Run, Score, Script, Step, Trial
from agent_eval_action.model.stored_steps import StoredSteps, edited

SECRET_NAME = re.compile("KEY|TOKEN(?!IZER)|SECRET|PASSWORD", re.IGNORECASE)
MIN_SECRET_LENGTH = 8
HIDDEN = "[secret]"
WITHHELD = "(text withheld)"
# Fields that hold our own vocabulary. A password such as "langfuse" must not corrupt them.
VOCABULARY = {"kind", "stage", "source", "scope", "provider", "project_url", "url", "reused"}

T = TypeVar("T")


class Secrets:
    """The values of variables named like secrets, in the spellings that JSON, `repr` and URLs give them."""

    def __init__(self, environ: Mapping[str, str], more: Iterable[str] = ()) -> None:
        self._spellings: list[str] = []
        self._in_json: list[bytes] = []
        self.add(environ, more)

    def add(self, environ: Mapping[str, str], more: Iterable[str] = ()) -> None:
        values = [value.strip() for name, value in environ.items() if SECRET_NAME.search(name)]
        spellings = set(self._spellings)
        for value in (*values, *more):
            if len(value) >= MIN_SECRET_LENGTH:
                escaped = (json.dumps(value), json.dumps(value, ensure_ascii=False), repr(value))
                spellings |= {value, quote(value, safe="", errors="replace"), *(e[1:-1] for e in escaped)}
        self._spellings = sorted(spellings, key=len, reverse=True)
        self._in_json = [json.dumps(s, ensure_ascii=False)[1:-1].encode(errors="replace") for s in spellings]

    def appear_in(self, encoded_json: bytes) -> bool:
        return any(spelling in encoded_json for spelling in self._in_json)

    def scrub(self, value: T) -> T:
        """A copy of a JSON value or a record, with no secret in it."""
        scrubbed: T = self._scrub(value)
        return scrubbed

    def _scrub(self, value: Any) -> Any:
        match value:
            case str():
                for spelling in self._spellings:
                    value = value.replace(spelling, HIDDEN)
                return value
            case StoredSteps():
                return edited(value, self._scrub)
            case list() | tuple():
                return type(value)(map(self._scrub, value))
            case dict():
                return {self._scrub(key): self._scrub(item) for key, item in value.items()}
            case Struct():
                names = set(value.__struct_fields__) - VOCABULARY
                return replace(value, **{name: self._field(name, getattr(value, name)) for name in names})
        return value

    def _field(self, name: str, value: Any) -> Any:
        if name == "attributes":  # a span's: the keys are vocabulary
            return {key: self._scrub(item) for key, item in value.items()}
        return self._scrub(value)


class Privacy:
    """Copies of records without the text that a run withholds. Ids, names, numbers and digests stay."""

    def __init__(self, run: Run) -> None:
        self._case_text = run.case_text
        self._step_text = run.step_text and run.case_text

    def run(self, run: Run) -> Run:
        if self._step_text:
            return run
        return replace(
            run,
            case_text=run.case_text and self._case_text,
            step_text=False,
            scripts={path: self.script(script) for path, script in run.scripts.items()},
            experiments={name: self.experiment(one) for name, one in run.experiments.items()},
        )

    def script(self, script: Script) -> Script:
        if self._case_text:
            return script
        failure, regression = script.failure, script.regression
        return replace(
            script,
            # Our own messages about the set-up have no traceback, and no case text.
            failure=self._failure(failure) if failure and failure.traceback else failure,
            regression=regression and replace(regression, message=WITHHELD),
        )

    def experiment(self, experiment: Experiment) -> Experiment:
        return replace(
            experiment.map_cases(self.case),
            run_scores=list(map(self._score, experiment.run_scores)),
            failures=list(map(self._failure, experiment.failures)),
        )

    def case(self, case: Case) -> Case:
        if not self._case_text:
            case = replace(case, input=None, expected=None, metadata={}, text_faithful=False)
        return case if self._step_text else case.map_trials(self.trial)

    def trial(self, trial: Trial) -> Trial:
        if self._step_text:
            return trial
        trial = replace(self.grades(trial), steps=edited(trial.steps, _without_text))
        return trial if self._case_text else replace(trial, output=None, output_faithful=False)

    def grades(self, graded: "Graded") -> "Graded":
        if self._step_text:
            return graded
        return replace(
            graded,
            scores=list(map(self._score, graded.scores)),
            failures=list(map(self._failure, graded.failures)),
            judge_steps=edited(graded.judge_steps, _without_text),
            replies=[],
        )

    def _score(self, score: Score) -> Score:
        kept = score
        if not self._case_text:
            kept = replace(
                score, comment=None, metadata=None, value=None if score.kind == "text" else score.value
            )
        elif score.step and not self._step_text:
            kept = replace(score, comment=None)  # the reason for a step's score tends to quote the step
        return score if kept == score else replace(kept, text_faithful=False)

    def _failure(self, failure: Failure) -> Failure:
        return failure if self._case_text else replace(failure, message=WITHHELD, traceback="")


Graded = TypeVar("Graded", Trial, Grades)


def _without_text(steps: list[Step]) -> list[Step]:
    return [replace(step, input=None, output=None, error=step.error and WITHHELD) for step in steps]
