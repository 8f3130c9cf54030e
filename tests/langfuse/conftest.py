import json

import pytest


@pytest.fixture
def waits(monkeypatch):
    """The pauses that were asked for. None is taken."""
    asked = []
    monkeypatch.setattr("time.sleep", lambda seconds: seconds and asked.append(seconds))
    return asked


@pytest.fixture
def recorded(reference):
    def read(name):
        return json.loads((reference / "langfuse/recorded" / f"{name}.json").read_text(encoding="utf-8"))

    return read
