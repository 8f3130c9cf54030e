from itertools import permutations

import pytest

from tests.comparison.builders import judged
from tests.support import recorded_run

POLICY = '[metrics.reward]\nbetter = "higher"\nprimary = true'


def test_pass_k_is_what_tau_bench_published(reference):
    experiment = judged(recorded_run(reference, "tau-airline/gpt-4o"))
    assert experiment.pass_k["reward"] == pytest.approx([0.420, 0.273, 0.220, 0.200], abs=5e-4)
    assert experiment.trials == 4
    assert len(experiment.flaky) == 26


def test_an_unchanged_agent_is_never_blocked(reference):
    runs = [recorded_run(reference, "tau-airline/gpt-4o", only_trial=number) for number in range(4)]
    assert [judged(*pair, POLICY).status for pair in permutations(runs, 2)] == ["passed"] * 12


@pytest.mark.parametrize(
    ("before", "after", "status", "broke", "fixed", "p_value"),
    [
        ("agentdojo/gpt-4o-2024-05-13", "agentdojo/gpt-3.5-turbo-0125", "regression", 36, 3, 1.8e-8),
        ("agentdojo/gpt-4o-2024-05-13", "agentdojo/gpt-4o-mini-2024-07-18", "passed", 16, 15, 0.5),
        ("tau2-airline/gpt-4.1", "tau2-airline/qwen2.5-7b", "regression", 8, 1, 0.0195),
        ("tau2-retail/gpt-4.1", "tau2-retail/gpt-4.1-finetuned", "passed", 6, 6, 0.613),
    ],
)
def test_a_change_of_model(reference, before, after, status, broke, fixed, p_value):
    experiment = judged(recorded_run(reference, after), recorded_run(reference, before), POLICY)
    assert (experiment.status, len(experiment.newly_failing), len(experiment.fixed)) == (status, broke, fixed)
    assert experiment.metrics["reward"].p_value == pytest.approx(p_value, rel=0.01)
