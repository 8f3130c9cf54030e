"""What four kinds of pull request cost, on 50 noisy cases of two calls with the real `openai` client."""

import pytest

from benchmarks.reuse import NoisyModel, Repository
from tests.fakes.langfuse import FakeLangfuse

pytestmark = pytest.mark.slow


def test_a_change_pays_only_for_the_cases_that_it_reaches(environment):
    python = environment("openai", "openai", "langfuse")
    with NoisyModel(lambda number: 0.85) as model, FakeLangfuse() as langfuse:
        repository = Repository(model, langfuse, cases=50, concurrency=10, python=python)
        harmless, tool_bug, code_bug, prompt = map(
            repository.pull_request, ["a comment", "a bug in one tool", "a bug after the model", "the prompt"]
        )
    [experiment] = harmless.summary.experiments
    assert (harmless.summary.heading, experiment.reached, experiment.newly_failing, experiment.fixed) == (
        "passed",
        0,
        [],
        [],
    )
    assert harmless.calls <= 2

    [experiment] = tool_bug.summary.experiments
    assert (tool_bug.summary.status, experiment.reached) == ("regression", 10) and tool_bug.calls <= 50
    assert {int(row.input) % 5 for row in experiment.rows if row.id in experiment.newly_failing} == {2}

    assert code_bug.summary.status == "regression" and code_bug.calls <= 2
    assert prompt.summary.spent.reused_calls == 0 and prompt.calls >= 100
    for result in (harmless, tool_bug, code_bug, prompt):
        assert result.summary.spent.model_calls == result.calls
