from pathlib import Path

import pytest

from agent_eval_action.errors import UserError
from agent_eval_action.kit.history import load_history
from agent_eval_action.kit.one_case import in_tree_order
from agent_eval_action.model.runs import Step
from tests.kit.support import POLICY, agent_run, saved, show, text_of, with_second_experiment
from tests.support import write


def test_case_picks_the_worst_and_shows_it_across_runs_and_trials():
    write("agent-eval.toml", POLICY)
    runs = [saved("new", agent_run(3, failing=1, trials=2)), saved("old", agent_run(3))]
    text = text_of(show("case", runs=runs))
    for expected in (
        "Case case-0",
        "new, trial 2",
        "From old to new",
        "lookup dropped",
        "a judge's reason",
        "Time since the task started (s)",
        "90 input, 10 output tokens",
    ):
        assert expected in text


def test_many_trials_of_one_run_do_not_crowd_the_other_out_of_the_table():
    runs = [saved("new", agent_run(1, trials=12)), saved("old", agent_run(1))]
    assert "trial 8 trial 9 old" in text_of(show("case", runs=runs, case="case-0"))


def test_an_unknown_or_ambiguous_case_says_what_to_set():
    runs = [saved("run", with_second_experiment(agent_run(8)))]
    with pytest.raises(UserError, match="Did you mean `case-7`"):
        show("case", runs=runs, case="case7")
    with pytest.raises(UserError, match="Set `experiment` to one of: support, billing"):
        show("case", runs=runs, case="case-1")


def test_steps_come_in_tree_order_at_any_depth():
    steps = [Step("a", "agent", "a"), Step("b", "tool", "b", "lost"), Step("c", "tool", "c", "a")]
    assert [(depth, step.id) for depth, step in in_tree_order(steps)] == [(0, "a"), (1, "c"), (0, "b")]
    chain = [Step(str(number), "span", "s", str(number - 1)) for number in range(5_000)]
    assert in_tree_order(chain)[-1][0] == 4_999


def test_trends_marks_the_commit_of_a_shift_and_of_a_breach():
    write("agent-eval.toml", POLICY)
    # Folder names run against time, one run is there twice, and a shard is no run.
    for folder, day, failing in (("z", 1, 0), ("y/deep", 2, 0), ("x", 3, 9), ("w", 4, 9), ("copy", 4, 9)):
        saved(Path("history", folder), agent_run(failing=failing, day=day))
    shard = agent_run(day=5)
    shard.shard = (1, 2)
    saved("history/shard", shard)
    points = load_history(["history"]).points
    assert [(point.name, bool(point.breaches)) for point in points] == [
        ("c000001", False),
        ("c000002", False),
        ("c000003", True),
        ("c000004", True),
    ]
    text = text_of(show("trends", runs=["history"]))
    assert "c000003 2027-01-04 accuracy 1.00 0.55 −0.45 worse" in text
    assert "c000004 2027-01-05 accuracy 0.55" not in text
    assert "policy breach" in text
    assert "Over the whole period" in text


def test_an_incomplete_run_is_a_breach_and_no_baseline():
    write("agent-eval.toml", POLICY)
    cut_short = agent_run(failing=9, day=2)
    cut_short.scripts["eval.py"].finished = False
    runs = [saved("a", agent_run(day=1)), saved("b", cut_short), saved("c", agent_run(failing=9, day=3))]
    assert [point.summary.status for point in load_history(runs).points] == ["passed", "error", "regression"]


def test_an_empty_history_names_the_command_that_fills_it():
    with pytest.raises(UserError, match="agent-eval history"):
        load_history(["."])


def test_differences_are_of_the_worst_trial_and_no_text_is_cut():
    new = agent_run(1, trials=3)
    worst = agent_run(1, failing=1).experiments["support"].cases["case-0"].trials[0]
    worst.index, worst.output, worst.steps[1].input = 2, "word " * 3000 + "the end", "step " * 900 + "its end"
    new.experiments["support"].cases["case-0"].trials[2] = worst
    runs = [saved("new", new), saved("old", agent_run(1))]
    text = text_of(show("case", runs=runs, case="case-0"))
    assert all(part in text for part in ("From old to new, trial 3", "lookup dropped", "the end", "its end"))
    assert "From new, trial 1 to new, trial 3" in text_of(show("case", runs=runs[:1], case="case-0"))
