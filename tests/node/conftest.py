import pytest

from tests.fakes.langfuse import FakeLangfuse
from tests.node.projects import SDKS, installed_sdk


@pytest.fixture(params=SDKS)
def sdk(request, tmp_path):
    """Makes the working directory a project that has the oldest, then the newest, SDK."""
    (tmp_path / "node_modules").symlink_to(installed_sdk(request.param))
    return request.param


@pytest.fixture
def newest_sdk(tmp_path):
    (tmp_path / "node_modules").symlink_to(installed_sdk("latest"))


@pytest.fixture
def langfuse():
    with FakeLangfuse() as server:
        yield server
