import pytest

from tests.sabotage.combinations import assert_only_harm_is_stopped, each_combination


@pytest.mark.slow
@each_combination("python_script")
def test_no_break_is_green_and_every_twin_is(team, combination):
    assert_only_harm_is_stopped(team, combination)
