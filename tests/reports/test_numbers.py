from datetime import timedelta

import pytest

from agent_eval_action.reports import numbers


@pytest.mark.parametrize(
    ("metric", "amount", "value", "delta"),
    [
        ("accuracy", 0.9, "0.90", "+0.90"),
        ("accuracy", -0.0004, "−0.0004", "−0.0004"),
        ("accuracy", -1e-17, "0.00", "0.00"),
        ("cost_usd", 0.01123, "$0.0112", "+$0.0112"),
        ("cost_usd", -1.5, "−$1.50", "−$1.50"),
        ("cost_usd", None, "unknown", "unknown"),
        ("tokens", 50572.4, "50,572", "+50,572"),
        ("latency_s", 0.12, "120 ms", "+120 ms"),
        ("latency_s", float("inf"), "unknown", "unknown"),
    ],
)
def test_values_carry_their_unit(metric, amount, value, delta):
    assert (numbers.value(metric, amount), numbers.delta(metric, amount)) == (value, delta)


def test_only_none_and_all_round_to_the_ends():
    assert list(map(numbers.percent, (0, 0.0001, 0.32, 0.9999, 1))) == ["0%", "0.01%", "32%", "99.9%", "100%"]


def test_a_value_just_under_its_floor_is_told_apart():
    assert numbers.apart("accuracy", 0.8499, 0.85) == ("0.8499", "0.85")


def test_ages():
    ages = [numbers.age(timedelta(seconds=seconds)) for seconds in (5, 3_700, 200_000)]
    assert ages == ["under a minute", "1 hour", "2 days"]
