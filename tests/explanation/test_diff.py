from hypothesis import given
from hypothesis import strategies as st

from agent_eval_action.comparison.explanation.diff import diff_steps
from agent_eval_action.model.runs import Step
from tests.support import tool


def ops(before, after):
    return [(edit.op, edit.tool) for edit in diff_steps(before, after)]


def test_dropped_and_added_calls_stand_where_the_trajectories_part():
    before = [tool("a"), Step("m", "model", "plan"), tool("b"), tool("c")]
    after = [tool("a"), tool("x"), tool("c")]
    assert ops(before, after) == [("same", "a"), ("dropped", "b"), ("added", "x"), ("same", "c")]


def test_a_moved_call_is_one_edit():
    assert ops([tool("a"), tool("b"), tool("c")], [tool("b"), tool("c"), tool("a")]) == [
        ("same", "b"),
        ("same", "c"),
        ("reordered", "a"),
    ]


def test_equal_calls_pair_before_namesakes():
    edits = diff_steps([tool("get", {"id": 1}), tool("get", {"id": 2})], [tool("get", {"id": 2})])
    assert [(edit.op, edit.detail) for edit in edits] == [("dropped", '{"id": 1}'), ("same", "")]


def test_only_known_equal_arguments_make_a_repeat():
    once = tool("get", {"id": 1})
    assert ops([once], [once, tool("get", {"id": 1})])[1] == ("repeated", "get")
    assert ops([once], [once, tool("get", {"id": 2})])[1] == ("added", "get")
    assert sorted(ops([tool("get")], [tool("get"), tool("get")])) == [("added", "get"), ("same", "get")]


def test_other_arguments_name_what_differs_and_the_error_that_followed():
    before, after = (
        tool("get", {"id": "A1", "full": True}),
        tool("get", {"full": True, "id": "a1"}, error="404"),
    )
    (edit,) = diff_steps([before], [after])
    assert (edit.op, edit.detail) == ("arguments", 'id: "A1" → "a1"; failed: 404')


def test_digests_suffice():
    (edit,) = diff_steps([tool("get", arguments_digest="1")], [tool("get", arguments_digest="2")])
    assert (edit.op, edit.detail) == ("arguments", "")
    assert ops([tool("get", arguments_digest="1")], [tool("get")]) == [("same", "get")]


def test_only_a_new_failure_is_an_edit():
    assert ops([tool("get")], [tool("get", error="down")]) == [("failed", "get")]
    assert ops([tool("get", error="down")], [tool("get", error="down")]) == [("same", "get")]


calls = st.lists(st.tuples(st.sampled_from("abc"), st.sampled_from([None, 1, 2])), max_size=9)


@given(calls, calls)
def test_the_edits_account_for_every_call_on_both_sides(before, after):
    edits = diff_steps([tool(*call) for call in before], [tool(*call) for call in after])
    assert [edit.tool for edit in edits if edit.op != "dropped"] == [name for name, _ in after]
    kept = sorted(edit.tool for edit in edits if edit.op not in ("added", "repeated"))
    assert kept == sorted(name for name, _ in before)
