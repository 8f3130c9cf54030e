import os
import subprocess
import zipfile
from base64 import b64encode
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import msgspec
import pytest
from click.testing import CliRunner

from agent_eval_action.baselines.artifact_search import find_baseline
from agent_eval_action.cli.github import history
from agent_eval_action.git import fetch_commit, find_commit, git
from agent_eval_action.github import artifacts
from agent_eval_action.github.context import Context
from agent_eval_action.github.pull_request import is_accepted
from agent_eval_action.github.target import Target, fetch_base, find_target
from agent_eval_action.kit.history import load_history
from agent_eval_action.model.policy import MetricRule, Policy
from agent_eval_action.model.run_file import lines_of, read_run
from agent_eval_action.model.runs import Git
from tests.fakes.github import TOKEN, now, zipped
from tests.fakes.server import FakeServer
from tests.support import make_run, summary_of, trial, write


@pytest.fixture
def store(project):
    """Upload a job's run, under an id that tests can recognise."""

    def store(job, run_id, key="eval", finished=True, accuracy=1.0, accepted=False, **fields):
        known = {
            "git": Git(job.sha, project.tip(f"{job.sha}^{{tree}}")),
            "created_at": datetime(2027, 1, 1, tzinfo=UTC) + timedelta(minutes=job.run_id),
        }
        run = make_run({"a": trial({"accuracy": accuracy})}, id=run_id, **{**known, **fields})
        run.scripts["eval.py"].finished = finished
        files = {"run.jsonl": msgspec.json.Encoder().encode_lines(lines_of(run))}
        if accepted:
            strict = Policy(metrics={"accuracy": MetricRule(min=1)})
            files["summary.json"] = msgspec.json.encode(summary_of(run, None, strict, accepted=True))
        return project.github.add_artifact(job.run_id, f"agent-eval-{key}", zipped(files))

    return store


@pytest.fixture
def search(project):
    def search(branch="main"):
        return find_baseline(Context.read(TOKEN), "eval", Target(branch, project.tip(branch)))

    return search


def ids(baseline):
    return [run.id for run in baseline.runs]


def test_the_first_pull_request_has_no_baseline_yet_at_one_request(search, github):
    assert search().state == "none"
    assert len(github.calls()) == 1


def test_a_run_on_the_base_commit_is_exact(project, store, search, github):
    store(project.branch_job(), "older")
    base = project.commit({"a": "1"})
    store(project.branch_job(), "base")
    baseline = search()
    assert ids(baseline) == ["base"]
    assert (baseline.exact, baseline.distance, baseline.commit) == (True, 0, base)
    assert len(github.calls()) == 3


@pytest.mark.parametrize("squash", [True, False])
def test_the_last_run_of_the_merged_pull_request_stands_for_its_commit(
    project, store, search, github, squash
):
    pull = project.open_pull({"a": "1"})
    store(project.pull_job(pull), "first push")
    project.push_to(pull, {"a": "2"})
    store(project.pull_job(pull), "last push")
    project.merge(pull, squash)
    baseline = search()
    assert (ids(baseline), baseline.exact) == (["last push"], True)
    assert len(github.calls()) == 4


def test_a_merged_run_is_inexact_if_the_base_moved_before_the_merge(project, store, search):
    pull = project.open_pull({"a": "1"})
    store(project.pull_job(pull), "merged")
    project.commit({"b": "1"})
    project.merge(pull)
    baseline = search()
    assert (ids(baseline), baseline.exact, baseline.distance) == (["merged"], False, 0)


def test_the_nearest_ancestor_shows_its_distance_along_the_branch(project, store, search):
    store(project.branch_job(), "far")
    project.commit({"a": "1"})
    store(project.branch_job(), "near")
    pull = project.open_pull({"b": "1"})
    store(project.branch_job(branch=pull["head"]["ref"]), "inside the merged branch")
    project.push_to(pull, {"b": "2"})
    project.merge(pull, squash=False)
    project.commit({"c": "1"})
    baseline = search()
    assert (ids(baseline), baseline.exact, baseline.distance) == (["near"], False, 2)


def test_an_ancestor_with_the_same_tree_is_exact(project, store, search):
    store(project.branch_job(), "same tree")
    project.commit({})
    assert search().exact


def test_runs_that_are_not_the_branchs_own_never_count(project, store, search, github):
    base = project.commit({"a": "1"})
    store(project.pull_job(project.open_pull({"b": "1"})), "open pull request")
    closed = project.open_pull({"c": "1"})
    store(project.pull_job(closed), "closed without a merge")
    closed.update(state="closed", merge_commit_sha=base)
    planted = project.branch_job()
    planted.run_id = github.start_run("main", base, fork=True)
    store(planted, "a fork's branch named main")
    project.git("branch", "other", "main")
    store(project.branch_job(branch="other"), "another branch at the same commit")
    store(project.branch_job(), "other code checked out", git=Git("f" * 40, "e" * 40))
    store(project.branch_job(), "incomplete", finished=False)
    store(project.branch_job(), "a shard", shard=(1, 2))
    store(project.branch_job(), "another matrix leg", key="eval-other")
    store(project.branch_job(), "expired")["expired"] = True
    github.add_artifact(project.branch_job().run_id, "agent-eval-eval", zipped({"summary.json": "{}"}))
    assert search().state == "none"


def test_a_run_made_without_git_counts_by_its_event(project, store, search):
    for event in ("push", "pull_request_target"):
        metadata = {"langfuse.event": event, "langfuse.git_sha": project.tip()}
        store(project.branch_job(event), event, git=None, metadata=metadata)
    baseline = search()
    assert (ids(baseline), baseline.exact) == (["push"], False)


def test_a_forks_run_does_not_count_even_once_merged(project, store, search):
    pull = project.open_pull({"a": "1"}, fork=True)
    store(project.pull_job(pull), "fork")
    project.merge(pull)
    assert search().state == "none"


def test_the_same_branchs_run_for_another_pull_request_does_not_count(project, store, search):
    pull = project.open_pull({"a": "1"})
    store(project.pull_job(pull), "ours", metadata={"langfuse.pr_url": "http://host/acme/agent/pull/1"})
    store(project.pull_job(pull), "theirs", metadata={"langfuse.pr_url": "http://host/acme/agent/pull/11"})
    project.merge(pull)
    assert ids(search()) == ["ours"]


def test_a_merge_queues_run_counts_once_its_commit_is_on_the_branch(project, store, search):
    queue = "gh-readonly-queue/main/pr-1-abc"
    project.git("branch", queue)
    project.commit({"a": "1"}, queue)
    store(project.branch_job("merge_group", queue), "queued")
    assert search().state == "none"
    project.git("branch", "--force", "main", queue)
    assert ids(search()) == ["queued"]


def test_up_to_five_runs_of_one_tree_are_offered_for_pooling(project, store, search, github):
    for number in range(7):
        store(project.branch_job("schedule"), str(number))
    assert ids(search()) == ["6", "5", "4", "3", "2"]
    assert len(github.calls("/zip")) == 5


def test_an_exact_run_beats_a_newer_one_with_edited_files(project, store, search):
    store(project.branch_job(), "exact")
    store(project.branch_job(), "edited", git=Git(project.tip(), None))
    assert ids(search()) == ["exact"]


def test_long_histories_and_listings_are_paged(project, store, search, github):
    pull = project.open_pull({"a": "1"})
    store(project.pull_job(pull), "far back")
    base = project.merge(pull)
    commit = f"commit refs/heads/main\ncommitter t <t> {int(datetime.now().timestamp())} +0000\ndata 0\n"
    project.git("fast-import", stdin=f"{commit}from {base}\n{commit * 229}".encode())
    for number in range(120):
        merged = {"state": "closed", "merged_at": now(), "merge_commit_sha": f"merge{number}"}
        github.add_pull("other", str(number)).update(merged, updated_at="2099-01-01T00:00:00Z")
        github.add_artifact(github.start_run("other", str(number)), "agent-eval-eval", b"")
    baseline = search()
    assert (ids(baseline), baseline.distance) == (["far back"], 230)
    assert len(github.calls()) == 8


def add_open_pull_runs(github, count, first_minute):
    """One a minute, the first of them that many minutes from now."""
    for number in range(count):
        artifact = github.add_artifact(github.start_run("other", f"head{number}"), "agent-eval-eval", b"")
        artifact["created_at"] = (datetime.now(UTC) + timedelta(minutes=first_minute + number)).isoformat()


@pytest.mark.parametrize(("newer", "newest_first", "pages"), [(30, True, 1), (250, True, 3), (30, False, 4)])
def test_the_listing_is_read_only_as_far_as_the_baseline(
    project, store, search, github, newer, newest_first, pages
):
    github.lists_newest_first = newest_first
    add_open_pull_runs(github, 350, first_minute=-1000)
    pull = project.open_pull({"a": "1"})
    store(project.pull_job(pull), "merged")
    project.merge(pull)
    project.commit({"b": "1"})  # has no run, which the dates show without reading every page
    add_open_pull_runs(github, newer, first_minute=1)
    baseline = search()
    assert (ids(baseline), baseline.distance) == (["merged"], 1)
    assert len(github.calls("/artifacts$")) == pages


def test_a_complete_run_is_found_on_a_later_page_than_a_cancelled_one(project, store, search, github):
    store(project.branch_job(), "complete")
    add_open_pull_runs(github, 150, first_minute=1)
    store(project.branch_job(), "cancelled", finished=False)["created_at"] = "2099-01-01T00:00:00Z"
    assert ids(search()) == ["complete"]
    assert len(github.calls("/zip")) == 2


def test_every_request_names_the_api_version(project, store, search, github):
    store(project.branch_job(), "base")
    search()
    assert {request.headers.get("X-GitHub-Api-Version") for request in github.requests} == {"2026-03-10"}


def test_merged_pull_requests_that_cannot_be_read_name_the_permission(project, store, search, github):
    store(project.pull_job(project.open_pull({"a": "1"})), "open")
    github.permissions.remove("pull-requests: read")
    assert search().state == "unavailable" and "Add `pull-requests: read`" in search().source


@pytest.mark.parametrize("route", ["/artifacts$", "/commits", "/zip"])
def test_an_api_failure_is_not_the_same_as_no_baseline(project, store, search, github, waits, route):
    store(project.branch_job(), "base")
    github.fail(route, 500)
    info = search()
    assert (info.state, info.source) == ("unavailable", "GitHub answered HTTP 500.")
    assert waits == [0.5, 1, 2]


def test_a_missing_permission_is_named(search, github):
    github.permissions.remove("actions: read")
    info = search()
    assert info.state == "unavailable"
    assert "Add `actions: read`" in info.source


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"not a zip", "not a readable zip"),
        (zipped({"run.jsonl": "{}\n"}), "not a run file"),
        (zipped({"run.jsonl": "{}\n"}, zipfile.ZIP_BZIP2), "not a readable zip"),
        (zipped({"run.jsonl": " " * (2**20 + 1)}), "run.jsonl is over the limit of 1 MiB"),
        (b" " * (2**20 + 1), "download is over the limit of 1 MiB"),
    ],
    ids=["no zip", "no run", "bzip2", "large file", "large download"],
)
def test_an_unreadable_artifact_is_reported_or_passed_over(
    project, store, search, monkeypatch, content, cause
):
    monkeypatch.setitem(artifacts.MAX_BYTES, "run.jsonl", 2**20)
    monkeypatch.setattr(artifacts, "MAX_DOWNLOAD_BYTES", 2**20)
    good = project.branch_job()
    project.github.add_artifact(project.branch_job().run_id, "agent-eval-eval", content)
    info = search()
    assert info.state == "unavailable"
    assert cause in info.source
    store(good, "good")
    assert ids(search()) == ["good"]


def test_the_true_base_is_the_merges_first_parent_even_in_a_shallow_checkout(project, enter):
    pull = project.open_pull({"a": "1"})
    moved = project.commit({"b": "1"})
    assert pull["base"]["sha"] != moved
    assert find_target(enter(project.pull_job(pull))) == Target("main", moved)


def test_a_checkout_of_the_pull_requests_head_is_compared_with_where_it_began(project, enter):
    began = project.tip()
    pull = project.open_pull({"a": "1"})
    pull["base"]["sha"] = project.commit({"b": "1"})
    job = project.pull_job(pull)
    job.sha = pull["head"]["sha"]
    assert find_target(enter(job)) == Target("main", began)


def test_the_base_of_other_events(project, enter):
    first = project.tip()
    second = project.commit({"a": "1"})
    third = project.commit({"a": "2"})
    project.git("branch", "topic", second)
    earlier = project.commit({"b": "1"}, "topic")
    project.commit({"b": "2"}, "topic")
    group = {"base_sha": second, "base_ref": "refs/heads/main"}
    for job, target in [
        (project.branch_job(before=first), Target("main", first)),
        (project.branch_job(before="f" * 40, forced=True), Target("main", second)),
        (project.branch_job(branch="topic", before=earlier), Target("main", second)),
        (project.branch_job("merge_group", "topic", merge_group=group), Target("main", second)),
        (project.branch_job("schedule"), Target("main", third, is_base=False)),
    ]:
        assert find_target(enter(job)) == target


class PrivateGit(FakeServer):
    """Serves a repository over HTTP to the token's holder alone."""

    def __init__(self, folder):
        super().__init__()
        self.folder = folder

    def answer(self, request):
        credentials = b64encode(f"x-access-token:{TOKEN}".encode()).decode()
        if request.headers.get("Authorization") != f"basic {credentials}":
            return 404, b""
        first = request.method == "GET"
        command = ["git", "upload-pack", "--stateless-rpc", *["--advertise-refs"] * first, self.folder]
        env = {**os.environ, "GIT_PROTOCOL": request.headers["Git-Protocol"]}
        pack = subprocess.run(command, input=request.body, env=env, capture_output=True).stdout
        kind = "advertisement" if first else "result"
        return 200, pack, {"Content-Type": f"application/x-git-upload-pack-{kind}"}


def test_a_private_base_is_fetched_without_leaving_the_token_behind(project, enter):
    base = project.tip()
    context = enter(project.pull_job(project.open_pull({"a": "1"})))
    environment = dict(os.environ)
    with PrivateGit(project.origin) as server:
        git("remote", "set-url", "origin", f"{server.url}/acme/agent")
        assert fetch_commit(base) is None
        fetch_base(replace(context, server_url=server.url), base)
    assert find_commit(base) == base
    assert dict(os.environ) == environment
    assert "extraheader" not in git("config", "--list", "--local")


def test_the_accept_label_is_read_live_and_holds_through_the_queue_and_the_merge(project, enter, github):
    pull = project.open_pull({"a": "1"})
    context = enter(project.pull_job(pull))
    assert not is_accepted(context)
    pull["labels"] = [{"name": "agent-eval:accept"}]
    assert is_accepted(context)
    group = {"base_sha": "", "base_ref": "main", "head_ref": "refs/heads/gh-readonly-queue/main/pr-1-abc123"}
    assert is_accepted(enter(project.branch_job("merge_group", merge_group=group)))
    project.merge(pull)
    assert is_accepted(enter(project.branch_job()))
    project.commit({"b": "1"})
    assert not is_accepted(enter(project.branch_job()))


def test_a_label_that_cannot_be_read_does_not_count(project, enter, github, capsys):
    pull = project.open_pull({"a": "1"})
    pull["labels"] = [{"name": "agent-eval:accept"}]
    github.permissions.clear()
    assert not is_accepted(enter(project.pull_job(pull)))
    assert "pull-requests: read" in capsys.readouterr().out


def test_history_fetches_the_branchs_runs_once(project, store, github, tmp_path):
    store(project.branch_job(), "on main")
    merged = project.open_pull({"a": "1"})
    store(project.pull_job(merged), "merged")
    project.merge(merged)
    store(project.pull_job(project.open_pull({"b": "1"})), "open")
    for _ in range(2):
        result = CliRunner().invoke(history, ["--branch", "main", "--out", "past"])
        assert result.output == "Runs of main in past: 2\n"
    assert [read_run(folder).id for folder in sorted((tmp_path / "past").iterdir())] == ["on main", "merged"]
    assert len(github.calls("/zip")) == 2


@pytest.mark.parametrize("accepted", [True, False])
def test_an_accepted_change_is_no_breach_in_the_downloaded_history(project, store, tmp_path, accepted):
    for number, accuracy in enumerate([1.0, 0.0, 0.0]):
        project.commit({"a": str(number)})
        store(project.branch_job(), str(number), accuracy=accuracy, accepted=accepted and number == 1)
    CliRunner().invoke(history, ["--branch", "main", "--out", "past"], catch_exceptions=False)
    policy = write(tmp_path / "policy.toml", '[metrics.accuracy]\nbetter = "higher"\ndeterministic = true')
    points = load_history(["past"], config=policy).points
    assert [bool(point.breaches) for point in points] == [False, not accepted, not accepted]


def test_a_late_run_of_an_old_commit_clears_no_breach_where_there_is_no_checkout(
    project, store, tmp_path, monkeypatch
):
    old = project.branch_job()
    merged = project.open_pull({"a": "1"})
    store(project.pull_job(merged), "broke it", accuracy=0.0)
    project.merge(merged)
    store(old, "old commit", created_at=datetime(2027, 6, 1, tzinfo=UTC))
    CliRunner().invoke(history, ["--branch", "main", "--out", str(tmp_path / "past")], catch_exceptions=False)
    monkeypatch.setenv("GIT_DIR", str(tmp_path / "nowhere"))
    policy = write(tmp_path / "policy.toml", '[metrics.accuracy]\nbetter = "higher"\ndeterministic = true')
    past = load_history(tmp_path / "past", config=policy)
    assert [bool(point.breaches) for point in past.points] == [False, True]
    assert past.by_commit


def test_history_never_mixes_two_jobs(project, store):
    for key in ("eval-small", "eval-large"):
        store(project.branch_job(), key, key=key)
    arguments = ["--branch", "main", "--out", "past"]
    assert "--key: eval-large, eval-small" in str(CliRunner().invoke(history, arguments).exception)
    assert "Did you mean `eval-small`?" in str(
        CliRunner().invoke(history, [*arguments, "--key=evalsmall"]).exception
    )
    assert CliRunner().invoke(history, [*arguments, "--key=eval-small"]).output.endswith(": 1\n")
