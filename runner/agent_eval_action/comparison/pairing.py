"""An experiment beside its baseline: which cases can be compared, and what each score means."""

from functools import cached_property
from typing import TYPE_CHECKING

from agent_eval_action.comparison.readings import Readings
from agent_eval_action.policy import Policy
from agent_eval_action.record.model import USAGE_METRICS, Experiment
from agent_eval_action.summary import Direction

if TYPE_CHECKING:
    from agent_eval_action.comparison.samples import Samples


class Pair:
    """With no baseline, `before` is empty and no case is shared."""

    def __init__(self, experiment: Experiment, earlier: Experiment | None) -> None:
        self.experiment = experiment
        self.earlier = earlier
        self.after = Readings(experiment)
        self.before = Readings(earlier or Experiment(""))
        now, then = self.after.cases, self.before.cases
        self.added = [key for key in now if key not in then] if earlier else []
        self.removed = [key for key in then if key not in now]
        self.edited: list[str] = []
        self.shared: list[str] = []
        for key, case in now.items():
            if (old := then.get(key)) is None:
                continue
            if case.digest and old.digest and case.digest != old.digest:
                self.edited.append(key)
            elif case.trials and len(old.trials) > self.before.crashes.get(key, 0):
                self.shared.append(key)

    @cached_property
    def samples(self) -> "Samples":
        from agent_eval_action.comparison.samples import Samples  # NumPy loads only to compare

        return Samples(self)

    def rules(self, policy: Policy) -> Policy:
        """The policy for this experiment. Renaming an experiment does not shed its rules."""
        renamed = self.earlier and self.experiment.name not in policy.experiments
        return policy.for_experiment(self.earlier.name if self.earlier and renamed else self.experiment.name)

    def direction(self, name: str, policy: Policy) -> Direction | None:
        if (rule := policy.metrics.get(name)) and rule.better:
            return rule.better
        if name in USAGE_METRICS:
            return "lower"
        return "higher" if name in self.after.checks else None

    def pass_fail(self, name: str) -> bool:
        return name not in USAGE_METRICS and name not in self.after.graded and name not in self.before.graded

    def passing_value(self, name: str, policy: Policy) -> float:
        """What a pass is on a pass/fail score: 1, unless the policy wants the score low."""
        rule = policy.metrics.get(name)
        if rule is None:
            return 1
        if rule.better:
            return float(rule.better == "higher")
        capped = any(limit is not None for limit in (rule.max, rule.case_max, rule.p95_max))
        floored = any(limit is not None for limit in (rule.min, rule.case_min, rule.p95_min))
        return float(floored or not capped)

    def deciding(self, policy: Policy) -> dict[str, float]:
        """The scores that say whether a case passed, each with its passing value.

        Those that the policy names; else the team's own; else the built-in checks.
        """
        names = [name for name in self.after.scores if self.pass_fail(name)]
        named = [name for name in names if name in policy.metrics]
        own = [name for name in names if name not in self.after.checks]
        return {name: self.passing_value(name, policy) for name in named or own or names}

    def worst(self, name: str, better: Direction) -> float:
        """What a crashed trial counts as: a failure, or else the worst value seen on either side."""
        seen = [0.0, 1.0] if self.pass_fail(name) else self.after.by_trial(name) + self.before.by_trial(name)
        return min(seen) if better == "higher" else max(seen)

    def counting_crashes(self, name: str, better: Direction) -> dict[str, float]:
        """Each case's mean, with its crashed trials at their worst wherever the score would have applied."""
        values = self.after.by_case(name)
        if name in USAGE_METRICS or not self.after.crashes:
            return values
        universal = all(key in values for key in self.after.means if key not in self.after.crashes)
        worst, counted = self.worst(name, better), dict(values)
        for key, crashes in self.after.crashes.items():
            if universal or key in values or key in self.before.by_case(name):
                scored = [row[name] for row in self.after.trials[key] if name in row]
                counted[key] = (sum(scored) + crashes * worst) / (len(scored) + crashes)
        return counted
