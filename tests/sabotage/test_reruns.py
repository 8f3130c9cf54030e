"""With re-runs on, a break could be cleared as flaky. Each source, path and kind of agent meets that here."""

import pytest

from tests.sabotage.breaks import TOPICS
from tests.sabotage.combinations import Combination, assert_caught, each_of

pytestmark = pytest.mark.slow


@each_of(
    Combination("python_script", "git", "merge"),
    Combination("python_script", "artifacts", "action", reuse=True),
    Combination("node_script", "stored", "run"),
    Combination("function", "approved", "api"),
    Combination("function", "local", "resume", reuse=True),
    Combination("command", "stored", "action"),
    Combination("endpoint", "langfuse", "run"),
)
def test_no_break_is_cleared(team, combination):
    # A leak passes its re-runs and shows in further rounds, which an experiment that has blocked does not buy.
    apart = [] if "script" in combination.agent else ["leak"]
    result = assert_caught(team, combination, [name for name in TOPICS if name not in apart])
    if apart:
        assert_caught(team, combination, apart)
    assert any(one.reruns for one in result.summary.experiments)
    assert_caught(team, combination, ["dependency"])


@each_of(Combination("function", "stored", "run"))
@pytest.mark.parametrize("kind", [name for name, topic in TOPICS.items() if topic.expect])
def test_a_break_is_caught_with_no_other_beside_it(team, combination, kind):
    """An agent with no script has one experiment, in which one block ends the re-runs of all."""
    assert_caught(team, combination, [kind])
