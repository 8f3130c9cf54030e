"""How often the gate blocks simulated pull requests: `python benchmarks/gate.py [--pull-requests N]`.

Only the agent is simulated. Each verdict comes from the product's `compare` and `Confirmation`.
Exits with 1 if a target is missed.
"""

import argparse
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from zlib import crc32

import numpy as np

from agent_eval_action.comparison.compare import compare
from agent_eval_action.comparison.rules.suspects import Confirmation
from agent_eval_action.comparison.verdict import Gate, Verdict
from agent_eval_action.model.baseline import Baseline
from agent_eval_action.model.policy import MetricRule, Policy
from agent_eval_action.model.runs import Case, Experiment, Run, Score, Script, Trial

# The mean pass rate, and the correlation between two trials of one case.
SUITES = {"flaky": (0.42, 0.40), "steady": (0.85, 0.75)}
GRADED = [f"graded_{number}" for number in range(5)]
CHECKS = [f"check_{number}" for number in range(3)]
ONE_METRIC = Policy(metrics={"success": MetricRule(better="higher", primary=True)})
TWELVE_METRICS = Policy(
    metrics=ONE_METRIC.metrics
    | {name: MetricRule(better="higher") for name in GRADED + CHECKS}
    | {name: MetricRule(better="lower") for name in ("tool_calls", "tokens", "cost_usd")}
)


@dataclass(frozen=True)
class Scenario:
    suite: str
    cases: int
    stored: int = 1  # the baseline's trials of each case
    trials: int = 1
    broken: float = 0.0  # the mean pass rate lost to cases that now always fail
    diffuse: float = 0.0  # the mean pass rate lost evenly
    cost: float = 1.0
    metrics: int = 1


@dataclass
class Agent:
    rates: np.ndarray
    effort: np.ndarray  # some cases take more steps and tokens than others
    cost: float
    metrics: int
    random: np.random.Generator

    def answer(self, case: int) -> Trial:
        passed = bool(self.random.random() < self.rates[case])
        scores = [Score("success", passed, "boolean")]
        if self.metrics == 1:
            return Trial(scores=scores)
        # The other metrics move with success and with one another.
        shared, *own = self.random.standard_normal(11).tolist()
        noise = [0.6 * shared + 0.8 * draw for draw in own]
        scores += [Score(name, min(1, max(0, 0.55 + 0.25 * passed + 0.15 * noise.pop()))) for name in GRADED]
        scores += [Score(name, noise.pop() + passed > -0.8, "boolean") for name in CHECKS]
        effort = self.effort[case] * np.exp(-0.35 * noise.pop())
        scores.append(Score("tool_calls", round(5 * effort)))
        runaway = 10 if self.random.random() < 0.02 else 1
        tokens = round(20_000 * effort * np.exp(0.05 * noise.pop()) * runaway)
        return Trial(scores=scores, tokens=tokens, cost_usd=tokens * 2e-6 * self.cost)

    def run(self, trials: int) -> Run:
        cases = {
            str(case): Case(str(case), planned=trials, trials=[self.answer(case) for _ in range(trials)])
            for case in range(len(self.rates))
        }
        return Run(
            "simulated",
            datetime(2027, 1, 1, tzinfo=UTC),
            scripts={"": Script("", finished=True)},
            experiments={"suite": Experiment("suite", cases=cases)},
        )


def agents(scenario: Scenario, random: np.random.Generator) -> tuple[Agent, Agent]:
    if scenario.suite == "deterministic":
        rates = np.ones(scenario.cases)
    else:
        mean, correlation = SUITES[scenario.suite]
        weight = 1 / correlation - 1
        rates = random.beta(mean * weight, (1 - mean) * weight, scenario.cases)
    changed = rates * max(0, 1 - scenario.diffuse / rates.mean())
    # Cases come in random order, so break them from the first until the loss is nearest the one wanted.
    lost = np.concatenate([[0], rates.cumsum()]) / scenario.cases
    changed[: np.abs(lost - scenario.broken).argmin()] = 0
    base = Agent(rates, random.lognormal(0, 0.6, scenario.cases), 1.0, scenario.metrics, random)
    return base, replace(base, rates=changed, cost=scenario.cost)


def verdict_of(candidate: Run, baseline: Run, policy: Policy) -> Verdict:
    return compare(candidate, Baseline("found", runs=(baseline,)), Gate(policy))


def pull_request(scenario: Scenario, random: np.random.Generator) -> tuple[bool, int]:
    """Whether the gate blocks, and the agent calls that it took."""
    base, candidate = agents(scenario, random)
    baseline, run = base.run(scenario.stored), candidate.run(scenario.trials)
    policy = ONE_METRIC if scenario.metrics == 1 else TWELVE_METRICS
    experiment = run.experiments["suite"]
    while (verdict := verdict_of(run, baseline, policy)).wanted:
        [request] = verdict.wanted
        confirmation = Confirmation(experiment, request.flips, request.budget)
        side, wanted = request.side, confirmation.wanted(request.side)
        for turn in range(max(wanted.values())):  # in rounds, as the harness does
            for key, most in wanted.items():
                if turn < most and confirmation.needs(side, key):
                    experiment.cases[key].trials_of(side).append(
                        (base if side == "base" else candidate).answer(int(key))
                    )
    if verdict.status == "error":
        raise RuntimeError(verdict.findings)
    return verdict.status == "regression", sum(len(case.all_trials) for case in experiment.cases.values())


def seeded(scenario: Scenario) -> np.random.Generator:
    return np.random.default_rng(crc32(repr(scenario).encode()))


def simulate(scenario: Scenario, pull_requests: int) -> tuple[float, float]:
    """The share blocked, and the mean number of agent calls."""
    random = seeded(scenario)
    blocked, calls = np.mean([pull_request(scenario, random) for _ in range(pull_requests)], axis=0)
    return float(blocked), float(calls)


def uniform_calls(scenario: Scenario, power: float, pull_requests: int) -> float:
    """The candidate calls at which plain repeats reach `power`, between whole numbers of trials.

    They get the whole 5% for the test of the mean, and as many stored trials as their own for free.
    """
    random, reached = seeded(scenario), 0.0
    for trials in range(1, 20):
        blocked = 0
        for _ in range(pull_requests):
            base, candidate = agents(scenario, random)
            [summary] = verdict_of(candidate.run(trials), base.run(trials), ONE_METRIC).experiments
            blocked += summary.metrics["success"].p_value <= 0.05
        if (now := blocked / pull_requests) >= power:
            return scenario.cases * (trials - (now - power) / (now - reached))
        reached = now
    raise RuntimeError("plain repeats never reached that power")


def targets(pull_requests: int) -> Iterator[tuple[str, str, str, bool]]:
    """What is measured, its target, the figure, and whether it is met."""
    for cases, stored, trials in ((20, 1, 1), (50, 1, 1), (50, 5, 1), (20, 3, 3), (200, 1, 1)):
        blocked, _ = simulate(Scenario("flaky", cases, stored, trials, metrics=12), pull_requests)
        name = f"False blocks, 12 metrics, {cases} flaky cases, {stored} stored and {trials} new trials"
        yield name, "≤ 5%", f"{blocked:.1%}", blocked <= 0.05
    for broken in (1, 2):
        blocked, calls = simulate(Scenario("deterministic", 20, broken=broken / 20), pull_requests)
        name = f"{broken} of 20 deterministic cases broken"
        yield name, "100%", f"{blocked:.1%}, with {calls - 20:.0f} re-runs", blocked == 1
    blocked, _ = simulate(Scenario("steady", 50, broken=0.1), pull_requests)
    yield "10-point break, 50 steady cases", "≥ 98%", f"{blocked:.1%}", blocked >= 0.98
    flaky_break = Scenario("flaky", 50, broken=0.1)
    blocked, calls = simulate(flaky_break, pull_requests)
    yield "10-point break, 50 flaky cases", "≥ 80%", f"{blocked:.1%}", blocked >= 0.8
    uniform = uniform_calls(flaky_break, blocked, pull_requests)
    figure = f"{calls / uniform:.0%} ({calls:.0f} against {uniform:.0f})"
    yield "Its agent calls, against plain repeats of equal power", "< 50%", figure, calls < uniform / 2
    blocked, _ = simulate(Scenario("flaky", 200, 5, diffuse=0.1), pull_requests)
    yield "10-point even drop, 200 flaky cases, 5 stored", "≥ 85%", f"{blocked:.1%}", blocked >= 0.85
    blocked, _ = simulate(Scenario("flaky", 50, cost=1.5, metrics=12), pull_requests)
    yield "Cost up 50%, 50 cases, 12 metrics", "≥ 80%", f"{blocked:.1%}", blocked >= 0.8
    for stored, most in ((1, 1.5), (5, 1.05)):
        _, calls = simulate(Scenario("flaky", 200, stored), pull_requests)
        name = f"Calls per case, unchanged agent, 200 flaky cases, {stored} stored"
        yield name, f"≤ {most}", f"{calls / 200:.2f}", calls / 200 <= most
    blocked, _ = simulate(Scenario("flaky", 50, diffuse=0.1), pull_requests)
    yield "10-point even drop, 50 flaky cases, 1 stored", "none", f"{blocked:.1%}", True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pull-requests", type=int, default=1000, help="simulated for each row")
    print("| Scenario | Target | Measured |\n|---|---|---|")
    missed = False
    for name, target, figure, met in targets(parser.parse_args().pull_requests):
        print(f"| {name} | {target} | {figure}{'' if met else ' MISSED'} |", flush=True)
        missed |= not met
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
