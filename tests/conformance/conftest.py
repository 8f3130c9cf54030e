from pathlib import Path

import pytest

from tests.conformance.harnesses import Harness
from tests.conformance.sdks import (
    NODE_VERSIONS,
    PYTHON_VERSIONS,
    node_modules_with,
    python_with,
    slow_unless_ours,
)

HARNESSES = [
    *(slow_unless_ours("python", version) for version in PYTHON_VERSIONS),
    *(slow_unless_ours(style, version) for style in ("require", "import") for version in NODE_VERSIONS),
]


@pytest.fixture(params=HARNESSES)
def harness(request):
    """Python, Node with `require`, and Node with ES modules, each on every tested SDK."""
    style, version = request.param
    if style == "python":
        return Harness(style, ["--python", python_with(version)])
    Path("node_modules").symlink_to(node_modules_with(version))
    return Harness(style)


@pytest.fixture(params=["offline", "online"])
def maybe_langfuse(request):
    return request.getfixturevalue("langfuse") if request.param == "online" else None
