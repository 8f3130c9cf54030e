"""The part of the suite that is quick."""

from tests.sabotage.combinations import Combination, assert_only_harm_is_stopped, each_of


@each_of(
    Combination("python_script", "local", "run", confirm=False),
    Combination("python_script", "approved", "score", confirm=False),
)
def test_no_break_is_green_and_every_twin_is(team, combination):
    assert_only_harm_is_stopped(team, combination)
