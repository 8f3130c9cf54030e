"""The `workflow_run` mode: comment for a run whose own token could not.

We hold a token that can write, and the artifacts come from a stranger's code. So the pull request is
found from GitHub's records alone, and the comment is rebuilt from the typed fields of `summary.json`.
"""

from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

from agent_eval_action.action.publishing import comment_text, has_cases, post
from agent_eval_action.errors import UserError
from agent_eval_action.github.artifacts import extract, list_artifacts
from agent_eval_action.github.context import Context, add_to_summary, annotate
from agent_eval_action.github.keys import key_of
from agent_eval_action.github.payloads import Artifact, PullRequest, WorkflowRun
from agent_eval_action.github.rest import Api
from agent_eval_action.github.sticky import Stamp
from agent_eval_action.model.summary import SUMMARY_FILE, Summary, read_summary
from agent_eval_action.reports.comment import Links

MAX_COMMENTS = 20
CAUTION = "<sub>These results were reported by the pull request's own code.</sub>"


def relay(context: Context) -> None:
    run = context.event.workflow_run
    if run is None:
        raise UserError("`publish_workflow_run` needs a workflow that starts `on: workflow_run`.")
    api = Api(context)
    pulls = _open_pulls(api, run) if run.event == "pull_request" else []
    if not pulls:
        print("No comment: that run is not for the newest commit of an open pull request.")
        return
    artifacts = list_artifacts(api, f"/actions/runs/{run.id}/artifacts")
    newest = {key: artifact for artifact in reversed(artifacts) if (key := key_of(artifact.name))}
    if not 0 < len(newest) <= MAX_COMMENTS:
        annotate("warning", f"That run has {len(newest)} results; 1 to {MAX_COMMENTS} are commented on.")
    for key in sorted(newest)[:MAX_COMMENTS]:
        try:
            summary = _fetch_summary(api, newest[key])
        except UserError as error:
            annotate("warning", f"No comment for {newest[key].name}. {error}")
            continue
        text = f"{comment_text(summary, Links(job=context.run_url(run.id)), key)}\n{CAUTION}"
        add_to_summary(text)
        stamp = Stamp(run.id, run.run_attempt, run.head_sha, has_cases(summary))
        for number in pulls:
            post(context, number, key, text, stamp)


def _open_pulls(api: Api, run: WorkflowRun) -> list[int]:
    """The event lists no pull request for a fork."""
    if run.head_repository is None:
        return []
    head = f"{run.head_repository.full_name.partition('/')[0]}:{run.head_branch}"
    pages = api.pages("/pulls", PullRequest, "pull-requests: write", state="open", head=head)
    return [
        pull.number
        for pull in chain.from_iterable(pages)
        if pull.number and pull.head.repo
        if (pull.head.repo.id, pull.head.ref, pull.head.sha)
        == (run.head_repository.id, run.head_branch, run.head_sha)
    ]


def _fetch_summary(api: Api, artifact: Artifact) -> Summary:
    with TemporaryDirectory() as folder:
        if not extract(api, artifact, [SUMMARY_FILE], Path(folder)):
            raise UserError(f"It holds no {SUMMARY_FILE}.")
        summary = read_summary(Path(folder, SUMMARY_FILE))
    # Nothing that a reviewer might click or paste into a shell.
    summary.command = ""
    for experiment in summary.experiments:
        experiment.langfuse_url = None
        for row in experiment.rows:
            row.trace_url = None
    return summary
