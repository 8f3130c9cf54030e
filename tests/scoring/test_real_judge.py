"""The judge against llama.cpp. The model is too small to judge well, and gives real bad replies."""

import shutil
import socket
import subprocess
import time
from contextlib import closing, suppress
from pathlib import Path

import httpx
import pytest

from agent_eval_action.model.runs import Case, Trial
from agent_eval_action.scoring.graders.judges import Judges
from agent_eval_action.scoring.pricing import Prices
from tests.fakes.model import FakeModel
from tests.scoring.builders import AT, policy
from tests.support import ROOT

pytestmark = pytest.mark.slow

CASE = Case("capital", input="What is the capital of France?", expected="Paris")
ANSWERS = ["Paris", "It is Lyon."]


@pytest.fixture(scope="module")
def llama(environment):
    if not (server := shutil.which("llama-server")):
        pytest.fail("llama-server is not on PATH. Install llama.cpp, for example from conda-forge.")
    weights = ROOT / ".tools" / "smollm2-135m-instruct.gguf"
    if not weights.exists():
        python = environment("gguf", "gguf", "huggingface-hub", "ml-dtypes", "safetensors")
        partial = weights.with_suffix(".partial")
        subprocess.run([python, Path(__file__).parent / "scripts/make_gguf.py", partial], check=True)
        partial.rename(weights)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = f"--host 127.0.0.1 --port {port} --threads 1 --parallel 1 --ctx-size 2048 --n-predict 64"
    with subprocess.Popen(
        [server, "--model", weights, *options.split()], stderr=subprocess.DEVNULL
    ) as process:
        try:
            while process.poll() is None and not is_ready(f"http://127.0.0.1:{port}"):
                time.sleep(0.2)
            assert process.poll() is None, "llama-server exited"
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            process.kill()


def is_ready(url):
    with suppress(httpx.TransportError):
        return httpx.get(f"{url}/health").is_success


def judged(base_url, rules=""):
    declared = (
        f'[judges.judge_correctness]\nmodel = "smol"\nbase_url = "{base_url}"\ntimeout_s = 240\n{rules}'
    )
    with closing(
        Judges(policy(declared), Prices({"smol": dict.fromkeys(("input", "cache_read", "output"), 1)}, AT))
    ) as judges:
        grades = [future.result() for future in [judges.submit(CASE, Trial(output=text)) for text in ANSWERS]]
    for one in grades:
        print(one.scores, one.failures)
        assert one.judge_cost_usd == pytest.approx(sum(sum(s.usage.values()) for s in one.judge_steps) / 1e6)
        assert one.judge_cost_usd > 0
        assert len(one.scores) + len(one.failures) == 1
        assert all(failure.name == "MalformedReply" for failure in one.failures)
    return [score.value for one in grades for score in one.scores]


@pytest.mark.parametrize(
    ("rules", "allowed"),
    [("", {True, False}), ('score = "categorical"\ncategories = ["right", "wrong"]', {"right", "wrong"})],
)
def test_structured_output_gives_verdicts(llama, rules, allowed):
    scores = judged(llama, rules)
    assert scores
    assert set(scores) <= allowed


def test_free_text_gives_a_verdict_or_a_failure(llama):
    def without_structured_output(body):
        if "response_format" in body:
            return 400, {"error": {"message": "response_format is not supported"}}
        return 200, httpx.post(f"{llama}/chat/completions", json=body, timeout=240).content

    with FakeModel(without_structured_output) as gateway:
        assert set(judged(gateway.base_url)) <= {True, False}
