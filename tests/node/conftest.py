import pytest

from tests.conformance.sdks import NODE_VERSIONS, node_modules_with


@pytest.fixture(params=NODE_VERSIONS)
def sdk(request, tmp_path):
    """Makes the working directory a project that has the oldest, then the newest, SDK."""
    (tmp_path / "node_modules").symlink_to(node_modules_with(request.param))


@pytest.fixture
def newest_sdk(tmp_path):
    (tmp_path / "node_modules").symlink_to(node_modules_with(NODE_VERSIONS[-1]))
