import functools

import pytest

from tests import scripting
from tests.conformance.sdks import PYTHON_VERSIONS, python_with, slow_unless_ours


@pytest.fixture(params=map(slow_unless_ours, PYTHON_VERSIONS))
def python(request):
    return python_with(request.param)


@pytest.fixture
def run(python):
    return functools.partial(scripting.run, python=python)
