import os
import subprocess
import sys

import pytest

from tests.support import ROOT


@pytest.fixture(scope="session")
def environment():
    """Makes a Python environment with these packages, kept between runs, and returns its interpreter."""

    def make(name, *packages):
        folder = ROOT / ".tools" / name
        python = folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
        if not python.exists():
            subprocess.run(["uv", "venv", "--quiet", "--python", sys.executable, folder], check=True)
        subprocess.run(["uv", "pip", "install", "--quiet", "--python", python, *packages], check=True)
        return python

    return make
