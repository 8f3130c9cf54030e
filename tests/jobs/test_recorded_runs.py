"""Real recorded agent runs, replayed through the SDK, give their published figures."""

import pytest

from tests.scripting import only, run, script, trials

REPLAY = """
    import json

    rows = {row["id"]: row for row in map(json.loads, open(os.environ["RECORDED"], encoding="utf-8"))}

    def task(*, item, **more):
        row = rows[item["id"]]
        for step in row["steps"]:
            if step["kind"] == "tool":
                fields = dict(name=step["name"], as_type="tool", input=step.get("arguments"), output=step.get("result"))
            elif step["kind"] == "llm":
                fields = dict(name="agent", as_type="generation", model=os.environ["MODEL"], output=step.get("text"))
                if "tokens_in" in step:
                    fields["usage_details"] = {"input": step["tokens_in"], "output": step["tokens_out"]}
                    fields["cost_details"] = {"total": step["cost"]}
            else:
                continue
            get_client().start_observation(**fields).end()
        return row.get("answer", "")

    def reward(*, metadata, **more):
        return Evaluation(name="reward", value=rows[metadata["case_id"]]["reward"])

    def experiment(context):
        data = [{"id": id, "input": row[os.environ["INPUT"]], "metadata": {"case_id": id}} for id, row in rows.items()]
        context.run_experiment(name="recorded", data=data, task=task, evaluators=[reward])
"""


@pytest.fixture
def replay(reference):
    script(REPLAY)

    def replayed(name, input_key="input", **request):
        recorded = str(reference / "agent-runs" / f"{name}.jsonl")
        return run(
            environment={"RECORDED": recorded, "INPUT": input_key, "MODEL": name.split("/")[1]}, **request
        )

    return replayed


def figures(outcome):
    tools = [sum(step.kind == "tool" for step in trial.steps) for trial in trials(outcome)]
    metrics = only(outcome).metrics
    means = [
        metrics["reward"].value,
        sum(tools) / len(tools),
        metrics["tokens"].value,
        metrics["cost_usd"].value,
    ]
    return [mean and round(mean, places) for mean, places in zip(means, (4, 2, 0, 4), strict=True)]


def test_agentdojo_gpt_4o_against_gpt_35(replay):
    # The published figures pair by id. Five tasks were reworded in between, and would count as edited.
    before = replay("agentdojo/gpt-4o-2024-05-13", "id")
    after = replay("agentdojo/gpt-3.5-turbo-0125", "id", baseline=[str(before.folder)])
    assert figures(before) == [0.6907, 3.65, None, None]
    assert figures(after) == [0.3505, 4.00, None, None]
    assert (len(only(after).newly_failing), len(only(after).fixed)) == (36, 3)


def test_tau2_airline_gpt_41_against_qwen_whose_cost_is_unknown(replay):
    before = replay("tau2-airline/gpt-4.1")
    after = replay("tau2-airline/qwen2.5-7b", baseline=[str(before.folder)])
    assert figures(before) == [0.5, 7.40, pytest.approx(49745 + 827, abs=1), 0.0392]
    assert figures(after) == [0.18, 6.88, pytest.approx(98704 + 1597, abs=1), None]
    summary = only(after)
    assert (len(summary.newly_failing), len(summary.fixed), len(summary.added)) == (8, 1, 30)
    assert "qwen2.5-7b" in summary.metrics["cost_usd"].note
