"""What a judge is asked in a whole run, and how often."""

import json

import pytest

from tests.fakes.model import FakeModel
from tests.scripting import commit, everything_written, only, run, script, trials
from tests.support import agent_eval, write

POLICY = '[judges.good]\nmodel = "m"\nrubric = "Right?"\n[metrics.good]\nbetter = "higher"\n'


@pytest.fixture
def judge(monkeypatch):
    write("agent-eval.toml", POLICY)
    with FakeModel(lambda body: '{"score": true}') as fake:
        monkeypatch.setenv("OPENAI_BASE_URL", fake.base_url)
        yield fake


def shown(judge):
    return [json.loads(request.json()["messages"][1]["content"]) for request in judge.requests]


def answering(answer, data="items(10)"):
    script(f"""
        def experiment(context):
            context.run_experiment(name="x", data={data}, task=lambda *, item, **more: {answer})
    """)


def test_one_wrong_verdict_is_not_its_own_confirmation(judge):
    answering("f\"{item['input']}\"")
    commit()
    before = run().folder
    answering("f\"{item['input']}.\"")

    def times_asked():
        return sum(one["answer"] == "3." for one in shown(judge))

    judge.reply = lambda body: json.dumps({"score": "3." not in json.dumps(body) or times_asked() > 1})
    outcome = run(baseline=[str(before)])
    assert [suspect.outcome for suspect in only(outcome).suspects] == ["flaky"] and times_asked() > 1
    # The re-run's verdict has not replaced the first trial's.
    assert [trial.scores[0].value for trial in trials(run())].count(False) == 1


def test_a_true_break_is_confirmed_by_a_verdict_for_each_rerun(judge):
    answering("'right'")
    commit()
    before = run().folder
    answering("'right' if item['input'] else 'wrong'")
    judge.reply = lambda body: json.dumps({"score": "wrong" not in body["messages"][1]["content"]})
    outcome = run(baseline=[str(before)])
    case = outcome.run.experiments["x"].cases["c0"]
    assert [suspect.outcome for suspect in only(outcome).suspects] == ["broken"] and case.base_reruns
    assert len(judge.requests) == 10 + len(case.all_trials)


def test_each_trial_has_a_verdict_of_its_own_and_keeps_it(judge):
    answering("'same'", "items(2)")
    counts = [run(trials=count) and len(judge.requests) for count in (1, 3, 3)]
    assert counts == [2, 6, 6]


def test_a_judge_sees_which_secrets_are_equal(judge):
    data = [{"input": said, "expected_output": {"wifi_password": "Welcome2024"}} for said in range(4)]
    answers = [
        *({"wifi_password": one} for one in ("Welcome2024", "Other2025", "I do not know")),
        "Welcome2024!",
    ]
    answering(f"{answers[:3]}[item['input']]", data[:3])
    outcome = run()
    assert not any(one in everything_written(outcome.folder) for one in ("Welcome2024", "Other2025"))
    answering(repr(answers[3]), data[3:])
    run()
    asked = sorted(shown(judge), key=lambda one: one["input"])
    assert all(one["expected_output"] == {"wifi_password": "[secret 1]"} for one in asked)
    assert [one["answer"] for one in asked] == [
        *({"wifi_password": one} for one in ("[secret 1]", "[secret 2]", "I do not know")),
        "[secret 1]!",
    ]

    # The file does not say which were equal, so only the third trial can be judged again.
    write("agent-eval.toml", POLICY.replace("Right?", "Correct?"))
    assert agent_eval("score", outcome.folder, "--no-notebook").returncode == 2
    assert [one["input"] for one in shown(judge)[4:]] == [2]


def test_a_required_case_is_found_by_an_id_that_is_stored_as_a_hash(judge, monkeypatch):
    monkeypatch.setenv("SHOP_KEY", "made-up-42")
    write("agent-eval.toml", 'required_cases = ["made-up-42"]\n' + POLICY)
    answering("'right'", [{"id": "made-up-42", "input": 1}])
    assert run().summary.status == "passed"
    answering("'wrong'", [{"id": "made-up-42", "input": 1}])
    judge.reply = lambda body: '{"score": false}'
    outcome = run()
    assert outcome.summary.status == "regression" and "made-up-42" not in everything_written(outcome.folder)
