"""Giving an experiment's items the identity that a local run gives the same cases."""

from collections import defaultdict
from hashlib import sha256
from typing import Any

from msgspec.structs import replace

from agent_eval_action.datasets.case_ids import stated_id
from agent_eval_action.datasets.json_values import structure_or_text
from agent_eval_action.langfuse.client import ApiRow
from agent_eval_action.model.runs import Case, Experiment, Run, Trial, as_text, digest
from agent_eval_action.scoring.graders.expectations import EXPECTATIONS
from agent_eval_action.scoring.steps.content import parsed

MEDIA_REFERENCE = "@@@langfuseMedia:"


def cases_of(items: list[tuple[ApiRow, Trial]]) -> dict[str, Case]:
    """Repeats of an item, and runs that the server merged under one name, are trials of one case."""
    repeats: dict[str, list[tuple[ApiRow, Trial]]] = defaultdict(list)
    for item, trial in items:
        repeats[_stated_id(item) or item["experimentItemId"]].append((item, trial))
    cases: dict[str, Case] = {}
    for key, group in repeats.items():
        # SDK 4.6 records no input for a task that raised.
        item = next((item for item, _ in group if item.get("input")), group[0][0])
        case_input, expected = _value(item.get("input")), _value(item.get("expectedOutput"))
        case_id = _stated_id(item) or (key if case_input is None else digest(case_input))
        case_id = key if case_id in cases else case_id  # masks can make two inputs alike
        trials = [replace(trial, index=index) for index, (_, trial) in enumerate(group)]
        cases[case_id] = Case(
            case_id,
            digest([case_input, expected]) if _is_exact(item) else None,
            case_input,
            expected,
            _metadata(item),
            planned=len(trials),
            trials=trials,
        )
    return cases


def match_to(run: Run, local: Run) -> None:
    """Restore, from a local run, what Langfuse is never told.

    The SDK sends no id for a local item, so such cases take the id of the one case with their input.
    A case whose stored text agrees, masks and all, has not been edited.
    Scores that our checks and judges wrote back are marked as theirs, so that they can be made again.
    """
    for theirs in local.experiments.values():
        if own := run.counterpart(theirs, local):
            _adopt_ids(own, theirs)
            _adopt_digests(own, theirs)
            _adopt_sources(own, theirs)


def _adopt_ids(own: Experiment, theirs: Experiment) -> None:
    ids_by_input = defaultdict(list)
    for case in theirs.cases.values():
        ids_by_input[digest(parsed(case.input))].append(case.id)
    renamed = {}
    for case in own.cases.values():
        ids = ids_by_input[digest(parsed(case.input))]
        is_unnamed = case.id == digest(case.input)
        if is_unnamed and len(ids) == 1 and ids[0] not in own.cases and ids[0] not in renamed:
            case.id = ids[0]
        renamed[case.id] = case
    own.cases = renamed


def _adopt_digests(own: Experiment, theirs: Experiment) -> None:
    def as_sent(case: Case) -> list[Any]:
        return [parsed(as_text(case.input)), parsed(as_text(case.expected))]

    for case in own.cases.values():
        if (other := theirs.cases.get(case.id)) and as_sent(case) == as_sent(other):
            case.digest = other.digest


def _adopt_sources(own: Experiment, theirs: Experiment) -> None:
    sources = {s.name: s.source for case in theirs.cases.values() for t in case.trials for s in t.scores}
    for case in own.cases.values():
        for trial in case.trials:
            for score in trial.scores:
                score.source = sources.get(score.name, score.source)


def _stated_id(item: ApiRow) -> str:
    """Outside a Langfuse dataset, an item's id is only a hash that the SDK made."""
    item_id = item["experimentItemId"] if item.get("experimentDatasetId") else None
    return stated_id(item.get("experimentItemMetadata"), item_id)


def _value(raw: str | None) -> Any:
    return structure_or_text(raw) if raw else None


def _is_exact(item: ApiRow) -> bool:
    """Whether the raw text tells which JSON values the script had."""
    raw_input, raw_expected = item.get("input"), item.get("expectedOutput")
    if not raw_input:
        return False
    if _is_ambiguous(raw_input) or _is_ambiguous(raw_expected or ""):
        return False
    # A local item's id is a hash of its input before any mask.
    unmasked = sha256(raw_input.encode()).hexdigest()[:16] == item["experimentItemId"]
    return unmasked or bool(item.get("experimentDatasetId"))


def _is_ambiguous(raw: str) -> bool:
    """The text "10" and the number 10 arrive alike, and so do a file and its media reference."""
    return not isinstance(parsed(raw), str | list | dict) or MEDIA_REFERENCE in raw


def _metadata(item: ApiRow) -> dict[str, Any]:
    """Restores the metadata. The server turns values into text and nested keys into dotted ones."""
    metadata: dict[str, Any] = {}
    expect: dict[str, Any] = {}
    for key, raw in (item.get("experimentItemMetadata") or {}).items():
        value = structure_or_text(raw) if isinstance(raw, str) and key != "case_id" else raw
        if not key.startswith("expect."):
            metadata[key] = value
            continue
        *parents, last = key.split(".")[1:]
        holder = expect
        for parent in parents:
            if not isinstance(holder.get(parent), dict):
                holder[parent] = {}
            holder = holder[parent]
        holder[last] = value if EXPECTATIONS.get(last) is str else parsed(value)
    return metadata | {"expect": expect} if expect else metadata
