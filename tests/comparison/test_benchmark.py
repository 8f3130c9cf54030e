import subprocess
import sys

import pytest

from tests.support import ROOT


@pytest.mark.slow
def test_the_gate_meets_its_targets_on_simulated_pull_requests():
    subprocess.run(
        [sys.executable, ROOT / "benchmarks" / "gate.py", "--pull-requests", "100", "--allow-noise"],
        check=True,
    )
