import random
from itertools import permutations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_eval_action.comparison import chance
from agent_eval_action.comparison.explanation.explain import explain
from agent_eval_action.comparison.pairing import Pair
from agent_eval_action.model.runs import Dataset, Step
from agent_eval_action.model.summary import Explanation, Metric
from agent_eval_action.reports.sentences import cause_sentences, difference_sentences
from tests.support import make_run, recorded_run, tool, trial

MOVED = {name: Metric(1, 1, verdict="worse", kind="usage") for name in ("cost_usd", "tokens", "latency_s")}


def explained(baseline, run, metrics=None):
    (before,), (after,) = baseline.experiments.values(), run.experiments.values()
    shared = [case for case in after.cases if case in before.cases]
    reward = {
        c: [side.cases[c].trials[0].numbers().get("reward", 0) for side in (before, after)] for c in shared
    }
    regressed = [case for case, (was, now) in reward.items() if now < was]
    causes = explain(run, baseline, Pair(after, before), regressed, metrics or {})
    cost, latency = map(causes.attributions.get, ("cost_usd", "latency_s"))
    return Explanation(cause_sentences(causes), difference_sentences(causes), cost, latency)


def suite(make, cases=50):
    return make_run({f"case-{number}": make(number) for number in range(cases)})


def calling(*names, passed=True, **fields):
    return trial({"reward": passed}, steps=[tool(name) for name in names], **fields)


def generation(name="plan", model="small", price=1e-6, seconds=0.1, **usage):
    costs = (
        {kind: tokens * price * (4 if kind == "output" else 1) for kind, tokens in usage.items()}
        if price
        else {}
    )
    return Step(
        name, "model", name, model=model, usage=usage, duration_s=seconds,
        cost_usd=sum(costs.values()) or None, cost_by_bucket=costs,
    )  # fmt: skip


def spending(*steps):
    return trial(
        steps=list(steps),
        cost_usd=sum(step.cost_usd or 0 for step in steps) or None,
        tokens=sum(sum(step.usage.values()) for step in steps),
        latency_s=sum(step.duration_s for step in steps),
    )


def test_regressed_cases_are_grouped_by_their_shared_change():
    def after(number):
        return calling(*["lookup_order"] * (number not in (*range(7), 20)), "reply", passed=number >= 9)

    assert explained(suite(lambda _: calling("lookup_order", "reply")), suite(after)).findings == [
        "7 of the 9 newly failing cases no longer call `lookup_order` (1 of the other 41)."
    ]


def test_a_change_in_every_case_is_found_with_no_other_cases_to_compare():
    before, after = (
        suite(lambda _: calling("search"), 10),
        suite(lambda _: calling("guess", passed=False), 10),
    )
    assert explained(before, after).findings == [
        "All 10 newly failing cases no longer call `search`. They also call `guess`."
    ]


def test_a_new_order_is_found_where_no_case_regressed():
    findings = explained(
        suite(lambda _: calling("check", "pay")), suite(lambda _: calling("pay", "check"))
    ).findings
    assert findings == ["All 50 cases now call `pay` before `check`."]


def test_a_wrong_argument_is_found_from_digests_alone():
    def make(number, wrong):
        step = tool("get", arguments_digest=f"{number}{wrong}", error="404" if wrong else None)
        return trial({"reward": not wrong}, steps=[step])

    findings = explained(suite(lambda n: make(n, False)), suite(lambda n: make(n, n < 6))).findings
    assert findings == [
        "All 6 newly failing cases call `get` with other arguments (0 of the other 44). "
        "They also get an error from `get`."
    ]


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        (lambda n: {"id": f"case-{n}", "top_k": 1}, "call `find` with the argument `top_k: 1`"),
        (lambda n: {"id": f"case-{n}"}, "call `find` without its `top_k` argument"),
        (
            lambda n: {"id": f"CASE-{n}", "top_k": 50},
            "no longer take the `id` argument of `find` from the input",
        ),
    ],
)
def test_a_wrong_argument_in_every_case_is_found(arguments, phrase):
    before = suite(lambda n: trial({"reward": True}, steps=[tool("find", {"id": f"case-{n}", "top_k": 50})]))
    after = suite(lambda n: trial({"reward": n >= 9}, steps=[tool("find", arguments(n))]))
    assert explained(before, after).findings == [f"All 9 newly failing cases {phrase} (41 of the other 41)."]


def test_errors_spread_over_many_tools_are_one_finding():
    def make(number, error):
        return trial({"reward": True}, steps=[tool(f"tool{number}", error=error)])

    findings = explained(suite(lambda n: make(n, None)), suite(lambda n: make(n, "down"))).findings
    assert findings == ["All 50 cases now get an error from a tool."]


@pytest.mark.parametrize("fields", [{"crash": "boom"}, {"steps_missing": "a foreign tracer provider"}])
def test_steps_that_were_cut_short_are_not_dropped_calls(fields):
    after = suite(lambda _: calling(passed=False, **fields))
    assert explained(suite(lambda _: calling("search")), after).findings == []


def test_nothing_is_claimed_against_a_baseline_with_no_steps():
    result = explained(suite(lambda _: calling()), suite(lambda _: calling("search", passed=False)), MOVED)
    assert (result.findings, result.cost, result.differences) == ([], None, [])


@pytest.mark.parametrize("baseline_trials", [1, 4])
def test_an_unchanged_noisy_agent_is_seldom_given_a_cause(baseline_trials):
    dice = random.Random(1)

    def noisy():
        return calling(*[name for name in "abcdef" if dice.random() < 0.8], passed=dice.random() < 0.6)

    claims = sum(
        bool(
            explained(
                suite(lambda _: [noisy() for _ in range(baseline_trials)]), suite(lambda _: noisy())
            ).findings
        )
        for _ in range(60)
    )
    assert claims <= 3


def test_unchanged_recorded_trials_are_given_a_cause_at_most_once(reference):
    runs = [recorded_run(reference, "tau-airline/gpt-4o", only_trial=index) for index in range(4)]
    assert sum(bool(explained(*pair).findings) for pair in permutations(runs, 2)) <= 1


def test_the_exact_tests_agree_with_scipy():
    from scipy import stats

    for hits, group, all_hits, cases in [(7, 9, 8, 50), (2, 2, 2, 2), (400, 1000, 3500, 10_000)]:
        expected = stats.hypergeom.sf(hits - 1, cases, all_hits, group)
        assert chance.concentration(hits, group, all_hits, cases) == pytest.approx(expected)
    for forward, backward in [(8, 1), (2, 0), (5100, 4900)]:
        expected = stats.binom.sf(forward - 1, forward + backward, 0.5)
        assert chance.imbalance(forward, backward) == pytest.approx(expected)


USUAL = {"input": 500, "output": 50}


@pytest.mark.parametrize(
    ("after", "finding"),
    [
        (
            [generation(input=2000, output=50)],
            "All of the added cost is input tokens in `plan`, a longer prompt: 2,000 a call, up from 500.",
        ),
        (
            [generation(input=500, output=900)],
            "All of the added cost is output tokens in `plan`: 900 a call, up from 50.",
        ),
        (
            [generation(**USUAL)] * 3,
            "All of the added cost comes from more model calls: `plan` runs 3.00 times a case, up from 1.00.",
        ),
        (
            [generation("chat large", "large", 1e-5, **USUAL)],
            "All of the added cost comes from a dearer model: `large` in place of `small`.",
        ),
        (
            [generation(model="mini", price=1e-7, **USUAL)],
            "All of the saving in cost comes from a cheaper model: `mini` in place of `small`.",
        ),
        (
            [generation(model="unpriced", price=None, input=2000, output=50)],
            "All of the added token use is input tokens in `plan`, a longer prompt: "
            "2,000 a call, up from 500.",
        ),
        ([generation(seconds=0.9, **USUAL)], "All of the added time is in `plan` (+800 ms a case)."),
    ],
)
def test_the_first_finding_names_what_drove_usage(after, finding):
    before = suite(lambda _: spending(generation(**USUAL)), 5)
    assert explained(before, suite(lambda _: spending(*after), 5), MOVED).findings[0] == finding


@pytest.mark.parametrize(("verdict", "tokens"), [("within_noise", 20), ("worse", 500)])
def test_a_noisy_or_tiny_change_is_attributed_without_a_claim(verdict, tokens):
    before, after = (suite(lambda _, n=n: spending(generation(input=tokens + n)), 5) for n in (0, 10))
    result = explained(before, after, {"cost_usd": Metric(1, 5, verdict=verdict, kind="usage")})
    assert result.findings == []
    assert [(part.name, part.delta) for part in result.cost.by_cause] == [
        ("dearer calls", pytest.approx(1e-5))
    ]


steps = st.builds(
    generation,
    st.sampled_from("abcdefghijklmnopqrst"),
    st.sampled_from(["small", "large", None]),
    st.sampled_from([1e-6, 1e-5, None]),
    st.floats(0, 5),
    input=st.integers(0, 5000),
    output=st.integers(0, 500),
)
trials = st.builds(
    lambda steps, cost, time: trial(steps=steps, cost_usd=cost, latency_s=time),
    st.lists(steps, min_size=1, max_size=6),
    st.floats(0, 1),
    st.floats(0, 10),
)
sides = st.lists(st.lists(trials, min_size=1, max_size=2), min_size=2, max_size=2)


@given(sides, sides)
def test_the_parts_add_up_to_the_change_in_the_mean(before, after):
    result = explained(suite(before.__getitem__, 2), suite(after.__getitem__, 2), MOVED)
    for metric, parts in (("cost_usd", result.cost), ("latency_s", result.latency)):
        was, now = (
            sum(getattr(one, metric) / len(case) for case in side for one in case) / 2
            for side in (before, after)
        )
        assert parts.total == pytest.approx(now - was, abs=1e-9)
        for split in filter(None, (parts.by_step, parts.by_model, parts.by_token_kind, parts.by_cause)):
            assert sum(part.delta for part in split) == pytest.approx(parts.total, abs=1e-9)


def test_a_parent_is_not_charged_for_its_childs_time():
    def make(seconds):
        steps = [
            Step("1", "agent", "agent", duration_s=seconds + 1),
            tool("search", parent="1", duration_s=seconds),
        ]
        return suite(lambda _: trial(steps=steps, latency_s=seconds + 1), 2)

    assert [(part.name, part.delta) for part in explained(make(1), make(3)).latency.by_step] == [
        ("search", 2)
    ]


def test_what_else_differs():
    runs = []
    for version in "12":
        step = Step("1", "model", "plan", model=f"model-{version}", prompt=f"support@{version}")
        run = make_run({"a": trial(steps=[step]), version: trial()}, graders=version)
        run.scripts["eval.py"].sdk = f"4.{version}"
        experiment = run.experiments["support"]
        experiment.dataset = Dataset("orders", version)
        experiment.metadata = {"temperature": int(version), "langfuse.git_sha": version, "team": "x"}
        runs.append(run)
    assert explained(*runs).differences == [
        "Models: `model-1` → `model-2`.",
        "Prompts: `support@1` → `support@2`.",
        "Dataset: `orders@1` → `orders@2`.",
        "Langfuse SDK: `4.1` → `4.2`.",
        "Metadata `temperature`: `1` → `2`.",
        "The policy's checks or judges changed.",
    ]


def test_a_dataset_read_later_with_the_same_cases_is_no_difference():
    runs = [make_run({"a": trial()}, dataset=Dataset("orders", f"2027-01-0{day}")) for day in (1, 2)]
    assert explained(*runs).differences == []
