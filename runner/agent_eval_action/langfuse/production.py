"""Production traces as cases."""

from collections.abc import Iterator
from datetime import datetime
from itertools import islice

from agent_eval_action.datasets.files import DatasetItem
from agent_eval_action.datasets.json_values import structure_or_text
from agent_eval_action.langfuse import traces
from agent_eval_action.langfuse.client import ApiRow, Client

EXPERIMENT_ENVIRONMENT = "sdk-experiment"


def cases_from_traces(client: Client, trace_ids: list[str]) -> dict[str, DatasetItem | None]:
    """By trace id. None where Langfuse has no such trace, or no input for it."""
    observations = traces.observations_by_trace(client, trace_ids, "basic,io")
    scores = traces.scores_by_trace(client, trace_ids)
    return {
        key: _case(root, scores[key]) if (root := _root(rows)) else None for key, rows in observations.items()
    }


def low_scoring_cases(
    client: Client, score: str, below: float, since: datetime, limit: int
) -> list[DatasetItem]:
    """The newest traces with a low score. Experiments' own traces are cases already, and are passed over."""
    cases: list[DatasetItem] = []
    low = _low_traces(client, score, below, since)
    while len(cases) < limit and (batch := list(islice(low, traces.IDS_PER_REQUEST))):
        roots = map(_root, traces.observations_by_trace(client, batch, "basic,io").values())
        kept = [root for root in roots if root and root.get("environment") != EXPERIMENT_ENVIRONMENT]
        scores = traces.scores_by_trace(client, [root["traceId"] for root in kept])
        cases += [_case(root, scores[root["traceId"]]) for root in kept]
    return cases[:limit]


def _low_traces(client: Client, score: str, below: float, since: datetime) -> Iterator[str]:
    """The API filters values only within one data type. A boolean counts as 0 or 1."""
    seen = set()
    booleans = ",".join(word for value, word in enumerate(("false", "true")) if value < below)
    filters: list[dict[str, str | float]] = [{"dataType": "NUMERIC", "valueMax": below}]
    filters += [{"dataType": "BOOLEAN", "value": booleans}] if booleans else []
    for by_value in filters:
        for row in traces.score_rows(client, name=score, fromTimestamp=since.isoformat(), **by_value):
            if row["value"] < below and (trace_id := traces.trace_of(row)) and trace_id not in seen:
                seen.add(trace_id)
                yield trace_id


def _root(observations: list[ApiRow]) -> ApiRow | None:
    """The first outermost observation with an input. An inner one's input is a prompt, not the request."""
    ids = {row["id"] for row in observations}
    roots = (
        row for row in observations if row.get("isRootObservation") or row["parentObservationId"] not in ids
    )
    return next((row for row in roots if row.get("input")), None)


def _case(root: ApiRow, scores: list[ApiRow]) -> DatasetItem:
    """What the agent answered is not what it should have. Only a person's correction is expected."""
    correction = next((row["value"] for row in scores if row["dataType"] == "CORRECTION"), None)
    metadata = {
        "source_trace_id": root["traceId"],
        "source_output": structure_or_text(root.get("output") or ""),
        "source_scores": {
            row["name"]: row["value"] for row in reversed(scores) if row["dataType"] != "CORRECTION"
        },
    }
    return {
        "id": root["traceId"],
        "input": structure_or_text(root["input"]),
        "expected_output": structure_or_text(correction) if correction else None,
        "metadata": {key: value for key, value in metadata.items() if value},
    }
