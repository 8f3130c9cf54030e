"""Secrets, masked text and withheld text reach no output."""

import json
import subprocess

import pytest

from tests.scripting import CALL_USD, everything_written, only, script, trials
from tests.support import write

EVERYWHERE = """
    def task(*, item, **more):
        call_model(input=[{"role": "user", "content": TEXT}], output=TEXT)
        with get_client().start_as_current_observation(name="find", as_type="tool", input={"q": TEXT}) as span:
            span.update(level="ERROR", status_message=TEXT)
        attributes = {"openinference.span.kind": "TOOL", "tool.name": "other", "input.value": TEXT, "output.value": TEXT}
        trace.get_tracer("vendor").start_span("other", attributes=attributes).end()
        if item["input"][0] == 1:
            raise ValueError(TEXT)
        return {"answer": f"write to {TEXT}"}

    def judge(**more):
        return [
            Evaluation(name="ok", value=1, comment=TEXT, metadata={"saw": TEXT}),
            Evaluation(name="remark", value=TEXT, data_type="TEXT"),
        ]

    def experiment(context):
        metadata = {"customer": TEXT, "expect": {"keywords": [TEXT, "absent"]}}
        data = [{"input": [n, TEXT], "expected_output": TEXT, "metadata": metadata} for n in range(2)]
        result = context.run_experiment(name="x", data=data, task=task, evaluators=[judge], run_evaluators=[judge])
        raise RegressionError(result=result, message=TEXT)
"""
PRIVATE = "ada@example.com"


def everywhere(setup):
    script(f"\n    from opentelemetry import trace\n    TEXT = os.environ['PLAIN']\n{setup}\n{EVERYWHERE}")


def assert_hidden_yet_measured(outcome):
    assert PRIVATE not in everything_written(outcome.folder)
    summary = only(outcome)
    assert summary.has_regression and summary.errored == 1
    assert summary.metrics["keyword_hit"].value == 0.5
    assert summary.metrics["cost_usd"].value == pytest.approx(CALL_USD)
    assert not trials(outcome)[0].output_faithful


def test_a_secret_that_the_script_loads_is_removed(run):
    everywhere("    os.environ['VENDOR_API_KEY'] = TEXT\n    os.environ['DB_PASSWORD'] = 'langfuse'")
    assert_hidden_yet_measured(run(environment={"PLAIN": PRIVATE}))


def test_the_scripts_mask_covers_what_the_sdk_leaves_out(run):
    everywhere("""
    import json
    Langfuse(mask=lambda data, **more: json.loads(json.dumps(data).replace(TEXT, "<email>")))""")
    assert_hidden_yet_measured(run(environment={"PLAIN": PRIVATE}))


def test_a_span_mask_covers_everything_too(run, python):
    if subprocess.run(
        [python, "-c", "from langfuse.types import OtelSpanPatch"], capture_output=True
    ).returncode:
        pytest.skip("this SDK has no mask_otel_spans")
    everywhere("""
    from langfuse.types import MaskOtelSpansResult, OtelSpanPatch

    def mask(*, params):
        def patch(span):
            texts = {k: v.replace(TEXT, "<email>") for k, v in span.attributes.items() if isinstance(v, str)}
            return OtelSpanPatch(set_attributes=texts)
        return MaskOtelSpansResult(span_patches={key: patch(span) for key, span in params.spans.items()})

    Langfuse(mask_otel_spans=mask)""")
    assert_hidden_yet_measured(run(environment={"PLAIN": PRIVATE}))


def test_one_setting_withholds_all_case_text(run):
    everywhere("")
    shown = run(environment={"PLAIN": PRIVATE})
    assert PRIVATE in everything_written(shown.folder)
    write("agent-eval.toml", "case_text = false")
    assert_hidden_yet_measured(run(environment={"PLAIN": PRIVATE}, baseline=[str(shown.folder)]))


def test_masked_arguments_are_not_taken_for_a_repeat(run):
    script("""
        Langfuse(mask=lambda data, **more: {"to": "<email>"} if isinstance(data, dict) and "to" in data else data)

        def task(*, item, **more):
            for address in ("a@example.com", "b@example.com"):
                get_client().start_observation(name="send", as_type="tool", input={"to": address}).end()

        def experiment(context):
            context.run_experiment(name="x", data=[{"input": 1, "metadata": {"expect": {"must_call": ["send"]}}}], task=task)
    """)
    assert only(run()).metrics["no_redundant_calls"].value == 1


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


def test_masked_text_is_neither_quoted_by_a_schema_nor_failed_by_a_step_check(run):
    script(f"""
        Langfuse(mask=lambda data, **more: "<email>" if data == "{PRIVATE}" else data)

        def task(*, item, **more):
            get_client().start_observation(name="find", as_type="tool", output=item["input"]).end()

        def experiment(context):
            context.run_experiment(name="x", data=[{{"input": "{PRIVATE}"}}], task=task)
    """)
    write("agent-eval.toml", '[checks.found]\nkind = "contains"\nvalue = "@"\nsteps = { name = "find" }')
    summary = only(run())
    assert not summary.has_regression and "A mask changed" in summary.crashes[0].error
    write("agent-eval.toml", 'dataset_schema = "schema.json"')
    write("schema.json", '{"properties": {"input": {"maxLength": 3}}}')
    outcome = run()
    assert "maxLength" in only(outcome).reasons[0] and PRIVATE not in everything_written(outcome.folder)


def test_a_secret_that_fills_a_blank_variable_is_removed(run):
    script("""
        def task(*, item, **more):
            os.environ["VENDOR_API_KEY"] = "sk-" + "late" * 3
            return os.environ["VENDOR_API_KEY"]

        def experiment(context):
            context.run_experiment(name="x", data=items(1), task=task)
    """)
    assert trials(run(environment={"VENDOR_API_KEY": ""}))[0].output == "[secret]"
