"""Privacy in Python scripts. tests/conformance has what holds in both languages."""

import json
import subprocess

import pytest

from tests.conformance.harnesses import Harness, run
from tests.conformance.test_privacy import PRIVATE, PYTHON_EVERYWHERE, assert_hidden_yet_measured
from tests.scripting import everything_written, only, script, trials
from tests.support import write


def test_a_reply_keeps_only_the_names_of_its_tools_where_step_text_is_withheld():
    write("agent-eval.toml", "step_text = false")
    script("""
        def task(*, item, **more):
            text = os.path.join("PRIV", "ATE")
            return {"answer": "ok", "tools": ["a", {"name": "b", "arguments": {"q": text}, "result": text, "error": text}]}

        def experiment(context):
            context.run_experiment(name="x", data=items(1), task=task)
    """)
    (trial,) = run("eval.py", expect=0).trials
    assert (trial.output, trial.output_faithful) == ({"answer": "ok", "tools": ["a", {"name": "b"}]}, False)
    assert "PRIV" not in everything_written("out")


def test_a_span_mask_covers_everything_too(python):
    if subprocess.run(
        [python, "-c", "from langfuse.types import OtelSpanPatch"], capture_output=True
    ).returncode:
        pytest.skip("this SDK has no mask_otel_spans")
    harness = Harness("python", ["--python", python])
    harness.script(
        PYTHON_EVERYWHERE,
        "",
        """
    from langfuse.types import MaskOtelSpansResult, OtelSpanPatch

    def mask(*, params):
        def patch(span):
            texts = {k: v.replace(os.environ["PLAIN"], "<email>") for k, v in span.attributes.items() if isinstance(v, str)}
            return OtelSpanPatch(set_attributes=texts)
        return MaskOtelSpansResult(span_patches={key: patch(span) for key, span in params.spans.items()})

    Langfuse(mask_otel_spans=mask)""",
    )
    assert_hidden_yet_measured(harness)


def test_a_public_repository_keeps_digests_of_steps_and_the_script_gets_no_token(run, monkeypatch, capfd):
    monkeypatch.setenv(
        "GITHUB_EVENT_PATH", str(write("event.json", json.dumps({"repository": {"private": False}})))
    )
    for name in ("GITHUB_ACTIONS", "GITHUB_OUTPUT", "AGENT_EVAL_INPUT_PATH"):
        monkeypatch.setenv(name, "true")
    monkeypatch.setenv("UNDER_ANY_NAME", "ghs_given_to_us")
    script("""
        def task(*, item, **more):
            print("::error::forged")
            get_client().start_observation(name="find", as_type="tool", input={"q": "system prompt"}).end()
            return [name for name in ("GITHUB_OUTPUT", "AGENT_EVAL_INPUT_PATH", "UNDER_ANY_NAME") if name in os.environ]

        def experiment(context):
            context.run_experiment(name="x", data=items(1), task=task)
    """)
    outcome = run(withheld_secrets=["ghs_given_to_us"])
    (trial,) = trials(outcome)
    assert trial.output == [] and trial.steps[0].arguments_digest
    assert "system prompt" not in everything_written(outcome.folder)
    opening, printed, closing = capfd.readouterr().out.split()
    assert printed == "::error::forged" and closing == f"::{opening.removeprefix('::stop-commands::')}::"


def test_masked_text_is_not_quoted_by_a_schema(run):
    script(f"""
        Langfuse(mask=lambda data, **more: "<email>" if data == "{PRIVATE}" else data)

        def experiment(context):
            context.run_experiment(name="x", data=[{{"input": "{PRIVATE}"}}], task=echo)
    """)
    write("agent-eval.toml", 'dataset_schema = "schema.json"')
    write("schema.json", '{"properties": {"input": {"maxLength": 3}}}')
    outcome = run()
    assert "maxLength" in only(outcome).reasons[0] and PRIVATE not in everything_written(outcome.folder)
