import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_eval_action.scoring.steps.usage import buckets

CACHED = {"input": 10, "cache_read": 90, "output": 20}
REASONED = {"input": 100, "output": 5, "reasoning": 15}


@pytest.mark.parametrize(
    "details",
    [
        {"input": 10, "input_cached_tokens": 90, "output": 20},
        {"input": 10, "input_cached_tokens": 90, "output": 20, "total": 120},
        {"input": 100, "input_cached_tokens": 90, "output": 20, "total": 120},
        {"input": 10, "input_cache_read": 90, "input_audio": 0, "output": 20, "output_reasoning": 0},
        {"input": 100, "input_priority": 10, "input_priority_cache_read": 90, "output": 20, "total": 120},
        {"input": 0, "input_flex": 10, "input_flex_cache_read": 90, "output": 0, "output_flex": 20},
        {"prompt_tokens": 100, "completion_tokens": 20, "prompt_tokens_details": {"cached_tokens": 90}},
        {"input_tokens": 100, "output_tokens": 20, "input_tokens_details": {"cached_tokens": 90}},
        {"input_tokens": 100, "output_tokens": 20, "input_token_details": {"cache_read": 90}},
        {"input_tokens": 10, "output_tokens": 20, "cache_read_input_tokens": 90, "service_tier": "standard"},
        {"inputTokens": 100, "outputTokens": 20, "cachedInputTokens": 90, "totalTokens": 120},
        {"promptTokenCount": 100, "candidatesTokenCount": 20, "cachedContentTokenCount": 90},
        {"input": "10", "cache_read": 90.0, "output": 20, "queue_time": 2.0, "cost": 1, "is_byok": True},
        {
            "prompt_tokens": 100,
            "completion_tokens": 20,
            "prompt_cache_hit_tokens": 90,
            "prompt_cache_miss_tokens": 10,
            "cache_read_input_tokens": 90,
            "prompt_tokens_details": {"cached_tokens": 90, "text_tokens": 100},
            "completion_tokens_details": None,
        },
    ],
)
def test_100_input_tokens_of_which_90_are_cached(details):
    assert buckets(details) == CACHED


@pytest.mark.parametrize(
    "details",
    [
        {"input": 100, "output": 5, "output_reasoning_tokens": 15},
        {
            "prompt_tokens": 100,
            "completion_tokens": 20,
            "completion_tokens_details": {"reasoning_tokens": 15},
        },
        {"prompt_token_count": 100, "candidates_token_count": 5, "thoughts_token_count": 15},
    ],
)
def test_20_output_tokens_of_which_15_are_reasoning(details):
    assert buckets(details) == REASONED


def test_a_total_shows_that_reasoning_was_counted_beside_the_output():
    details = {"prompt_tokens": 100, "completion_tokens": 50, "reasoning_tokens": 15, "total_tokens": 165}
    assert buckets(details) == {"input": 100, "output": 50, "reasoning": 15}


@pytest.mark.parametrize(
    "writes",
    [
        {"input_cache_creation_5m": 30, "input_cache_creation_1h": 70},
        {
            "cache_creation_input_tokens": 100,
            "cache_creation": {"ephemeral_5m_input_tokens": 30, "ephemeral_1h_input_tokens": 70},
        },
    ],
)
def test_one_hour_cache_writes_are_a_bucket_of_their_own(writes):
    assert buckets({"input": 500, **writes}) == {"input": 500, "cache_write": 30, "cache_write_1h": 70}


def test_nothing_is_dropped_for_being_unknown():
    assert buckets({"input": 5, "Widgets": 2}) == {"input": 5, "Widgets": 2}
    assert buckets({"total": 500}) == {"total": 500}
    assert buckets({"input": 5, "output": 1, "total": 9}) == {"input": 5, "output": 1, "other": 3}


def test_zero_is_known_and_nonsense_is_not():
    assert buckets({"input": 0, "output": 0}) == {"input": 0, "output": 0}
    assert buckets({"input": -1, "output": float("nan"), "total": None, "x": 10**400, "y": [1]}) == {}


@given(st.lists(st.integers(1, 10**6), min_size=5, max_size=5), st.booleans())
def test_every_spelling_gives_the_same_buckets(counts, with_total):
    fresh, read, written, output, reasoning = counts
    expected = dict(zip(("input", "cache_read", "cache_write", "output", "reasoning"), counts, strict=True))
    total = {"total_tokens": sum(counts)} if with_total else {}
    openai = {
        "prompt_tokens": fresh + read + written,
        "completion_tokens": output + reasoning,
        "prompt_tokens_details": {"cached_tokens": read, "cache_write_tokens": written},
        "completion_tokens_details": {"reasoning_tokens": reasoning},
    }
    langfuse = {
        "input": fresh,
        "input_cached_tokens": read,
        "input_cache_creation": written,
        "output": output,
        "output_reasoning_tokens": reasoning,
    }
    assert buckets(openai | total) == buckets(langfuse | total) == buckets(expected) == expected
