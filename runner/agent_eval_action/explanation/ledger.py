"""Where one side's money, tokens or time go, as means per case."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from agent_eval_action.record.model import Step, Trial

OUTSIDE = "outside any step"
NO_MODEL = "no model"
NOT_ITEMISED = "not itemised"


@dataclass(slots=True)
class Account:
    """The calls of one step name on one model."""

    calls: float = 0.0
    amount: float = 0.0
    by_token_kind: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    tokens: dict[str, float] = field(default_factory=lambda: defaultdict(float))


class Ledger:
    """`metric` is `cost_usd`, `tokens` or `latency_s`. Every case weighs the same, whatever its trials."""

    def __init__(self, metric: str, cases: list[list[Trial]]) -> None:
        self.total = 0.0
        self.accounts: dict[tuple[str, str], Account] = defaultdict(Account)
        for trials in cases:
            weight = 1 / (len(cases) * len(trials))
            for trial in trials:
                self.total += weight * getattr(trial, metric)
                for step, amount, by_token_kind in _ENTRIES[metric](trial):
                    account = self.accounts[step.name, step.model or NO_MODEL]
                    account.calls += weight
                    account.amount += weight * amount
                    for kind, part in by_token_kind.items():
                        account.by_token_kind[kind] += weight * part
                    for kind, tokens in step.usage.items():
                        account.tokens[kind] += weight * tokens
        self.calls = sum(account.calls for account in self.accounts.values())
        self.in_steps = sum(account.amount for account in self.accounts.values())
        self.tokens = sum(sum(account.tokens.values()) for account in self.accounts.values())

    def by_step(self, of: Callable[[Account], float] = lambda account: account.amount) -> dict[str, float]:
        return _sums((step, of(account)) for (step, _), account in self.accounts.items())

    def by_model(self, of: Callable[[Account], float] = lambda account: account.amount) -> dict[str, float]:
        return _sums((model, of(account)) for (_, model), account in self.accounts.items())

    def by_token_kind(self) -> dict[str, float]:
        return _sums(part for account in self.accounts.values() for part in account.by_token_kind.items())


def _sums(parts: Iterator[tuple[str, float]]) -> dict[str, float]:
    sums: dict[str, float] = defaultdict(float)
    for name, amount in parts:
        sums[name] += amount
    return dict(sums)


Entries = list[tuple[Step, float, dict[str, float] | dict[str, int]]]


def _costs(trial: Trial) -> Entries:
    return [(step, step.cost_usd, step.cost_by_bucket) for step in trial.steps if step.cost_usd]


def _tokens(trial: Trial) -> Entries:
    return [(step, sum(step.usage.values()), step.usage) for step in trial.steps if step.usage]


def _times(trial: Trial) -> Entries:
    """Each step's time without its children's. Steps that overlap are scaled down to fit the trial."""
    in_children: dict[str | None, float] = defaultdict(float)
    for step in trial.steps:
        in_children[step.parent] += step.duration_s or 0
    own = [
        (step, max(step.duration_s - in_children.get(step.id, 0), 0))
        for step in trial.steps
        if step.duration_s is not None
    ]
    busy = sum(time for _, time in own)
    scale = min(1, (trial.latency_s or 0) / busy) if busy else 1
    return [(step, time * scale, {}) for step, time in own]


_ENTRIES = {"cost_usd": _costs, "tokens": _tokens, "latency_s": _times}
