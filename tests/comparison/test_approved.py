import json
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from agent_eval_action.baselines.approved import approved_text, is_approved, read_approved
from agent_eval_action.errors import UserError
from agent_eval_action.model.run_file import write_run
from agent_eval_action.model.runs import Score
from tests.comparison.builders import GATED, cases_of, judged, policy, scored
from tests.support import make_run, summary_of, tool, trial, write

FROZEN = Path(__file__).parent / "data" / "approved-format-1.json"
GUIDE = {"run": "release", "dataset_version": "2026-09-01T00:00:00Z", "evaluator_version": "v1"}


def approve(run):
    return read_approved(write("approved.json", approved_text(run)))


def guide_file(**keys):
    return write("guide.json", json.dumps({**GUIDE, "cases": {"c0": True, "c1": False}, **keys}))


def test_format_1_is_read_and_written_as_it_always_was():
    run = read_approved(FROZEN)
    first, second = cases_of(run)["007"].trials[0], cases_of(run)["退款"]
    assert (first.numbers(), first.cost_usd, first.tokens) == ({"accuracy": 1, "tone": 0.75}, 0.0112, 840)
    assert [one.crashed for one in second.trials] == [False, True]
    run.git.tree = "clean"
    assert approved_text(run) == FROZEN.read_text(encoding="utf-8")


def test_the_file_holds_no_text_and_nothing_that_changes_by_itself():
    def run(order, latency_s):
        cases = {
            key: trial(
                {"ok": True, "label": "SECRET"}, output="SECRET", steps=[tool("SECRET")], latency_s=latency_s
            )
            for key in order
        }
        cases["a"].scores.append(Score("why", 1, comment="SECRET"))
        return make_run(cases, id=order)

    text = approved_text(run("ab", 1.0))
    assert text == approved_text(run("ba", 2.0))
    assert "SECRET" not in text
    assert "input a" not in text


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.dictionaries(st.text(), st.booleans() | st.floats(-1e9, 1e9), min_size=1, max_size=12))
def test_a_run_never_differs_from_its_own_approval(values):
    run = make_run({key: trial({"accuracy": value}) for key, value in values.items()})
    experiment = judged(run, approve(run), GATED + "deterministic=true")
    assert (experiment.status, experiment.metrics["accuracy"].delta) == ("passed", 0)
    assert [row.change for row in experiment.rows] == ["same"] * len(values)


def test_one_approved_trial_cannot_convict_a_case_and_five_can():
    run = scored([0] + [1] * 19)
    cases_of(run)["c0"].candidate_reruns = [trial({"accuracy": 0})] * 6
    experiment = judged(run, approve(scored([1] * 20)), GATED)
    assert (experiment.status, experiment.suspects[0].outcome) == ("passed", "inconclusive")
    assert "deterministic = true" in experiment.warnings[0]
    assert judged(run, approve(scored([[1] * 5] * 20)), GATED).status == "regression"


def test_an_incomplete_run_cannot_be_approved():
    with pytest.raises(UserError, match="complete"):
        approved_text(scored([1], shard=(1, 2)))


def test_other_files_are_not_taken_for_approved_ones():
    write_run(scored([1], metadata={"cases": "x"}), Path("run.jsonl"))
    others = [Path("run.jsonl"), write("package.json", '{"name": "x"}'), Path(), Path("absent")]
    assert not any(map(is_approved, others))
    assert is_approved(FROZEN)
    assert is_approved(guide_file())


def test_the_guides_booleans_belong_to_the_runs_pass_fail_score():
    run = make_run(
        {"c0": trial({"accuracy": False, "tone": 0.4}), "c1": trial({"accuracy": False, "tone": 0.5})}
    )
    run.experiments["support"].metadata = {"evaluator_version": "v2"}
    summary = summary_of(run, read_approved(guide_file(), run), policy(GATED + "deterministic=true"))
    [experiment] = summary.experiments
    assert (experiment.status, experiment.newly_failing, summary.baseline.created_at) == (
        "regression",
        ["c0"],
        None,
    )
    assert "evaluators differ" in experiment.warnings[0]


def test_an_ambiguous_guide_file_says_what_to_add():
    run = make_run({"c0": trial({"accuracy": True, "polite": True})})
    with pytest.raises(UserError, match='Add a key such as "score": "accuracy"'):
        read_approved(guide_file(), run)
    with pytest.raises(UserError, match="Did you mean `polite`"):
        read_approved(guide_file(score="polit"), run)
    assert cases_of(read_approved(guide_file(score="polite"), run))["c0"].trials[0].numbers() == {"polite": 1}
    with pytest.raises(UserError, match="no pass/fail score"):
        read_approved(guide_file(), scored([0.5]))


def test_the_guide_file_goes_to_the_experiment_with_its_cases():
    run = make_run({"other": trial({"ok": True})}, name="first")
    run.experiments |= scored([1]).experiments
    assert list(read_approved(guide_file(), run).experiments) == ["support"]
    run.experiments |= make_run({"c1": trial({"ok": True})}, name="third").experiments
    with pytest.raises(UserError, match="which experiment its cases belong to: support, third"):
        read_approved(guide_file(), run)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"format": "1", "experiments": {}}', "Expected `int`"),
        ('{"format": 2, "experiments": {}}', "Upgrade"),
        ('{"cases": {"a": true, "a": false}}', "`a` appears twice"),
        ('{"cases": {"a": "maybe"}}', "Expected `bool`"),
        ('{"cases": {\n<<<<<<< HEAD\n}}', "line 2"),
        (
            '{"format": 1, "experiments": {"x": {"cases": {"a": {"trials": [{"tokens": 1e999}]}}}}}',
            "not an approved",
        ),
        ('{"cases": ' + "[" * 100_000, "not an approved"),
    ],
    ids=range(7),
)
def test_a_damaged_file_names_its_fault(text, message):
    with pytest.raises(UserError, match=message):
        read_approved(write("approved.json", text))
