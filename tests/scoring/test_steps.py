import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from agent_eval_action.model.events import Span
from agent_eval_action.model.runs import digest
from agent_eval_action.scoring.steps import reading
from agent_eval_action.scoring.steps.content import CUT, MAX_RESULT_CHARACTERS
from tests.scoring.builders import generation, observation, traced

ONE_CALL_USD = 0.00021  # 1,000 tokens in and 100 out of gpt-4o-mini


def kinds(trial):
    return [step.kind for step in trial.steps]


def test_a_generation_keeps_its_place_time_prompt_and_error():
    extra = {"prompt.name": "support", "prompt.version": "3", "level": "ERROR", "status_message": "refused"}
    child = generation("plan", parent="agent", during=(0.5, 2), input="hi", output="no", **extra)
    agent, plan = traced(child, observation("agent", "agent", parent="never recorded", during=(0, 3))).steps
    assert (agent.parent, plan.parent, plan.start_s, plan.duration_s) == (None, "agent", 0.5, 1.5)
    assert (plan.input, plan.output, plan.prompt, plan.error) == ("hi", "no", "support@3", "refused")


def test_on_a_coarse_clock_steps_keep_their_order():
    spans = [
        observation("a", "tool", "inner"),
        observation("http", parent="b"),
        observation("b", "tool", "inner"),
    ]
    spans += [observation("inner", parent="outer"), observation("outer")]
    assert [step.name for step in traced(*spans).steps] == ["outer", "inner", "a", "b", "http"]


def test_other_instrumentation_is_no_call():
    http = Span("1", "POST", 0, 1, attributes={"http.method": "POST", "model": "shop.Order"})
    trial = traced(http)
    assert (kinds(trial), trial.tokens, trial.cost_usd) == (["span"], None, None)


def test_an_evaluators_model_call_is_not_the_agents():
    judge = [
        replace(span, judge=True) for span in (generation("judge", parent="grade"), observation("grade"))
    ]
    trial = traced(generation("plan", (2000, 200)), *judge)
    assert [(step.name, step.parent) for step in trial.judge_steps] == [("judge", None)]
    assert (trial.cost_usd, trial.judge_cost_usd) == pytest.approx((2 * ONE_CALL_USD, ONE_CALL_USD))


@pytest.mark.parametrize("kind", ["agent", "span", "generation"])
@pytest.mark.parametrize("repeated", [{}, {"usage": {"input": 2000, "output": 200}, "model": "gpt-4o-mini"}])
def test_a_parent_that_wraps_or_repeats_its_children_counts_for_nothing(kind, repeated):
    calls = [generation(name, parent="node") for name in "ab"]
    trial = traced(*calls, observation("node", parent="agent"), observation("agent", kind, **repeated))
    assert (kinds(trial).count("model"), trial.tokens) == (2, 2200)
    assert trial.cost_usd == pytest.approx(2 * ONE_CALL_USD)


def test_a_cost_that_only_the_parent_has_wins_once():
    calls = [generation(name, parent="all") for name in "ab"]
    assert traced(*calls, generation("all", (2000, 200), cost={"total": 0.5})).cost_usd == 0.5


def test_a_total_on_the_agent_covers_calls_without_usage():
    agent = observation("agent", "agent", model="gpt-4o-mini", usage={"input": 1000, "output": 100})
    trial = traced(generation("a", None, parent="agent"), agent)
    assert (trial.tokens, trial.cost_usd) == (1100, pytest.approx(ONE_CALL_USD))


@pytest.mark.parametrize(("outer", "inner"), [((1000, 100),) * 2, (None, (1000, 100)), ((1000, 100), None)])
def test_one_call_seen_twice_keeps_the_users_name(outer, inner):
    trial = traced(generation("OpenAI-generation", inner, parent="plan"), generation("plan", outer))
    assert [(step.kind, step.name) for step in trial.steps] == [
        ("model", "plan"),
        ("span", "OpenAI-generation"),
    ]
    assert trial.tokens == 1100


def test_calls_made_during_another_call_still_count():
    by_tool = [
        generation("sub", parent="search"),
        observation("search", "tool", "plan"),
        generation("plan", (7, 7)),
    ]
    assert traced(*by_tool).tokens == 1114
    assert traced(generation("guard", (50, 5), parent="plan"), generation("plan")).tokens == 1155


def test_a_sub_agent_with_the_same_usage_as_its_caller_still_counts():
    spans = [generation("sub", parent="search"), observation("search", "tool", "plan"), generation("plan")]
    assert traced(*spans).tokens == 2200


def test_side_by_side_calls_are_one_only_if_two_instrumentations_saw_them():
    outer, inner = generation("a", during=(0, 3)), generation("b", during=(1, 2))
    assert traced(outer, inner).tokens == 2200
    assert traced(outer, replace(inner, scope="openinference")).tokens == 1100
    assert traced(outer, replace(generation("b", during=(3, 4)), scope="openinference")).tokens == 2200


def test_a_tool_wrapped_twice_is_one_call_and_recursion_is_two():
    def nested(inner):
        inside = observation("find", "tool", "outer", input=inner, level="ERROR")
        return traced(inside, observation("find", "tool", id="outer", input={"id": 1}))

    once = nested({"args": [1], "kwargs": {"default": True}})
    assert (kinds(once), once.steps[0].input, once.steps[0].error) == (["tool", "span"], '{"id":1}', "error")
    assert kinds(nested({"id": 2})) == ["tool", "tool"]


@pytest.mark.parametrize(
    "recorded",
    ['{"b": [2], "a": "é"}', "{'a': 'é', 'b': [2]}", '{"args": [], "kwargs": {"a": "\\u00e9", "b": [2]}}'],
)
def test_arguments_are_alike_however_they_were_recorded(recorded):
    (step,) = traced(observation("find", "tool", input=recorded)).steps
    assert step.arguments_digest == digest({"a": "é", "b": [2]})


def test_a_langchain_tool_message_gives_its_content_and_its_error():
    message = {"content": "no such order", "type": "tool", "tool_call_id": "1", "status": "error"}
    (step,) = traced(observation("find", "tool", output=message)).steps
    assert (step.output, step.error) == ("no such order", "no such order")


def test_masked_or_absent_arguments_are_unknown():
    masked = replace(observation("a", "tool", input="***"), input_masked=True)
    assert [step.arguments_digest for step in traced(masked, observation("b", "tool")).steps] == [None, None]


def test_long_text_is_cut_after_its_digest_is_taken():
    calls = [observation(middle, "tool", input="x" * 10**5 + middle + "x" * 10**5) for middle in "ab"]
    first, second = traced(*calls).steps
    assert first.input == second.input
    assert CUT in first.input
    assert len(first.input) <= MAX_RESULT_CHARACTERS
    assert first.arguments_digest != second.arguments_digest


OUTPUT = {
    "answer": "shipped",
    "tools": ["greet", {"name": "find", "arguments": '{"id": 1}', "error": "timeout"}],
    "usage": {"input_tokens": 1000, "output_tokens": 100, "model": "gpt-4o-mini"},
}


def test_an_output_reports_the_steps_where_spans_show_no_call():
    trial = traced(observation("http"), output=OUTPUT)
    _, greet, find, _ = trial.steps
    assert (greet.arguments_digest, find.arguments_digest, find.error) == (None, digest({"id": 1}), "timeout")
    assert (trial.tokens, trial.cost_usd) == (1100, pytest.approx(ONE_CALL_USD))
    assert kinds(traced(generation("plan"), output=OUTPUT)) == ["model"]


@pytest.mark.parametrize("output", [{"tools": "hammer", "usage": {"litres": 3}}, {"tools": [1, {}]}, [], "x"])
def test_an_output_of_another_form_reports_nothing(output):
    assert traced(output=output).steps == []


def test_a_vercel_call_is_counted_on_its_inner_span():
    usage = {"ai.model.id": "gpt-4o-mini", "ai.usage.promptTokens": 1000, "ai.usage.completionTokens": 100}
    outer = Span("1", "ai.generateText", 0, 9, None, "ai", {"ai.operationId": "ai.generateText", **usage})
    inner = Span("2", "generate", 1, 2, "1", "ai", {"ai.operationId": "ai.generateText.doGenerate", **usage})
    trial = traced(inner, outer)
    assert (kinds(trial), trial.tokens) == (["chain", "model"], 1100)


def test_the_spans_that_a_langfuse_server_mapped(reference):
    (export,) = json.loads((reference / "langfuse/recorded/sdk/sdk54-mapping-cases.json").read_bytes())
    steps = {}
    for scope in export["request"]["body"]["_decoded_protobuf"]["resourceSpans"][0]["scopeSpans"]:
        for span in scope["spans"]:
            attributes = {one["key"]: next(iter(one["value"].values())) for one in span["attributes"]}
            (steps[span["name"]],) = traced(Span("1", span["name"], 0, 1, attributes=attributes)).steps
    for name in ("semconv-chat-cached", "vercel-doGenerate", "pydantic-chat", "openai-shape"):
        assert (steps[name].kind, steps[name].usage) == (
            "model",
            {"input": 600, "cache_read": 400, "output": 100},
        )
        assert steps[name].cost_usd == pytest.approx(0.00018)
    assert steps["openinference-llm"].usage == {
        "input": 600,
        "cache_read": 400,
        "output": 70,
        "reasoning": 30,
    }
    for name in ("semconv-tool", "openinference-tool", "vercel-toolCall", "pydantic-tool"):
        assert (steps[name].kind, steps[name].name, steps[name].input) == ("tool", "search", '{"q":1}')
    costs = {"semconv-cost": 0.5, "cost-in-out": 0.3, "cost-custom-no-total": 0.3, "unknown-model": None}
    costs |= {"openai-shape-no-total": ONE_CALL_USD, "no-usage-tokenised": None}
    assert {name: steps[name].cost_usd for name in costs} == pytest.approx(costs)


KEYS = [
    *reading.KIND,
    *reading.MODEL,
    *reading.INPUT,
    *reading.COST,
    *sorted(reading.USAGE_KEYS),
]
KEYS += ["langfuse.observation.usage_details", "langfuse.observation.cost_details"]
ODD = ["tool", "chat", "{", "{1: {2}}", '{"input": 1e999}', '{"total": 1' + "0" * 400 + "}", "[" * 5000]
SPANS = st.builds(
    Span,
    id=st.sampled_from("abc"),
    name=st.just("x"),
    start_ns=st.integers(0, 3),
    end_ns=st.integers(0, 3),
    parent=st.sampled_from("abcd"),
    scope=st.sampled_from("xy"),
    attributes=st.dictionaries(st.sampled_from(KEYS), st.sampled_from(ODD) | st.integers() | st.floats()),
)


@given(st.lists(SPANS, max_size=3, unique_by=lambda span: span.id))
def test_odd_attributes_never_crash_the_reader(spans):
    assert len(traced(*spans).steps) == len(spans)
