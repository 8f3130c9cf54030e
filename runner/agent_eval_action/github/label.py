"""The label with which a reviewer accepts an intended change."""

import re

from agent_eval_action.github.context import Context, annotate, variable
from agent_eval_action.github.payloads import PullRequest
from agent_eval_action.github.rest import Api, GitHubError

ACCEPT_LABEL = "agent-eval:accept"


def is_accepted(context: Context) -> bool:
    """Whether the pull request, open or just merged, has the label now. A re-run's event would be stale."""
    try:
        return any(label.name.lower() == ACCEPT_LABEL for pull in _pulls(context) for label in pull.labels)
    except GitHubError as error:
        annotate("notice", f"Could not look for the label {ACCEPT_LABEL}, so it does not count. {error}")
        return False


def _pulls(context: Context) -> list[PullRequest]:
    permission = "pull-requests: read"
    group = context.event.merge_group
    queued = re.search(r"/pr-(\d+)-\w+$", group.head_ref) if group else None
    if number := int(queued[1]) if queued else context.pull_number:
        return [Api(context).get(f"/pulls/{number}", PullRequest, permission)]
    if variable("GITHUB_EVENT_NAME") != "push":
        return []
    commit = variable("GITHUB_SHA")
    pulls = Api(context).get(f"/commits/{commit}/pulls", list[PullRequest], permission)
    return [pull for pull in pulls if not pull.merged_at or pull.merge_commit_sha == commit]
