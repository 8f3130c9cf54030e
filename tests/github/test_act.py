"""action.yml under `act`. As act tries the network when it starts, each scenario runs in a namespace
that has loopback alone, with the fakes inside. What the jobs will install is cached here first."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from agent_eval_action.running.node_sdk import install_sdk
from tests.github.project import git
from tests.support import ROOT, write

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="needs network namespaces"),
]

SCENARIOS = ROOT / "tests/github/act_scenarios.py"
CACHES = {"UV_CACHE_DIR": str(ROOT / ".tools/act/uv"), "npm_config_cache": str(ROOT / ".tools/act/npm")}


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    for program in ("act", "node", "npm", "uv", "unshare", "ip"):
        assert shutil.which(program), f"Put {program} on PATH. conda-forge has act and nodejs."
    folder = tmp_path_factory.mktemp("act")

    # What a runner would download: the repository, without what git ignores.
    for name in git(ROOT, "ls-files", "-z", "--cached", "--others", "--exclude-standard").split("\0"):
        if (ROOT / name).is_file():
            (folder / "action" / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / "action" / name)

    def call(*command, **env):
        subprocess.run(command, check=True, cwd=folder, env={**os.environ, **CACHES, **env})

    call("uv", "venv", "--quiet", "--python", sys.executable, "python")
    call(
        "uv", "pip", "install", "--quiet", "--compile-bytecode", "--python", "python/", "langfuse>=4.6", "uv"
    )
    call("uv", "venv", "--quiet", "--python", sys.executable, "poetry")
    call("uv", "pip", "install", "--quiet", "--python", "poetry/", "poetry")
    # Hosted runners have pipx. This one can give only what is installed here.
    write(folder / "poetry/bin/pipx", '#!/bin/sh\ntest "$*" = "install poetry"\n').chmod(0o755)
    runner = {"RUNNER_TEMP": str(folder), "RUNNER_OS": "Linux", "GITHUB_OUTPUT": os.devnull}
    path = f"{folder}/python/bin:{sys.base_prefix}/bin:{os.environ['PATH']}"
    call("bash", "action/launcher/install.sh", GITHUB_ACTION_PATH=str(folder / "action"), PATH=path, **runner)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("npm_config_cache", CACHES["npm_config_cache"])
        install_sdk(folder / "node", "latest")
    return folder


@pytest.mark.parametrize("scenario", re.findall(r"^def (test_\w+)", SCENARIOS.read_text("utf-8"), re.M))
def test_under_act(prepared, scenario, tmp_path):
    namespace = ["unshare", "--net", *["--map-root-user"] * (os.geteuid() != 0)]
    pytest_command = [sys.executable, "-m", "pytest", "-q", "--tb=short", f"--basetemp={tmp_path}/inside"]
    done = subprocess.run(
        [
            *namespace,
            "sh",
            "-c",
            'ip link set lo up && exec "$@"',
            "sh",
            *pytest_command,
            f"{SCENARIOS}::{scenario}",
        ],
        env={**os.environ, **CACHES, "ACT_PREPARED": str(prepared)},
        capture_output=True,
        encoding="utf-8",
    )
    assert done.returncode == 0, done.stdout + done.stderr
