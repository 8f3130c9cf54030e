import pytest

from agent_eval_action.baselines.comparable import alike, pool
from agent_eval_action.model.runs import Git, Step
from tests.comparison.builders import cases_of, scored


def stored(number):
    run = scored([number], id=str(number), git=Git(f"commit {number}", "tree"))
    cases_of(run)["c0"].trials[0].steps = [Step("1", "model", "plan", model="small", prompt="plan@1")]
    run.experiments["support"].metadata = {"langfuse.git_sha": str(number)}
    return run


def test_up_to_five_runs_are_pooled_newest_first():
    runs = [*map(stored, range(7))]
    pooled = pool(runs)
    assert [trial.scores[0].value for trial in cases_of(pooled)["c0"].trials] == [0, 1, 2, 3, 4]
    assert (pooled.pooled, pooled.complete, runs[0]) == (5, True, stored(0))


def test_one_run_given_twice_counts_once():
    assert pool([stored(0), stored(0)]).pooled == 1


@pytest.mark.parametrize(
    ("part", "field", "value"),
    [
        ("git", "tree", "other"),
        ("git", "tree", None),
        ("run", "graders", "other"),
        ("experiment", "evaluators", "other"),
        ("experiment", "sources", "other"),
        ("experiment", "metadata", {"model": "large"}),
        ("case", "digest", "other"),
        ("case", "metadata", {"expect": {"must_call": ["find"]}}),
        ("step", "model", "large"),
        ("step", "prompt", "plan@2"),
    ],
)
def test_runs_that_differ_are_not_pooled(part, field, value):
    run = stored(1)
    case = cases_of(run)["c0"]
    parts = {"run": run, "git": run.git, "experiment": run.experiments["support"], "case": case}
    setattr(parts.get(part, case.trials[0].steps[0]), field, value)
    assert not alike(stored(0), run)
    assert pool([stored(0), run, stored(2)]).pooled == 2


def test_without_git_the_code_digest_decides():
    assert alike(scored([0], code="same"), scored([1], code="same"))
    assert not alike(scored([0]), scored([1]))
