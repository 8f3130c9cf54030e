import functools
import subprocess
import sys

import pytest
from filelock import FileLock

from tests import scripting
from tests.support import ROOT

OTHER_SDKS = {
    "4.6": ("langfuse==4.6.*", "3.11"),
    "4.14": ("langfuse==4.14.*", "3.10"),
    "5": ("langfuse>=5,<6", "3.13"),
}


@pytest.fixture(
    scope="session", params=["ours", *(pytest.param(sdk, marks=pytest.mark.slow) for sdk in OTHER_SDKS)]
)
def python(request):
    """An interpreter with a Langfuse SDK. All but ours hold nothing of this project."""
    if request.param == "ours":
        return sys.executable
    requirement, version = OTHER_SDKS[request.param]
    folder = ROOT / ".tools" / f"sdk-{request.param}"
    folder.parent.mkdir(exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not folder.exists():
            subprocess.run(["uv", "venv", "--quiet", "--python", version, folder], check=True)
        install = ["uv", "pip", "install", "--quiet", "--compile-bytecode", "--upgrade", "--python", folder]
        subprocess.run([*install, requirement, "python-dotenv"], check=True)
    return str(folder / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python"))


@pytest.fixture
def run(python):
    return functools.partial(scripting.run, python=python)
