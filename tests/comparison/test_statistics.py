import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from tests.comparison.builders import GATED, cases_of, judged, scored
from tests.support import make_run, trial


def accuracy(after, before, text=GATED):
    return judged(scored(after), scored(before), text).metrics["accuracy"]


def scipy_p(after, before, resamples):
    """SciPy shuffles each case's trials among themselves when each trial is given as a sample."""
    new = after.shape[1]

    def change(*columns, axis):
        means = [column.mean(axis=axis) for column in columns]
        return np.mean(means[:new], axis=0) - np.mean(means[new:], axis=0)

    columns = [*after.T, *before.T]
    options = {"permutation_type": "samples", "alternative": "less", "batch": 500, "rng": 1}
    return stats.permutation_test(columns, change, n_resamples=resamples, **options).pvalue


@given(st.integers(0, 40), st.integers(1, 40), st.integers(0, 20))
def test_one_pass_fail_trial_a_side_is_the_exact_sign_test(broke, fixed, same):
    metric = accuracy([0] * broke + [1] * (fixed + same), [1] * broke + [0] * fixed + [1] * same)
    expected = stats.binomtest(broke, broke + fixed, alternative="greater").pvalue
    assert metric.p_value == pytest.approx(expected, abs=1e-11)
    assert (metric.verdict == "worse") == (expected <= 0.035)


def test_one_case_of_many_trials_is_fishers_exact_test():
    metric = accuracy([[1] * 4 + [0] * 8], [[1] * 13 + [0] * 3])
    assert metric.p_value == pytest.approx(stats.fisher_exact([[4, 8], [13, 3]], "less").pvalue)


def test_pass_fail_trials_agree_with_scipys_full_enumeration():
    after, before = np.array([[0], [0], [1], [0], [0]]), np.array([[1, 1], [1, 0], [1, 0], [1, 1], [0, 0]])
    assert accuracy(after.tolist(), before.tolist()).p_value == pytest.approx(scipy_p(after, before, np.inf))


@pytest.mark.parametrize(
    ("cases", "old", "new"),
    [(12, 1, 1), (60, 1, 1), (30, 3, 3), (30, 5, 1), (6, 9, 9), (700, 1, 1), (400, 3, 1)],
)
@pytest.mark.parametrize("tails", [30, 1.5])
def test_continuous_scores_agree_with_scipy(cases, old, new, tails):
    generator = np.random.default_rng(cases)
    before, after = generator.standard_t(tails, (cases, old)), generator.standard_t(tails, (cases, new))
    # Move the candidate to where p is near the level, since that is where accuracy matters.
    changes = after.mean(axis=1) - before.mean(axis=1)
    after -= changes.mean() + 1.8 * changes.std() / cases**0.5
    expected = scipy_p(after, before, 4_999)
    error = (expected * (1 - expected) * (1 / 5_000 + 1 / 10_000)) ** 0.5
    assert accuracy(after.tolist(), before.tolist()).p_value == pytest.approx(expected, abs=4 * error)


def test_a_few_changed_cases_among_thousands_are_really_shuffled():
    metric = accuracy([0.5] * 4 + [0.9] * 2_000, [0.9] * 2_004)
    assert metric.p_value == pytest.approx(1 / 16, abs=0.008)
    assert metric.verdict == "within_noise"


def test_the_interval_is_close_to_students_on_normal_scores():
    generator = np.random.default_rng(3)
    before, after = generator.normal(5, 1, 80), generator.normal(4, 1, 80)
    metric = accuracy(after.tolist(), before.tolist())
    expected = stats.ttest_rel(after, before).confidence_interval(1 - 2 * metric.level)
    assert metric.interval == pytest.approx(tuple(expected), abs=0.015)


def test_eight_broken_of_fifty():
    metric = accuracy([0] * 13 + [1] * 37, [0] * 5 + [1] * 45)
    assert (metric.baseline, metric.value, metric.verdict) == (0.9, 0.74, "worse")
    assert metric.interval == pytest.approx((-0.28, -0.04))


trials_of_case = st.lists(
    st.tuples(st.booleans(), st.sampled_from([0, 0.1, 0.2, 0.3, 1]), st.floats(1e-4, 50) | st.just(0.0)),
    min_size=1,
    max_size=3,
)


@given(
    st.lists(st.tuples(trials_of_case, trials_of_case), min_size=1, max_size=14), st.booleans(), st.booleans()
)
def test_interval_verdict_and_block_never_disagree(cases, degrade, together):
    def run(side):
        spoil = degrade and side
        return make_run(
            {
                str(number): [
                    trial({"ok": ok and not spoil, "grade": grade - spoil}, cost_usd=cost * (1 + 3 * spoil))
                    for ok, grade, cost in sides[side]
                ]
                for number, sides in enumerate(cases)
            }
        )

    text = '[metrics.ok]\nbetter="higher"\n'
    text += '[metrics.grade]\nbetter="higher"\n[metrics.cost_usd]\nbetter="lower"' * together
    experiment = judged(run(1), run(0), text)
    for name in ("ok", "grade", "cost_usd"):
        metric = experiment.metrics[name]
        low, high = metric.interval
        assert low <= metric.delta <= high
        assert (metric.verdict == "within_noise") == (low <= 0 <= high)
        if metric.verdict == "worse":
            assert metric.p_value <= metric.level + 1e-12
        if metric.blocks:
            assert metric.verdict == "worse"
        if name != "cost_usd" and metric.gated:
            assert (metric.verdict == "worse") == (metric.p_value <= metric.level + 1e-12)


def test_the_same_runs_give_the_same_result_in_any_case_order():
    generator = random.Random(0)
    run, baseline = (scored([generator.random() for _ in range(40)]) for _ in range(2))
    first = judged(run, baseline, GATED).metrics
    run.experiments["support"].cases = dict(reversed(cases_of(run).items()))
    assert judged(run, baseline, GATED).metrics == first


def test_metrics_that_move_together_share_their_budget_cheaply():
    def level(copies):
        generator = random.Random(0)

        def scores():
            shared = generator.random()
            return {f"m{number}": shared if copies else generator.random() for number in range(8)}

        run, baseline = (make_run({str(case): trial(scores()) for case in range(40)}) for _ in range(2))
        text = "".join(f'[metrics.m{number}]\nbetter="higher"\n' for number in range(8))
        return judged(run, baseline, text).metrics["m0"].level

    assert level(copies=True) == pytest.approx(0.035, abs=0.001)
    assert level(copies=False) == pytest.approx(0.035 / 8, abs=0.0005)


def test_the_primary_metric_gets_most_of_the_budget():
    run = make_run({str(case): trial({"accuracy": True, "tone": 0.5, "style": 0.5}) for case in range(9)})
    metrics = judged(run, run, '[metrics.tone]\nbetter="higher"\n' + GATED + "primary=true").metrics
    assert [(name, metric.level) for name, metric in metrics.items()][:3] == [
        ("accuracy", 0.035),
        ("tone", 0.01),
        ("style", 0.025),
    ]


def test_a_cost_that_triples_everywhere_has_a_tight_interval():
    costs = [0.001 * 1.5**number for number in range(20)]
    cost = judged(scored([3 * c for c in costs], "cost_usd"), scored(costs, "cost_usd")).metrics["cost_usd"]
    assert (cost.verdict, cost.relative) == ("worse", pytest.approx(2))
    assert cost.relative_interval == pytest.approx((2, 2))


def test_rounding_is_no_change():
    metric = accuracy([0.1 + 0.2] * 30, [0.3] * 30)
    assert (metric.delta, metric.interval, metric.verdict) == (0, (0, 0), "within_noise")


def test_the_detectable_drop_is_caught_about_four_times_in_five():
    generator = np.random.default_rng(0)

    def compare(drop):
        before, after = generator.normal(0, 1, 40), generator.normal(-drop, 1, 40)
        return accuracy(after.tolist(), before.tolist())

    drop = np.mean([compare(0).detectable for _ in range(10)])
    assert 0.68 < np.mean([compare(drop).verdict == "worse" for _ in range(100)]) < 0.9


def test_with_no_noise_the_detectable_drop_is_the_fewest_flips_that_count():
    assert accuracy([1] * 20, [1] * 20).detectable == 5 / 20
    assert accuracy([0] * 5 + [1] * 15, [1] * 20).verdict == "worse"
    assert accuracy([0] * 4 + [1] * 16, [1] * 20).verdict == "within_noise"


def test_a_suite_too_small_for_any_test_says_so():
    assert "With 3 cases, no drop" in judged(scored([0] * 3), scored([1] * 3), GATED).warnings[0]
