"""What a rule has to say about an experiment."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Finding:
    # "regression" can be accepted by label; "threshold", the script's own `RegressionError`, cannot.
    kind: Literal["error", "threshold", "regression", "warning", "note"]
    text: str
    metric: str | None = None
    on_baseline: bool = False

    @property
    def blocks(self) -> bool:
        return self.kind in ("error", "threshold", "regression")
