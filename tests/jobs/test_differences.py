"""What a baseline says that a re-run of it would not reproduce."""

from pathlib import Path

import pytest
from msgspec.structs import replace

from agent_eval_action.baselines.approved import approved_text, parse_approved
from agent_eval_action.baselines.comparable import alike, comparable
from agent_eval_action.model.baseline import Baseline
from agent_eval_action.model.policy import Policy
from agent_eval_action.model.runs import Git, Step
from agent_eval_action.running.dependencies import dependency_files, dependency_files_at, installed_packages
from tests.scripting import commit
from tests.support import make_run, trial, write


def recorded(packages=None, prompts=(), **fields):
    run = make_run({"a": trial({"ok": True})}, dependency_files=dependency_files(), code="same", **fields)
    run.scripts["eval.py"].packages, run.scripts["eval.py"].prompts = packages or {}, list(prompts)
    return run


def prepared(before, after, base_commit=None):
    return comparable(Baseline("found", runs=(before,)), after, Policy(), None, base_commit)


def test_packages_are_named_with_their_versions_and_such_runs_are_not_pooled():
    before = recorded({"openai": "1.2", "gone": "1", "same": "1"})
    after = recorded({"openai": "1.3", "new": "1", "same": "1"})
    assert prepared(before, after).changed_dependencies == ("`openai` 1.2 → 1.3", "`gone` 1 → not installed")
    assert prepared(recorded(), after).changed_dependencies == ()
    assert alike(before, before) and not alike(before, after)


def test_tools_and_the_projects_own_packages_are_not_dependencies():
    for name in ("Open_AI-1.2", "pip-25", "agent_eval_action-0.1", "mine-0.1.dev3"):
        write(f"site/{name}.dist-info/METADATA", "")
    write("site/mine-0.1.dev3.dist-info/direct_url.json", '{"url": "file:///mine", "dir_info": {}}')
    write("node_modules/@ai/sdk/package.json", '{"version": "2.0.0"}')
    write("node_modules/broken/package.json", "{")
    write("packages/own/package.json", '{"version": "0.0.1"}')
    Path("node_modules/own").symlink_to("../packages/own")
    assert installed_packages(["site", "node_modules", "absent"]) == {"@ai/sdk": "2.0.0", "open-ai": "1.2"}


@pytest.mark.parametrize("kind", ["recorded", "older", "approved"])
def test_a_touched_file_is_named_for_every_kind_of_baseline(kind):
    write("requirements.txt", "library==1\n")
    before = recorded(git=Git(commit(), "tree"))
    if kind == "older":
        before = replace(before, dependency_files=None)
    elif kind == "approved":
        before = parse_approved(approved_text(before).encode(), Path("approved.json"), None)
    assert prepared(before, recorded()).changed_dependencies == ()
    write("requirements.txt", "library==2\n")
    assert prepared(before, recorded()).changed_dependencies == ("`requirements.txt`",)


def test_a_pull_request_answers_only_for_the_files_that_it_touched():
    write("requirements.txt", "library==1\n")
    before = recorded(git=Git(commit(), "tree"))
    write("requirements.txt", "library==2\n")
    assert prepared(before, recorded(), base_commit=commit()).changed_dependencies == ()


@pytest.mark.parametrize(
    ("path", "before", "after"),
    [
        ("requirements.txt", "a==1\nagent-eval-action==0.1", "# why\nagent_eval_action==0.2\r\na==1  # ok"),
        (
            "pyproject.toml",
            '[project]\ndependencies = ["a"]',
            '[project]\nversion = "2"\ndependencies = ["a"]',
        ),
        ("web/package.json", '{"dependencies": {"a": "1"}}', '{"dependencies": {"a": "2"}}'),
    ],
)
def test_an_edit_that_changes_none_of_the_agents_packages_is_not_named(path, before, after):
    write(path, before)
    commit()
    earlier = recorded()
    write(path, after)
    assert prepared(earlier, recorded()).changed_dependencies == ()


def test_files_above_the_project_count_and_those_of_its_neighbours_do_not(monkeypatch):
    for path in ("poetry.lock", "bot/requirements.txt", "bot/tools/Pipfile", "other/requirements.txt"):
        write(path, "a")
    head = commit()
    monkeypatch.chdir("bot")
    assert list(dependency_files()) == ["../poetry.lock", "requirements.txt", "tools/Pipfile"]
    assert dependency_files_at(head) == dependency_files()
    assert dependency_files_at("0" * 40) is None


def test_an_approved_file_keeps_prompt_versions():
    text = approved_text(recorded(prompts=["support@3"]))
    before = parse_approved(text.encode(), Path("approved.json"), None)
    assert prepared(before, recorded(prompts=["support@4"])).changed_prompts == (
        "prompt `support` version 3 → 4",
    )


def test_a_model_is_named_only_where_the_base_itself_now_calls_another():
    def calling(model):
        return trial({"ok": True}, steps=[Step("1", "model", "llm", model=model)])

    before, after = make_run({"a": calling("old")}), make_run({"a": calling("new")})
    assert prepared(before, after).changed_prompts == ()
    after.experiments["support"].cases["a"].base_reruns = [calling("new")]
    assert prepared(before, after).changed_prompts == ("model `old` → `new`",)
