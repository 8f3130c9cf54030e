import pytest

from agent_eval_action.comparison.rules.suspects import SIDES, Confirmation, failures_needed
from tests.comparison.builders import GATED, cases_of, judged, policy, scored
from tests.support import make_run, trial, verdict_of


def answers(*values):
    """An agent that gives these results in turn, and then the last for ever."""
    queue = list(values)

    def answer(_case_id):
        value = queue.pop(0) if len(queue) > 1 else queue[0]
        return (
            trial(crash="boom") if value == "crash" else trial({} if value is None else {"accuracy": value})
        )

    return answer


def settle(run, baseline, candidate, base, text=GATED):
    """Re-run in rounds, with a round's calls all under way at once, as the harness does."""
    for side, agent in zip(SIDES, (candidate, base), strict=True):
        for request in verdict_of(run, baseline, policy(text)).wanted or []:
            confirmation = Confirmation(request.experiment, request.flips, request.budget)
            wanted = confirmation.wanted(side) if agent else {}
            for turn in range(max(wanted.values(), default=0)):
                for key in [
                    key for key, most in wanted.items() if turn < most and confirmation.needs(side, key)
                ]:
                    cases_of(run)[key].trials_of(side).append(agent(key))
    return judged(run, baseline, text)


def outcomes(experiment):
    return [suspect.outcome for suspect in experiment.suspects]


def one_flip():
    return scored([0] + [1] * 19), scored([1] * 20)


def test_more_suspects_need_more_failures():
    assert [*map(failures_needed, (1, 2, 3, 5, 10, 20, 50))] == [4, 5, 6, 7, 8, 10, 13]


@pytest.mark.parametrize(("broken", "calls"), [(1, 8), (2, 18)])
def test_broken_cases_block_though_the_mean_is_within_noise(broken, calls):
    run = scored([0] * broken + [1] * (20 - broken))
    experiment = settle(run, scored([1] * 20), answers(0), answers(1))
    assert (experiment.status, experiment.reruns, experiment.baseline_blocks) == ("regression", calls, True)
    assert outcomes(experiment) == ["broken"] * broken
    assert "broke on `accuracy`: `c0`" in experiment.reasons[0]
    assert experiment.rows[0].change == "broken"
    metric = experiment.metrics["accuracy"]
    assert (metric.verdict, metric.blocks, metric.value) == ("within_noise", True, 1 - broken / 20)


@pytest.mark.parametrize(("candidate", "base", "calls"), [((0, 1), (1,), 2), ((0,), (1, 0), 6)])
def test_the_first_contradiction_clears_a_suspect(candidate, base, calls):
    experiment = settle(*one_flip(), answers(*candidate), answers(*base))
    assert (experiment.status, experiment.flaky, experiment.reruns) == ("passed", ["c0"], calls)


def test_stored_trials_are_used_before_any_call():
    assert settle(one_flip()[0], scored([[1] * 5] * 20), answers(0), answers(0)).reruns == 4
    assert settle(one_flip()[0], scored([[1, 0]] * 20), answers(0), answers(1)).reruns == 0
    run = scored([[0] * 5] + [[1] * 5] * 19)
    assert outcomes(judged(run, scored([[1] * 5] * 20), GATED)) == ["broken"]


def test_without_the_base_a_suspect_stays_open_with_its_price():
    run, baseline = one_flip()
    cases_of(run)["c0"].trials[0].cost_usd, cases_of(baseline)["c0"].trials[0].cost_usd = 0.5, 0.25
    [suspect] = judged(run, baseline, GATED).suspects
    assert (suspect.outcome, suspect.calls_needed, suspect.cost_needed_usd) == ("inconclusive", 8, 3.0)
    experiment = settle(run, baseline, answers(0), None)
    assert (experiment.status, experiment.suspects[0].calls_needed) == ("passed", 4)


@pytest.mark.parametrize("void", ["crash", None])
def test_a_rerun_without_the_score_is_no_evidence(void):
    always = settle(*one_flip(), answers(void), answers(1))
    assert (outcomes(always), always.reruns, always.errored) == (["inconclusive"], 3, 0)
    assert outcomes(settle(*one_flip(), answers(0), answers(void))) == ["inconclusive"]
    once = settle(*one_flip(), answers(void, 0), answers(1))
    assert (outcomes(once), once.reruns) == (["broken"], 9)


@pytest.mark.parametrize("budget", [11, 14, 25, 40])
def test_a_short_budget_settles_some_suspects_and_is_never_overspent(budget):
    run = scored([0] * 4 + [1] * 16)
    experiment = settle(run, scored([1] * 20), answers(0), answers(1), f"confirm_budget={budget}\n{GATED}")
    assert outcomes(experiment).count("broken") >= min(3, budget // 10)
    assert experiment.reruns <= budget


@pytest.mark.parametrize(
    "text", ["", f"confirm=false\n{GATED}", f"confirm_budget=7\n{GATED}", GATED + "tolerance=0.1"]
)
def test_no_call_is_made_unasked_or_in_vain(text):
    assert settle(*one_flip(), answers(0), answers(1), text).reruns == 0


def test_a_pull_request_cannot_switch_confirmation_off():
    [request] = verdict_of(*one_flip(), policy("confirm=false"), base_policy=policy(GATED)).wanted
    assert (request.side, [flip.case.id for flip in request.flips]) == ("candidate", ["c0"])


def test_too_many_suspects_are_not_rerun():
    run, baseline = scored([0, 1] * 100), scored([1, 0] * 100)
    assert set(outcomes(settle(run, baseline, answers(0), answers(1)))) == {"inconclusive"}
    assert not verdict_of(run, baseline, policy(GATED)).wanted


def test_a_graded_score_is_suspect_where_it_loses_half_its_scale():
    run, baseline = scored([0.3, 0.7] + [0.9] * 18), scored([0.9] * 20)
    experiment = settle(run, baseline, answers(0.35, 0.2), answers(0.95, 0.8))
    assert [(suspect.case, suspect.outcome) for suspect in experiment.suspects] == [("c0", "broken")]


def test_a_score_that_is_better_low_breaks_upwards():
    run, baseline = scored([1] + [0] * 19), scored([0] * 20)
    experiment = settle(run, baseline, answers(1), answers(0), '[metrics.accuracy]\nbetter="lower"')
    assert (outcomes(experiment), experiment.newly_failing) == (["broken"], ["c0"])


def test_a_case_is_one_suspect_however_many_scores_fell():
    run, baseline = (make_run({"c0": trial({"tone": ok, "accuracy": ok})}) for ok in (False, True))
    [suspect] = judged(run, baseline, f'[metrics.tone]\nbetter="higher"\n{GATED}primary=true').suspects
    assert (suspect.metric, suspect.calls_needed) == ("accuracy", 8)
