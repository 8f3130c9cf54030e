"""Steps that stay in their run file until they are needed. They hold most of a run's text."""

import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec

from agent_eval_action.errors import UserError
from agent_eval_action.model.runs import Step, Trial

StepsEdit = Callable[[list[Step]], list[Step]]


class _StepsOfTrial(msgspec.Struct):
    steps: list[Step] = []
    judge_steps: list[Step] = []


class _StepsOfLine(msgspec.Struct):
    trial: _StepsOfTrial


_decode = msgspec.json.Decoder(_StepsOfLine).decode


class StepReader:
    """Holds a run file open, so that its steps can still be read after it is moved or deleted."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._file = path.open("rb", buffering=0)
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)

    def detach(self, trial: Trial, start: int, size: int) -> None:
        """Drop a trial's steps from memory. Its line is at these bytes of the file."""
        for field in ("steps", "judge_steps"):
            if count := len(getattr(trial, field)):
                setattr(trial, field, StoredSteps(self, start, size, field, count))

    def read(self, start: int, size: int) -> _StepsOfTrial:
        with self._lock:
            self._file.seek(start)
            line = self._file.read(size)
        try:
            return _decode(line).trial
        except msgspec.DecodeError:
            raise UserError(f"{self._path} was overwritten after it was opened. Load it again.") from None


class StoredSteps(Sequence[Step]):
    """A trial's steps, whole. Each pass over them reads the file and gives new objects."""

    __slots__ = ("edits", "field", "length", "reader", "size", "start")

    def __init__(self, reader: StepReader, start: int, size: int, field: str, length: int) -> None:
        self.reader, self.start, self.size, self.field, self.length = reader, start, size, field, length
        self.edits: tuple[StepsEdit, ...] = ()

    def __iter__(self) -> Iterator[Step]:
        steps: list[Step] = getattr(self.reader.read(self.start, self.size), self.field)
        for edit in self.edits:
            steps = edit(steps)
        return iter(steps)

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: Any) -> Any:
        return list(self)[index]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    def __repr__(self) -> str:
        return repr(list(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)  # an open file cannot be pickled or copied


def edited(steps: Sequence[Step], edit: StepsEdit, added: int = 0) -> Sequence[Step]:
    """The steps after `edit`, which adds that many. Stored steps stay stored, and are edited when read."""
    if not isinstance(steps, StoredSteps):
        return edit(list(steps))
    later = StoredSteps(steps.reader, steps.start, steps.size, steps.field, len(steps) + added)
    later.edits = (*steps.edits, edit)
    return later
