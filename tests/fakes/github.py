"""A fake of the GitHub API for one repository, whose commits come from a real git repository."""

import io
import math
import re
import subprocess
import threading
import zipfile
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import count
from urllib.parse import unquote, urlencode

from tests.fakes.server import FakeServer

TOKEN = "ghs_fakeWorkflowToken0123456789"
BOT = "github-actions[bot]"
REPOSITORY = {"id": 1, "full_name": "acme/agent", "default_branch": "main", "private": True}
FORK = {"id": 2, "full_name": "stranger/agent", "default_branch": "main", "private": False}
MAX_COMMENT_CHARACTERS = 65_536
NOT_FOUND = (404, {"message": "Not Found"})
FORBIDDEN = (403, {"message": "Resource not accessible by integration"})


def now():
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def zipped(files, compression=zipfile.ZIP_DEFLATED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", compression) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def as_of_version(request, pull):
    """API version 2026-03-10 drops `merge_commit_sha`, and requests that name no version will move to it."""
    is_old = request.headers.get("X-GitHub-Api-Version") == "2022-11-28"
    return {name: value for name, value in pull.items() if is_old or name != "merge_commit_sha"}


@dataclass
class Fault:
    pattern: str
    reply: tuple
    times: float
    after_storing: bool


class Storage(FakeServer):
    """Where downloads are redirected to. Like the real one, it refuses a forwarded token."""

    def __init__(self):
        super().__init__()
        self.blobs = {}

    def answer(self, request):
        if "Authorization" in request.headers:
            return 401, {"message": "Server failed to authenticate the request."}
        return 200, self.blobs[int(request.path.strip("/"))]


class FakeGitHub(FakeServer):
    def __init__(self, git_folder=None):
        super().__init__()
        self.git_folder = git_folder
        self.storage = Storage()
        self.permissions = {"actions: read", "contents: read", "pull-requests: read", "pull-requests: write"}
        self.login = BOT  # whose token it is
        self.comments = []
        self.pulls = {}
        self.runs = {}
        self.artifacts = []
        self.lists_newest_first = True  # as GitHub does, without promising to
        self.env = {
            "GITHUB_API_URL": self.url,
            "GITHUB_SERVER_URL": "http://github.localhost",
            "GITHUB_REPOSITORY": REPOSITORY["full_name"],
        }
        self._ids = count(101)
        self._faults = []
        self._lock = threading.RLock()
        repository = f"/repos/{REPOSITORY['full_name']}"
        self._routes = [
            ("GET /user", None, self._user),
            ("POST /graphql", None, self._graphql),
            (rf"GET {repository}/issues/(\d+)/comments", "pull-requests: read", self._list_comments),
            (rf"POST {repository}/issues/(\d+)/comments", "pull-requests: write", self._create_comment),
            (rf"PATCH {repository}/issues/comments/(\d+)", "pull-requests: write", self._change_comment),
            (rf"DELETE {repository}/issues/comments/(\d+)", "pull-requests: write", self._change_comment),
            (rf"GET {repository}/pulls", "pull-requests: read", self._list_pulls),
            (rf"GET {repository}/pulls/(\d+)", "pull-requests: read", self._pull),
            (rf"GET {repository}/commits/(\w+)/pulls", "pull-requests: read", self._pulls_of_commit),
            (rf"GET {repository}/commits", "contents: read", self._list_commits),
            (rf"GET {repository}/compare/(.+)\.\.\.(.+)", "contents: read", self._compare),
            (rf"GET {repository}/actions(?:/runs/(\d+))?/artifacts", "actions: read", self._list_artifacts),
            (rf"GET {repository}/actions/artifacts/(\d+)/zip", "actions: read", self._download),
            # The artifact service has a token of its own. Only the stand-in actions call these.
            (r"POST /service/(\d+)/([^/]+)", None, self._service_upload),
            (r"GET /service/(\d+)", None, self._service_list),
        ]

    def __enter__(self):
        self.storage.__enter__()
        return super().__enter__()

    def __exit__(self, *error):
        self.storage.__exit__(*error)
        super().__exit__(*error)

    def fail(self, pattern, status, times=math.inf, headers=None, message="Failed", after_storing=False):
        """Answer requests whose "METHOD path" matches `pattern` with `status`."""
        self._faults.append(
            Fault(pattern, (status, {"message": message}, headers or {}), times, after_storing)
        )

    def calls(self, pattern=""):
        lines = (f"{request.method} {request.path}" for request in self.requests)
        return [line for line in lines if re.search(pattern, line)]

    def bodies(self, number):
        return [comment["body"] for comment in self.comments if comment["number"] == number]

    def add_comment(self, number, body, login):
        identifier = next(self._ids)
        url = f"{self.url}/repos/{REPOSITORY['full_name']}/issues/comments/{identifier}"
        self.comments.append(
            {"id": identifier, "url": url, "number": number, "body": body, "user": {"login": login}}
        )
        return self.comments[-1]

    def add_pull(self, branch, sha, base="main", base_sha="", fork=False):
        number = len(self.pulls) + 1
        self.pulls[number] = {
            "number": number,
            "state": "open",
            "head": {"ref": branch, "sha": sha, "repo": FORK if fork else REPOSITORY},
            "base": {"ref": base, "sha": base_sha, "repo": REPOSITORY},
            "labels": [],
            "merge_commit_sha": None,
            "merged_at": None,
            "updated_at": now(),
        }
        return self.pulls[number]

    def start_run(self, branch, sha, fork=False):
        identifier = next(self._ids)
        self.runs[identifier] = {
            "id": identifier,
            "repository_id": REPOSITORY["id"],
            "head_repository_id": (FORK if fork else REPOSITORY)["id"],
            "head_branch": branch,
            "head_sha": sha,
        }
        return identifier

    def add_artifact(self, run_id, name, content):
        artifact = {
            "id": next(self._ids),
            "name": name,
            "size_in_bytes": len(content),
            "expired": False,
            "created_at": now(),
            "workflow_run": self.runs[run_id],
        }
        self.artifacts.append(artifact)
        self.storage.blobs[artifact["id"]] = content
        return artifact

    def artifacts_of(self, run_id):
        """Content by name."""
        own = (artifact for artifact in self.artifacts if artifact["workflow_run"]["id"] == run_id)
        return {artifact["name"]: self.storage.blobs[artifact["id"]] for artifact in own}

    def answer(self, request):
        line = f"{request.method} {request.path}"
        with self._lock:
            for fault in self._faults:
                if fault.times > 0 and re.search(fault.pattern, line):
                    fault.times -= 1
                    if fault.after_storing:
                        self._route(request, line)
                    return fault.reply
            return self._route(request, line)

    def _route(self, request, line):
        authorized = request.headers.get("Authorization") in (f"token {TOKEN}", f"Bearer {TOKEN}")
        if not authorized and not request.path.startswith("/service/"):
            return 401, {"message": "Bad credentials"}
        for pattern, permission, handler in self._routes:
            if match := re.fullmatch(pattern, line):
                allowed = permission is None or permission in self.permissions
                return handler(request, *match.groups()) if allowed else FORBIDDEN
        return NOT_FOUND

    def _page(self, request, items, within=None):
        size, page = min(int(request.query.get("per_page", 30)), 100), int(request.query.get("page", 1))
        shown = items[(page - 1) * size : page * size]
        following = f"{self.url}{request.path}?{urlencode({**request.query, 'page': page + 1})}"
        headers = {"Link": f'<{following}>; rel="next"'} if page * size < len(items) else {}
        return 200, {"total_count": len(items), within: shown} if within else shown, headers

    def _user(self, request):
        return FORBIDDEN if self.login.endswith("[bot]") else (200, {"login": self.login})

    def _list_comments(self, request, number):
        return self._page(request, [comment for comment in self.comments if comment["number"] == int(number)])

    def _create_comment(self, request, number):
        return self._too_long(request) or (
            201,
            self.add_comment(int(number), request.json()["body"], self.login),
        )

    def _change_comment(self, request, identifier):
        """As on GitHub, a token that may write may change anyone's comment."""
        comment = next((comment for comment in self.comments if comment["id"] == int(identifier)), None)
        if comment is None:
            return NOT_FOUND
        if request.method == "DELETE":
            self.comments.remove(comment)
            return 204, b""
        if refusal := self._too_long(request):
            return refusal
        comment["body"] = request.json()["body"]
        return 200, comment

    def _too_long(self, request):
        too_long = len(request.json()["body"]) > MAX_COMMENT_CHARACTERS
        return (422, {"message": "Body is too long (maximum is 65536 characters)"}) if too_long else None

    def _pull(self, request, number):
        return (
            (200, as_of_version(request, self.pulls[int(number)])) if int(number) in self.pulls else NOT_FOUND
        )

    def _list_pulls(self, request):
        def head(pull):
            return f"{pull['head']['repo']['full_name'].split('/')[0]}:{pull['head']['ref']}"

        pulls = [
            as_of_version(request, pull)
            for pull in self.pulls.values()
            if pull["state"] == request.query.get("state", "open")
            and request.query.get("head") in (None, head(pull))
        ]
        field = "updated_at" if request.query.get("sort") == "updated" else "number"
        return self._page(request, sorted(pulls, key=lambda pull: pull[field], reverse=True))

    def _pulls_with(self, sha):
        return [
            pull for pull in self.pulls.values() if sha in (pull["merge_commit_sha"], pull["head"]["sha"])
        ]

    def _pulls_of_commit(self, request, sha):
        return 200, [as_of_version(request, pull) for pull in self._pulls_with(sha)]

    def _graphql(self, request):
        """Knows the three queries by a word of each. Errors come with HTTP 200, as on GitHub."""
        query, variables = request.json()["query"], request.json()["variables"]
        if "viewer" in query:
            return 200, {"data": {"viewer": {"login": self.login}}}
        if "pull-requests: read" not in self.permissions:
            return 200, {"data": {"repository": None}, "errors": [{"type": "FORBIDDEN", **FORBIDDEN[1]}]}
        if "associatedPullRequests" in query:
            nodes = [self._pull_node(pull) for pull in self._pulls_with(variables["commit"])]
            result = {"associatedPullRequests": {"nodes": nodes}}
        else:
            merged = [pull for pull in self.pulls.values() if pull["merged_at"]]
            merged.sort(key=lambda pull: pull["updated_at"], reverse=True)
            end = int(variables["after"] or 0) + 100
            result = {
                "nodes": [self._pull_node(pull) for pull in merged[end - 100 : end]],
                "pageInfo": {"hasNextPage": end < len(merged), "endCursor": str(end)},
            }
        return 200, {"data": {"repository": {"result": result}}}

    def _pull_node(self, pull):
        merged, head = bool(pull["merged_at"]), pull["head"]
        date = self._git("log", "-1", "--format=%cI", head["sha"], "--")
        return {
            "number": pull["number"],
            "state": "MERGED" if merged else pull["state"].upper(),
            "updatedAt": pull["updated_at"],
            "headRefName": head["ref"],
            "headRefOid": head["sha"],
            "mergeCommit": {"oid": pull["merge_commit_sha"]} if merged else None,
            "commits": {"nodes": [{"commit": {"committedDate": date.strip()}}] if date else []},
            "labels": {"nodes": pull["labels"]},
        }

    def _git(self, *arguments):
        done = subprocess.run(["git", *arguments], cwd=self.git_folder, capture_output=True, encoding="utf-8")
        return None if done.returncode else done.stdout

    def _list_commits(self, request):
        if (log := self._git("log", "--format=%H %T %cI %P", request.query["sha"], "--")) is None:
            return NOT_FOUND
        commits = [
            {
                "sha": sha,
                "commit": {"tree": {"sha": tree}, "committer": {"date": date}},
                "parents": [{"sha": parent} for parent in parents],
            }
            for sha, tree, date, *parents in map(str.split, log.splitlines())
        ]
        return self._page(request, commits)

    def _compare(self, request, base, head):
        sha = self._git("merge-base", unquote(base), unquote(head))
        return (200, {"merge_base_commit": {"sha": sha.strip()}}) if sha else NOT_FOUND

    def _list_artifacts(self, request, run_id):
        artifacts = [
            artifact
            for artifact in self.artifacts
            if request.query.get("name") in (None, artifact["name"])
            and run_id in (None, str(artifact["workflow_run"]["id"]))
        ]
        return self._page(request, artifacts[:: -1 if self.lists_newest_first else 1], within="artifacts")

    def _download(self, request, identifier):
        artifact = next((artifact for artifact in self.artifacts if artifact["id"] == int(identifier)), None)
        if artifact is None or artifact["expired"]:
            return (410, {"message": "Artifact has expired"}) if artifact else NOT_FOUND
        return 302, b"", {"Location": f"{self.storage.url}/{identifier}"}

    def _service_upload(self, request, run_id, name):
        name, run_id = unquote(name), int(run_id)
        if re.search(r'["<>:|*?\r\n\\/]', name):
            return 400, {"message": "The artifact name is not valid"}
        replaced = (request.query.get("overwrite"), run_id)
        self.artifacts = [
            one for one in self.artifacts if (one["name"], one["workflow_run"]["id"]) != replaced
        ]
        if name in self.artifacts_of(run_id):
            return 409, {"message": "An artifact with this name already exists on the workflow run"}
        return 201, self.add_artifact(run_id, name, request.body)

    def _service_list(self, request, run_id):
        own = (artifact for artifact in self.artifacts if artifact["workflow_run"]["id"] == int(run_id))
        return 200, {artifact["name"]: f"{self.storage.url}/{artifact['id']}" for artifact in own}
