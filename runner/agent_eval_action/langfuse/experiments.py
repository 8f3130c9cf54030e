"""`langfuse:EXPERIMENT`: a past experiment, read back from the server as a run."""

import time
from collections import Counter, defaultdict
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import islice

from msgspec.structs import replace

from agent_eval_action.errors import UserError
from agent_eval_action.langfuse import traces
from agent_eval_action.langfuse.cases import cases_of
from agent_eval_action.langfuse.client import ApiRow, Client, NotFound
from agent_eval_action.langfuse.trials import Trace, scores_of, sdk_of, trial_of
from agent_eval_action.model.runs import (
    Dataset,
    Experiment,
    Git,
    LangfuseLink,
    Run,
    Score,
    Script,
    Trial,
)
from agent_eval_action.scoring.pricing.prices import Prices
from agent_eval_action.scoring.steps.content import parsed

SINCE_EVER = "2020-01-01T00:00:00Z"  # the API demands a start
ITEM_FIELDS = "core,dataset,io,metadata,itemMetadata"
OBSERVATION_FIELDS = "basic,io,metadata,model,usage,prompt"
USUAL_LAG_S = 30
LONGEST_LAG_S = 600
POLL_EVERY_S = 5
# Where a person or a hosted judge uses the name of another source's score, theirs gets this ending.
SOURCE_SUFFIXES = {"ANNOTATION": "_human", "EVAL": "_hosted"}


def read_experiment(reference: str) -> Run:
    """Read an experiment by its id or run name. One that has just ended is given time to arrive."""
    if not (reference := reference.strip()):
        raise UserError("`langfuse:` needs an experiment's id or run name after the colon.")
    with Client() as client:
        for _ in range(USUAL_LAG_S // POLL_EVERY_S):
            run, found = _read(client, reference)
            if _age_s(found) > USUAL_LAG_S or _looks_whole(run):
                break
            time.sleep(POLL_EVERY_S)
    if _age_s(found) < LONGEST_LAG_S and not _looks_whole(run):
        (script,) = run.scripts.values()
        script.warnings.append(
            f"`{found['name']}` was active in the last {LONGEST_LAG_S // 60} minutes and some cases lack "
            "scores or steps. Langfuse may still be receiving them."
        )
    return run


def _age_s(found: ApiRow) -> float:
    return time.time() - traces.end_ns(found) / 1e9


def _looks_whole(run: Run) -> bool:
    """Whether every trial has steps and the same scores. The server never says that all have arrived."""
    (experiment,) = run.experiments.values()
    trials = [trial for case in experiment.cases.values() for trial in case.trials if not trial.crashed]
    names = {frozenset(s.name for s in trial.scores if s.source == "evaluator") for trial in trials}
    return len(names) == 1 and all(names) and not any(trial.steps_missing for trial in trials)


def _find(client: Client, reference: str) -> ApiRow:
    def search(**query: str) -> list[ApiRow]:
        rows = client.rows("experiments", fromStartTime=SINCE_EVER, fields="core,metadata", **query)
        return list(islice(rows, 5))

    def listed(rows: list[ApiRow]) -> str:
        return "; ".join(f"langfuse:{row['id']} (`{row['name']}`, {row['startTime'][:16]})" for row in rows)

    if "," in reference:  # the plain parameters are lists
        found = search(filter=traces.where("string", "name", "=", reference))
    else:
        found = search(id=reference) or search(name=reference)
    if len(found) == 1:
        return found[0]
    # Taking the newest could compare a pull request with another, or with itself.
    if found:
        raise UserError(f"Several Langfuse experiments are named `{reference}`. Choose one: {listed(found)}.")
    near = search(filter=traces.where("string", "name", "contains", reference))
    advice = f"The newest with a similar name: {listed(near)}." if near else "Check the project's keys too."
    raise NotFound(
        f"Langfuse at {client.base_url} has no experiment with the id or name `{reference}`. {advice}"
    )


def _read(client: Client, reference: str) -> tuple[Run, ApiRow]:
    found = _find(client, reference)
    started = datetime.fromisoformat(found["startTime"]).astimezone(UTC)
    since = f"{started - timedelta(days=1):%Y-%m-%dT%H:%M:%SZ}"
    rows = client.rows(
        "experiment-items", experimentId=found["id"], fromStartTime=since, fields=ITEM_FIELDS, limit=100
    )
    items = traces.oldest_first(rows)
    if not items:
        raise UserError(f"The Langfuse experiment `{found['name']}` has no items yet. Try again in a minute.")
    per_trace = Counter(item["traceId"] for item in items)
    observations = traces.observations_by_trace(client, per_trace, OBSERVATION_FIELDS)
    scores = traces.scores_by_trace(client, per_trace)
    by_trace = {key: Trace(observations[key], scores[key], count) for key, count in per_trace.items()}

    is_python, version = sdk_of(items[0])
    script = Script(f"langfuse:{found['id']}", "python" if is_python else "node", version, finished=True)
    script.duration_s = (traces.end_ns(found) - traces.start_ns(found)) / 1e9
    metadata = found.get("metadata") or {}
    experiment = Experiment(
        _name(items[0]) or found["name"],
        script.path,
        run_name=found["name"],
        metadata=metadata,
        dataset=_dataset(client, found.get("datasetId"), items[0].get("experimentItemVersion")),
        langfuse=_link(client, found, [row for rows in observations.values() for row in rows[:1]]),
        cases=cases_of(_trials(items, by_trace, Prices({}, started))),
        run_scores=_run_scores(list(traces.score_rows(client, experimentId=found["id"]))),
    )
    commit, branch = (metadata.get(f"langfuse.{key}") or metadata.get(key) for key in ("git_sha", "branch"))
    run = Run(
        f"langfuse-{found['id']}",
        started,
        origin="langfuse",
        git=Git(str(commit), branch=branch and str(branch)) if commit else None,
        trials=min(case.planned for case in experiment.cases.values()),
        dataset=experiment.dataset,
        scripts={script.path: script},
        experiments={experiment.name: experiment},
    )
    return run, found


def _trials(items: list[ApiRow], by_trace: dict[str, Trace], prices: Prices) -> list[tuple[ApiRow, Trial]]:
    trials = [(item, trial_of(item, by_trace[item["traceId"]], prices)) for item in items]
    scored = [(trial, scores_of(item, by_trace[item["traceId"]], trial)) for item, trial in trials]
    sources = _sources([row for _, pairs in scored for row, _ in pairs])
    for trial, pairs in scored:
        trial.scores = [replace(_score(row, sources), step=step) for row, step in pairs]
    return trials


def _run_scores(rows: list[ApiRow]) -> list[Score]:
    """Runs that the server merged each sent their own. The newest of each name counts."""
    sources = _sources(rows)
    return list({score.name: score for score in (_score(row, sources) for row in reversed(rows))}.values())


def _sources(rows: list[ApiRow]) -> dict[str, set[str]]:
    sources = defaultdict(set)
    for row in rows:
        sources[row["name"]].add(row["source"])
    return sources


def _score(row: ApiRow, sources: dict[str, set[str]]) -> Score:
    score = traces.score_of(row)
    if suffix := SOURCE_SUFFIXES.get(row["source"]):
        score.source = "script"
        score.name += suffix if len(sources[row["name"]]) > 1 else ""
    return score


def _name(item: ApiRow) -> str:
    """The API's own `name` is the SDK's run name. Older servers keep SDK 5's JSON quotes."""
    name = str((item.get("metadata") or {}).get("experiment_name") or "")
    return parsed(name) if name.startswith('"') else name


def _dataset(client: Client, dataset_id: str | None, version: str | None) -> Dataset | None:
    if not dataset_id:
        return None
    name = dataset_id  # all that is left of a deleted dataset
    with suppress(NotFound):
        name = next((row["name"] for row in client.rows("v2/datasets", limit=100) if row["id"] == name), name)
    return Dataset(name, version, dataset_id)


def _link(client: Client, found: ApiRow, observations: list[ApiRow]) -> LangfuseLink | None:
    if not observations:
        return None
    project_url = f"{client.base_url}/project/{observations[0]['projectId']}"
    return LangfuseLink(
        project_url,
        found["id"],
        dataset_run_id=found["id"] if found.get("datasetId") else None,
        experiment_url=f"{project_url}/experiments/results?baseline={found['id']}",
    )
