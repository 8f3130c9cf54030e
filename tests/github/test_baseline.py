import zipfile
from datetime import UTC, datetime, timedelta

import pytest

from agent_eval_action.baselines.artifact_search import find_baseline
from agent_eval_action.github import artifacts
from agent_eval_action.github.context import Context
from agent_eval_action.github.target import Target
from agent_eval_action.model.runs import Git
from tests.fakes.github import TOKEN, now, zipped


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
