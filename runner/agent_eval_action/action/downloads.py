"""A branch's past runs, downloaded for the trends notebook."""

import shutil
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from agent_eval_action.errors import UserError, suggest
from agent_eval_action.github.artifacts import list_artifacts
from agent_eval_action.github.context import annotate
from agent_eval_action.github.keys import artifact_name, chosen_key, key_of
from agent_eval_action.github.lineage import BranchArtifact, walk
from agent_eval_action.github.rest import Api, GitHubError
from agent_eval_action.model.run_file import RUN_FILE
from agent_eval_action.model.summary import SUMMARY_FILE


def download_history(api: Api, branch: str, key: str | None, out: Path) -> Iterator[Path]:
    """Yield an output folder for each run that could be the branch's baseline, newest commit first."""
    artifacts = list_artifacts(api, name=artifact_name(chosen_key(key) if key else _only_key(api)))
    if not artifacts:
        raise UserError(f"No artifact has the key `{key}`. {suggest(key or '', _keys(api))}")
    for _, candidates in walk(api, artifacts, branch, branch):
        for candidate in candidates:
            artifact = candidate.artifact
            folder = out / f"{artifact.created_at:%Y%m%dT%H%M%S}-{artifact.id}"
            if (folder / RUN_FILE).exists() or _download(api, candidate, folder):
                yield folder


def _download(api: Api, candidate: BranchArtifact, folder: Path) -> bool:
    with TemporaryDirectory() as scratch:
        try:
            # Only the summary records that a reviewer accepted the run's change.
            fetched = candidate.fetch(api, Path(scratch), SUMMARY_FILE) is not None
        except GitHubError:
            raise
        except UserError as error:
            annotate("warning", f"Left out artifact {candidate.artifact.id}. {error}")
            return False
        if fetched:
            folder.mkdir(parents=True, exist_ok=True)
            # The run file goes last, as it marks the folder as fetched.
            for file in sorted(Path(scratch).iterdir(), key=lambda file: file.name == RUN_FILE):
                shutil.move(file, folder / file.name)
        return fetched


def _keys(api: Api) -> list[str]:
    return sorted({key for artifact in list_artifacts(api) if (key := key_of(artifact.name))})


def _only_key(api: Api) -> str:
    keys = _keys(api)
    if not keys:
        raise UserError(f"{api.context.repository} has no artifact from this action. Run the workflow first.")
    if len(keys) > 1:
        raise UserError(f"Several jobs store runs here. Choose one with --key: {', '.join(keys[:20])}.")
    return keys[0]
