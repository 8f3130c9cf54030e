"""Loads the script and calls its `experiment(context)`."""

import asyncio
import importlib.util
import inspect
import sys
from datetime import datetime
from pathlib import Path
from types import ModuleType
from typing import Any

from langfuse import Langfuse, RunnerContext, get_client

from . import hooks
from .channel import Channel
from .clients import SDK, is_offline
from .relocate import relocate
from .session import Session
from .values import SetupError, failure_record

NO_DATA = (
    "The script has no cases to run. Give --dataset (in the action, `dataset_name`), set `dataset` in "
    "agent-eval.toml, or pass `data=` to `run_experiment`."
)


class FileItem(dict[str, Any]):
    """A row of a dataset file. Scripts read local items by key and Langfuse's by attribute; both work."""

    def __getattr__(self, name: str) -> Any:
        if name in ("id", "input", "expected_output", "metadata"):
            return self.get(name)
        raise AttributeError(name)


def main(channel: Channel) -> None:
    session = Session(channel, channel.receive())
    channel.last_flush = session.clients.flush
    hooks.install(session)
    failure = None
    try:
        _call(session)
    except hooks.PlanDone:
        pass
    except BaseException as error:
        if str(error).startswith("`data` must be provided"):
            error = SetupError(NO_DATA)
        if not session.note_regression(error):
            failure = session.masks.failure(failure_record(error, "script"))
    session.clients.flush()
    for report in session.clients.undelivered():
        channel.warn(report)
    channel.send_environment(sdk=SDK)
    channel.send("script_finished", failure=failure, regression=session.regression)


def _call(session: Session) -> None:
    job = session.job
    path = Path(job["script"])
    if job["relocate"]:
        relocate(*map(Path, job["relocate"]))
    experiment = _entry_point(_load(path), path)
    session.channel.send_environment(sdk=SDK)
    client = get_client()  # only now: the script's own client, with its masks, must be the first
    version = job["dataset_version"] and datetime.fromisoformat(job["dataset_version"])
    data: Any = None
    if job["items"] is not None:
        data = [FileItem(item) for item in job.pop("items")]
    elif job["dataset_name"]:
        data = _fetch_items(session, client, job["dataset_name"], version)
    context = RunnerContext(
        client=client, data=data, dataset_version=version, metadata=job["metadata"] or None
    )
    result = experiment(context=context)
    if inspect.iscoroutine(result):
        asyncio.run(result)


def _load(path: Path) -> ModuleType:
    sys.argv = [str(path)]
    sys.path.insert(0, str(path.parent))
    sys.path.append(str(Path.cwd()))
    taken = path.stem in sys.modules or path.stem in sys.stdlib_module_names
    spec = importlib.util.spec_from_file_location(f"{path.stem}_script" if taken else path.stem, path)
    assert spec and spec.loader
    # Dataclasses and pydantic look their module up while it loads.
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _entry_point(module: ModuleType, path: Path) -> Any:
    experiment = getattr(module, "experiment", None)
    if not callable(experiment):
        raise SetupError(
            f"{path.name} has no `experiment` function. Add `def experiment(context):` that calls "
            "`context.run_experiment(...)`. If it is a helper, start its name with `_`."
        )
    try:
        inspect.signature(experiment).bind(context=None)
    except TypeError:
        raise SetupError(
            f"`experiment` in {path.name} must take a parameter named `context`; any others need defaults."
        ) from None
    return experiment


def _fetch_items(session: Session, client: Langfuse, name: str, version: datetime | None) -> Any:
    if not is_offline(client):
        session.clients.project_url(client)
    try:
        return client.get_dataset(name, version=version).items
    except SetupError:
        raise
    except Exception as error:
        if getattr(error, "status_code", None) == 404:
            raise SetupError(
                f"Langfuse has no dataset named `{name}`. Check the name and the project."
            ) from None
        cause = getattr(error, "status_code", None) or type(error).__name__
        raise SetupError(
            f"Could not fetch the dataset `{name}` from {client._base_url} ({cause}). Try again later."
        ) from None
