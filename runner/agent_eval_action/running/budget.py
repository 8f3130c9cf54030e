"""What may cut a run short or slow it down: cancellation, a spend cap, a rate cap."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from agent_eval_action.model.policy import Policy
from agent_eval_action.model.runs import Step, Trial


class Limits:
    """Shared by every script and pass of one command."""

    def __init__(self, policy: Policy) -> None:
        self.cancelled = False
        self.spent_usd = 0.0
        self.exhausted: str | None = None  # why no more cases may start
        self.paced = bool(policy.max_spend_usd or policy.max_cases_per_minute)
        self._cap_usd = policy.max_spend_usd
        self._gap_s = 60 / policy.max_cases_per_minute if policy.max_cases_per_minute else 0.0
        self._next_start = 0.0
        self._finished = 0

    def count(self, trial: Trial) -> None:
        self._finished += 1
        self.spend([*trial.steps, *trial.judge_steps])
        if self._cap_usd and trial.cost_usd is None and not trial.crashed:
            self.exhausted = (
                f"The spend cap cannot be kept, because the cost is unknown ({trial.cost_note}). "
                "Report or price the model's usage, or lift the cap."
            )

    def spend(self, steps: list[Step]) -> None:
        self.spent_usd += sum(step.cost_usd or 0.0 for step in steps)
        if self._cap_usd and self.spent_usd >= self._cap_usd:
            self.exhausted = (
                f"The spend cap of ${self._cap_usd:g} was reached. Continue with --resume, or raise the cap."
            )

    def must_wait(self, running: int) -> bool:
        """Whether the running cases may use up the cap. Until one has finished, any might."""
        if not self._cap_usd or not running or self.exhausted:
            return False
        return not self._finished or self.spent_usd * (1 + running / self._finished) >= self._cap_usd

    def take_turn(self) -> float:
        """Seconds until the next case may start."""
        now = time.monotonic()
        start = max(now, self._next_start)
        self._next_start = start + self._gap_s
        return start - now

    @contextmanager
    def cancellable(self) -> Iterator[None]:
        """Turn the first Ctrl-C or SIGTERM into an incomplete run with a report."""

        def cancel(number: int, frame: Any) -> None:
            if self.cancelled and number == signal.SIGINT:
                raise KeyboardInterrupt
            self.cancelled = True

        on_main = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGINT, signal.SIGTERM) if on_main else ()
        earlier = {number: signal.signal(number, cancel) for number in numbers}
        try:
            yield
        finally:
            for number, handler in earlier.items():
                signal.signal(number, handler)
