"""From the action's inputs and event to a request for the pipeline."""

from pathlib import Path

from agent_eval_action.errors import UserError
from agent_eval_action.execution.discovery import discover
from agent_eval_action.execution.node import install_sdk
from agent_eval_action.github.context import Context
from agent_eval_action.github.inputs import Inputs
from agent_eval_action.github.sdk import ensure_python_sdk, job_python
from agent_eval_action.github.target import fetch_base, find_target
from agent_eval_action.pipeline.baseline import is_brief_enough
from agent_eval_action.pipeline.request import Baseline, Request
from agent_eval_action.policy import load_policy
from agent_eval_action.record.file import RUN_FILE


def build_request(inputs: Inputs, context: Context, key: str, folder: Path) -> Request:
    request = Request(
        paths=inputs.lines("experiment_path"),
        out=folder,
        config=Path(inputs.text("config")) if inputs.text("config") else None,
        dataset=inputs.text("dataset_name") or None,
        dataset_version=inputs.text("dataset_version") or None,
        trials=inputs.count("trials"),
        max_concurrency=inputs.count("max_concurrency"),
        python=job_python(inputs.text("python")),
        notebook=inputs.notebook(),
        shard=inputs.shard(),
        resume=(folder / RUN_FILE).exists(),
        metadata=context.metadata(inputs.text("check_run_id")) | inputs.metadata(),
        environment=inputs.langfuse_environment(),
        withheld_secrets=[context.token] if context.token else [],
        case_text=None if inputs.flag("case_text", True) else False,
    )
    if request.shard and inputs.text("merge_shards"):
        raise UserError("Give `shard` to the jobs that run cases, and `merge_shards` to one job after them.")
    if request.shard:
        request.baseline, request.notebook = ["none"], False
    else:
        _add_base(request, inputs, context, key)
    return request


def _add_base(request: Request, inputs: Inputs, context: Context, key: str) -> None:
    target = find_target(context)

    # PyGithub is slow to import, so these two load it when they are called and the script starts sooner.
    def from_artifacts() -> Baseline:
        from agent_eval_action.github.baseline import find_baseline

        return find_baseline(context, key, target, brief=is_brief_enough(load_policy(request.config)))

    def accepted() -> bool:
        from agent_eval_action.github.label import is_accepted

        return is_accepted(context)

    request.accepted = accepted
    if target.is_base:
        request.base_commit = target.commit
        fetch_base(context, target.commit)
    match inputs.text("baseline").lower():
        case "rerun" if target.is_base:
            request.baseline = [f"git:{target.commit}"]
        case "" | "auto" | "rerun":
            request.baseline = from_artifacts
        case "none":
            request.baseline = ["none"]
        case _:
            request.baseline = inputs.lines("baseline")


def install_sdks(request: Request, inputs: Inputs, private: Path) -> None:
    """Provide the SDK for each language that the scripts use."""
    if inputs.flag("should_skip_sdk_installation", False):
        return
    # With no script, the policy's agent runs in Python.
    suffixes = {script.suffix for script in discover(request.paths)} if request.paths else {".py"}
    if ".py" in suffixes and request.python:
        ensure_python_sdk(request.python, inputs.text("python_sdk_version"))
    if suffixes - {".py"}:
        version = inputs.text("js_sdk_version").lower() or "latest"
        request.node_modules = install_sdk(private / "node", version)


def find_shards(folder: str) -> list[str]:
    if not (found := sorted(Path(folder).rglob(RUN_FILE))):
        raise UserError(
            f"`merge_shards` names `{folder}`, which holds no {RUN_FILE}. Check that the shards ran, and "
            "that `actions/download-artifact` puts them there."
        )
    return [str(path) for path in found]
