"""A first policy's rules, drawn from the metrics of the last run."""

import json
import re
from dataclasses import dataclass

from agent_eval_action.baselines.local import latest_summary
from agent_eval_action.model.summary import Metric

# Only a name made of these words alone is taken to be better high. Any other is left to the user.
PLAINLY_GOOD = {"accuracy", "correct", "correctness", "exact", "match", "f1", "pass", "passed", "precision"}
PLAINLY_GOOD |= {"recall", "reward", "success", "faithfulness", "relevance", "helpfulness", "quality"}
NEUTRAL = {"answer", "task", "score", "rate", "is"}
HIGHER = 'better = "higher"'
ASK = f'# {HIGHER}  # or "lower"; stating it switches the gate on'


@dataclass
class Rule:
    name: str
    lines: list[str]

    @property
    def key(self) -> str:
        return (
            self.name
            if re.fullmatch(r"[A-Za-z0-9_-]+", self.name)
            else json.dumps(self.name, ensure_ascii=False)
        )


STARTER_RULES = [
    Rule(
        "accuracy",
        [f"{HIGHER}  # gate against the baseline", "primary = true", "min = 0.8  # an absolute floor"],
    ),
    Rule("tool_recall", [f"{HIGHER}  # built in: reads the dataset's `must_call`"]),
]


def rules_from_last_run() -> list[Rule]:
    if not (summary := latest_summary()):
        return []
    metrics = {name: metric for one in summary.experiments for name, metric in one.metrics.items()}
    rules = [Rule(name, lines) for name, metric in metrics.items() if (lines := _lines(name, metric))]
    if primary := next((rule for rule in rules if rule.lines[0] == HIGHER), None):
        primary.lines.insert(1, "primary = true")
    return rules


def _lines(name: str, metric: Metric) -> list[str]:
    if metric.value is None or name in ("tokens", "latency_s"):
        return []
    if name == "cost_usd":
        return [] if metric.note else ['better = "lower"', 'tolerance = "10%"']
    bounds = f"# min = {metric.value:.3g}  # the last run's value; `max` is a ceiling"
    if metric.kind == "run":
        return [bounds]
    words = set(re.split(r"[\W_]+", name.lower())) - NEUTRAL
    return [HIGHER if metric.better == "higher" or (words and words <= PLAINLY_GOOD) else ASK, bounds]
