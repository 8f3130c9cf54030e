"""One comment for each key, edited in place."""

import re
from dataclasses import dataclass
from functools import cached_property

from github import GithubException, UnknownObjectException
from github.IssueComment import IssueComment

from agent_eval_action.github.api import Api
from agent_eval_action.github.payloads import PullRequest

PERMISSION = "pull-requests: write"
ACTIONS_BOT = "github-actions[bot]"


@dataclass(frozen=True, order=True)
class Stamp:
    """The job that wrote a comment. GitHub's run ids grow with time."""

    run_id: int
    attempt: int
    head: str


class StickyComment:
    def __init__(self, api: Api, pull_number: int, key: str) -> None:
        self._api = api
        self._number = pull_number
        self._issue = api.github.get_repo(api.context.repository).get_issue(pull_number)
        self._opening = f"<!-- agent-eval key={key} "

    def write(self, text: str, stamp: Stamp) -> bool:
        """False where a newer result stands, and stays."""
        marker = f"{self._opening}run={stamp.run_id} attempt={stamp.attempt} head={stamp.head} -->"
        # Each try starts by listing, as a POST that was answered with an error may have been stored.
        return self._api.attempt(lambda: self._write(f"{marker}\n{text}", stamp), PERMISSION)

    def _write(self, body: str, stamp: Stamp) -> bool:
        comments = self._own_comments()
        if not comments:
            created = self._issue.create_comment(body)
            # Another job may have posted in the same moment.
            comments = self._own_comments() or [(created, stamp)]
        newer = [(theirs, comment.body) for comment, theirs in comments if self._outranks(theirs, stamp)]
        body = max(newer)[1] if newer else body
        kept, *doubles = sorted((comment for comment, _ in comments), key=lambda comment: comment.id)
        if kept.body != body:
            kept.edit(body)
        for double in doubles:
            try:
                double.delete()
            except UnknownObjectException:
                continue  # the other job was quicker
        return not newer

    def _own_comments(self) -> list[tuple[IssueComment, Stamp]]:
        marker = re.compile(re.escape(self._opening) + r"run=(\d{1,20}) attempt=(\d{1,9}) head=(\w*) -->")
        return [
            (comment, Stamp(int(match[1]), int(match[2]), match[3]))
            for comment in self._issue.get_comments()
            if (match := marker.match(comment.body or "")) and self._is_ours(comment)
        ]

    def _is_ours(self, comment: IssueComment) -> bool:
        """Anyone can paste a marker."""
        return bool(comment.user) and (comment.user.login == ACTIONS_BOT or comment.user.login == self._login)

    def _outranks(self, theirs: Stamp, ours: Stamp) -> bool:
        if theirs.head != ours.head and self._current_head in (theirs.head, ours.head):
            return theirs.head == self._current_head
        return theirs > ours

    @cached_property
    def _current_head(self) -> str:
        return self._api.get(f"/pulls/{self._number}", PullRequest, PERMISSION).head.sha

    @cached_property
    def _login(self) -> str | None:
        """A person's token may read `/user`. An app's may not, but GraphQL names it."""
        github = self._api.github
        for ask in (
            lambda: github.get_user().login,
            lambda: github.requester.graphql_query("{ viewer { login } }", {})[1]["data"]["viewer"]["login"],
        ):
            try:
                return str(ask())
            except GithubException as error:
                if error.status not in (400, 403, 404):
                    raise
        return None
