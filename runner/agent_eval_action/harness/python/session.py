"""What the parts of the harness share while one script runs."""

from typing import Any

from .channel import Channel
from .clients import Clients
from .masks import Masks
from .spans import Collector
from .values import has_ancestor, to_json


class Session:
    def __init__(self, channel: Channel, job: dict[str, Any]) -> None:
        self.channel = channel
        self.job = job
        self.masks = Masks()
        self.clients = Clients(channel, self.masks)
        self.collector = Collector()
        self.datasets: dict[str, dict[str, Any]] = {}  # those fetched from Langfuse, by id
        self.results: list[Any] = []  # what each `run_experiment` returned
        self.partial = False  # the script sees only some items, so its own scores stay off Langfuse
        self.sources = ""  # digest of the project's modules
        self.regression: dict[str, Any] | None = None
        self._warned: set[str] = set()

    def warn_once(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            self.channel.warn(message)

    def note_regression(self, error: BaseException) -> bool:
        """Keep the first `RegressionError`, be it the SDK's class or the script's own."""
        if not has_ancestor(error, "RegressionError"):
            return False
        result, metric = getattr(error, "result", None), getattr(error, "metric", None)
        self.regression = self.regression or {
            "name": type(error).__name__,
            "message": self.masks.text(str(error)),
            "metric": None if metric is None else str(metric),
            "value": self._figure(getattr(error, "value", None)),
            "threshold": self._figure(getattr(error, "threshold", None)),
            "position": next((n for n, known in enumerate(self.results) if known is result), None),
        }
        return True

    def _figure(self, value: Any) -> float | str | None:
        value = to_json(value)
        if value is None:
            return None
        return float(value) if isinstance(value, int | float) else self.masks.text(str(value))
