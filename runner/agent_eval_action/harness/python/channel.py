"""The line to our own process. The messages are defined in `model/events.py`."""

import json
import os
import queue
import signal
import sys
import threading
from collections.abc import Callable
from typing import Any

MARK = b"\x1e"
LAST_FLUSH_S = 3


class Channel:
    def __init__(self) -> None:
        # Private copies of both pipes, so that nothing the script reads or prints can touch them.
        self._replies_file = os.fdopen(os.dup(0), "rb")
        self._events = os.fdopen(os.dup(1), "wb")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        self._lock = threading.Lock()
        self._replies: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._known_variables: dict[Any, Any] = {}
        self.closing = False
        self.last_flush: Callable[[], None] = lambda: None
        threading.Thread(target=self._listen, daemon=True).start()

    def send(self, kind: str, **fields: Any) -> None:
        if _raw_environment() != self._known_variables:
            self.send_environment()
        self._write({"type": kind, **fields})

    def send_environment(self, secrets: dict[str, str] | None = None, sdk: str = "") -> None:
        self._known_variables = dict(_raw_environment())
        self._write({"type": "environment", "variables": {**os.environ, **(secrets or {})}, "sdk": sdk})

    def warn(self, message: str) -> None:
        self.send("warning", message=message)

    def receive(self) -> Any:
        return self._replies.get()

    def ask(self, kind: str, **fields: Any) -> Any:
        self.send(kind, **fields)
        return self.receive()

    def _write(self, event: dict[str, Any]) -> None:
        line = json.dumps(event, ensure_ascii=False).encode(errors="replace")
        try:
            with self._lock:
                self._events.write(MARK + line + b"\n")
                self._events.flush()
        except OSError:
            leave()

    def _listen(self) -> None:
        for line in self._replies_file:
            self._replies.put(json.loads(line))
        self.closing = True
        flush = threading.Thread(target=self.last_flush, daemon=True)
        flush.start()
        flush.join(LAST_FLUSH_S)
        leave()


def _raw_environment() -> Any:
    """Compared before every event, where decoding each variable would cost more than the event."""
    return getattr(os.environ, "_data", os.environ)


def leave() -> None:
    """End now, with whatever the script started: nobody is recording its agent calls."""
    if sys.platform != "win32" and os.getpgrp() == os.getpid():
        os.killpg(os.getpid(), signal.SIGKILL)
    os._exit(1)
