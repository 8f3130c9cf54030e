import subprocess
import sys
from datetime import UTC, datetime

import pytest
from genai_prices import Usage, calc_price
from genai_prices.data_snapshot import get_snapshot
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st

from agent_eval_action.model.runs import Step, Trial
from agent_eval_action.scoring.pricing import Prices
from tests.scoring.builders import AT, model_step, priced
from tests.support import make_run

LISTED = [
    (provider.id, model.id)
    for provider in get_snapshot().providers
    for model in provider.models
    if model.get_prices(AT).input_mtok is not None and model.get_prices(AT).output_mtok is not None
]
BUCKETS = ("input", "cache_read", "cache_write", "cache_write_1h", "output", "reasoning")


@settings(max_examples=400)
@given(st.sampled_from(LISTED), st.lists(st.integers(0, 150_000), min_size=6, max_size=6))
@example(("anthropic", "claude-sonnet-4-5"), [100_000, 100_000, 0, 0, 10, 0])
@example(("anthropic", "claude-sonnet-4-5"), [100_000, 100_000, 1, 0, 10, 0])
@example(("perplexity", "sonar"), [10, 0, 0, 0, 10, 0])
def test_costs_equal_those_of_genai_prices(listed, counts):
    provider, model = listed
    fresh, read, written, written_1h, output, reasoning = counts
    usage = Usage(
        input_tokens=fresh + read + written + written_1h,
        cache_read_tokens=read,
        cache_write_tokens=written + written_1h,
        cache_write_1h_tokens=written_1h,
        output_tokens=output + reasoning,
        output_reasoning_tokens=reasoning,
    )
    try:
        expected = calc_price(usage, model, provider_id=provider, genai_request_timestamp=AT).total_price
    except LookupError:
        assume(False)
    trial = priced(model_step(f"{provider}/{model}", **dict(zip(BUCKETS, counts, strict=True))))
    assert (trial.cost_usd, trial.cost_note) == (pytest.approx(float(expected), rel=1e-12), None)
    assert sum(trial.steps[0].cost_by_bucket.values()) == trial.cost_usd


@pytest.mark.parametrize(
    "model",
    [
        "gpt-4o-2024-08-06",
        "GPT-4o",
        "openai/gpt-4o",
        "openai:gpt-4o",
        "azure/gpt-4o",
        "openrouter/openai/gpt-4o",
        "models/gemini-2.5-pro",
        "text-embedding-3-small",
        "us.anthropic.claude-sonnet-4-5-20250929-v1:0",
    ],
)
def test_names_as_frameworks_spell_them(model):
    assert priced(model_step(model, input=1000)).cost_usd > 0


@pytest.mark.parametrize(
    "model", ["my-model", "qwen2.5-7b", "ollama/mistral-7b", "ollama:mistral-7b", "mistral:7b"]
)
def test_one_unpriced_model_makes_the_cost_unknown(model):
    trial = priced(model_step(input=10), model_step(model, input=10))
    assert (trial.tokens, trial.cost_usd, trial.cost_note) == (20, None, f"no price for `{model}`")


def test_a_tier_applies_to_each_request_and_not_to_their_sum():
    small = [model_step("claude-sonnet-4-5", input=150_000) for _ in range(2)]
    assert priced(*small).cost_usd == pytest.approx(0.9)
    assert priced(model_step("claude-sonnet-4-5", input=300_000)).cost_usd == pytest.approx(1.8)


def test_a_bucket_with_no_price_makes_the_cost_partial():
    trial = priced(model_step(input=1000, widgets=5))
    assert trial.cost_usd == pytest.approx(0.00015)
    assert trial.cost_note == "partial: no price for `widgets` of `gpt-4o-mini`"
    mended = priced(model_step(input=1000, widgets=5), prices={"gpt-4o-mini": {"widgets": 1e6}})
    assert (mended.cost_usd, mended.cost_note) == (pytest.approx(5.00015), None)


def test_the_policy_replaces_the_table_and_the_span_beats_both():
    prices = {"GPT-4o": {"input": 1, "output": 2, "input_cached_tokens": 0.5}}
    step = model_step(
        "openai/gpt-4o-2024-08-06", input=10**6, cache_read=10**6, reasoning=10**6, cache_write=1
    )
    trial = priced(step, prices=prices)
    assert (trial.cost_usd, "`cache_write`" in trial.cost_note) == (3.5, True)
    assert priced(model_step("gpt-4o", 0.25, input=10), prices=prices).cost_usd == 0.25


def test_a_reported_zero_is_unpriced_unless_the_policy_says_free():
    assert priced(model_step("gpt-4.1", 0.0, input=10)).cost_usd is None
    free = priced(model_step("qwen", 0.0, input=10, cache_read=5), prices={"qwen": {"input": 0, "output": 0}})
    assert (free.cost_usd, free.cost_note) == (0.0, None)


def test_a_call_without_usage_is_unknown_unless_it_failed():
    trial = priced(model_step(input=10), model_step("gpt-4o"))
    assert (trial.tokens, trial.cost_usd, trial.cost_note) == (None, None, "`gpt-4o` reported no usage")
    assert priced(model_step(input=10), Step("2", "model", "retried", error="429")).tokens == 10


def test_missing_steps_make_usage_unknown():
    trial = priced(model_step(input=10), steps_missing="a foreign tracer provider")
    assert (trial.tokens, trial.cost_usd, trial.cost_note) == (None, None, "a foreign tracer provider")


def test_a_stored_run_is_priced_again_at_our_moment():
    run = make_run({"traced": Trial(steps=[model_step("o3", input=10**6)]), "approved": Trial(cost_usd=3.0)})

    def costs(priced):
        return [case.trials[0].cost_usd for case in priced.experiments["support"].cases.values()]

    then = run.map_trials(Prices({}, datetime(2025, 5, 1, tzinfo=UTC)).repriced)
    now = then.map_trials(Prices({}, AT).repriced)
    assert (costs(run), costs(then), costs(now)) == ([None, 3], [10, 3], [2, 3])
    assert now.map_trials(Prices({}, AT).repriced) == now


def test_scoring_loads_nothing_heavy_until_it_must():
    code = """
import sys
from agent_eval_action.model.policy import Policy
from agent_eval_action.model.runs import Case, Step, Trial
from agent_eval_action.scoring.graders import checks
from agent_eval_action.scoring.graders import judges
from agent_eval_action.scoring import pricing as prices
from agent_eval_action.running import rescoring as rescore
own = prices.Prices({"mine": {"input": 1}}, None)
trial = Trial(steps=[Step("1", "model", "a", model="mine", usage={"input": 1})])
own.price(trial)
checks.check(Case("1", metadata={"expect": {"must_call": ["a"]}}), trial, Policy())
judges.Judges(Policy(), own).close()
print(sys.modules.keys() & {"genai_prices", "httpx", "jsonschema", "rapidfuzz"})
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
