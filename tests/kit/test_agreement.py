import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent_eval_action.errors import UserError
from agent_eval_action.kit.api import LoadedRun
from agent_eval_action.kit.concordance import concordance, describe, disagreeing
from agent_eval_action.kit.ratings import load_ratings
from tests.fakes.langfuse import FakeLangfuse
from tests.kit.support import agent_run, saved, show, text_of
from tests.support import agent_eval, make_run, trial, write


def rated(**columns):
    rows = zip(*columns.values(), strict=True)
    cases = {f"00{n}": trial(dict(zip(columns, row, strict=True))) for n, row in enumerate(rows)}
    return LoadedRun("run", make_run(cases))


@pytest.mark.parametrize(
    ("reading", "figures"),
    [
        ("label", (1.1733, 0.0877, 0.0387, 0.3184, 0.0251)),
        ("argmax", (1.2016, 0.1401, 0.0870, 0.2646, -0.0349)),
        ("expectation", (0.9187, 0.1773, 0.0867, None, None)),
    ],
)
def test_the_published_figures_of_a_real_judge_are_reproduced(reference, reading, figures):
    with (reference / "agent-runs/judge/llm-rubric-real.jsonl").open(encoding="utf-8") as file:
        rows = [json.loads(line) for line in file]
    cases = {}
    for row in rows:
        label, probs = row["judge"]["Q0"]["label"], row["judge"]["Q0"]["probs"]
        readings = {
            "label": label,
            "argmax": np.argmax(probs) + 1,
            "expectation": np.dot(probs, [1, 2, 3, 4]),
        }
        cases[row["id"]] = trial({"judge": float(readings[reading])})
    lines = [f"{row['id']},{human['labels']['Q0']}\n" for row in rows for human in row["human"]]
    labels, run = write("labels.csv", "id,human\n" + "".join(lines)), make_run(cases)
    found = concordance(load_ratings([LoadedRun("run", run)], "judge", "human", labels=labels))
    assert found.pairs == 223
    assert (found.rmse, found.pearson, found.spearman, found.exact, found.kappa) == pytest.approx(
        figures, abs=5e-5
    )
    text = text_of(show("agreement", runs=[saved("run", run)], labels=labels)).replace("−", "-")
    assert all(f"{figure:.4f}" in text for figure in figures if figure)
    assert "No better than chance" in text or "Weak agreement" in text


@pytest.mark.slow
@settings(max_examples=100)
@given(st.lists(st.tuples(st.integers(1, 4), st.integers(1, 4)), min_size=1, max_size=40))
def test_the_statistics_agree_with_scipy_and_scikit_learn(pairs):
    from scipy import stats
    from sklearn.metrics import cohen_kappa_score

    first, second = zip(*pairs, strict=True)
    found = concordance(load_ratings([rated(a=first, b=second)], "a", "b"))
    if min(len(set(first)), len(set(second))) == 1:
        assert found.pearson is found.spearman is None
        return
    expected = (
        stats.pearsonr(first, second)[0],
        stats.spearmanr(first, second)[0],
        cohen_kappa_score(first, second),
    )
    assert (found.pearson, found.spearman, found.kappa) == pytest.approx(expected, abs=1e-9)
    assert found.kappa_interval[0] - 1e-9 <= found.kappa <= found.kappa_interval[1] + 1e-9


def test_a_worked_example_with_an_unlabelled_answer_and_two_raters():
    labels = write("labels.csv", "id,human\n000,1\n001,1\n001,3\n002,1\n003,n/a\nstranger,4\n")
    ratings = load_ratings([rated(judge=[1, 2, 4, 3])], labels=labels)
    found = concordance(ratings)
    assert (found.pairs, found.exact, found.mae, found.kappa) == pytest.approx((3, 2 / 3, 1, 0.5))
    assert list(describe(ratings)["count"]) == [4, 3, 3, 3]
    assert ratings.strangers == ["stranger"]
    assert list(disagreeing(ratings)["case"]) == ["002"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "Labels of May\n\nCase ID;Human Label\n000;PASS\n001;No\n\n002;1,0\n"),
        (
            "b.jsonl",
            '{"id":"000","human_label":true}\n{"id":"001","human_label":0}\n{"id":"002","human_label":1}',
        ),
    ],
)
def test_labels_are_read_as_people_write_them(name, content):
    ratings = load_ratings(
        [rated(judge=[True, False, True])], "judge", "Human Label", labels=write(name, content)
    )
    assert (concordance(ratings).pairs, concordance(ratings).kappa) == (3, 1)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id,human\n000,good\n", "`human` is 'good' for case `000`"),
        ('id,human\n000,"1,234"\n', "'1,234'"),
        ("id,humen\n000,1\n", "Did you mean `humen`"),
        ("name,human\n000,1\n", "no case id"),
        ("id,trial,human\n000,first,1\n", "whole number"),
    ],
)
def test_labels_that_cannot_be_read_name_the_cause(content, message):
    with pytest.raises(UserError, match=message):
        load_ratings([rated(judge=[1])], "judge", "human", labels=write("labels.csv", content))


def test_one_name_in_two_runs_compares_the_runs_and_categories_have_no_correlation():
    runs = [rated(tone=["warm", "cold", "cold"]), rated(tone=["Warm", "cold", "warm"])]
    runs[1].label = "langfuse:review"
    ratings = load_ratings(runs, "tone", "tone")
    found = concordance(ratings)
    assert ratings.names == ["tone (run)", "tone (langfuse:review)"]
    assert (found.pearson, found.confusion.loc["cold", "warm"]) == (None, 1)


@pytest.mark.parametrize(
    ("parameters", "expected"),
    [
        ({}, "accuracy all 40 0.75 0.44"),
        ({"first": "judge", "second": "accuracy"}, "Strong agreement"),
        ({"first": "style", "second": "accuracy"}, "full agreement"),
        ({"first": "tone"}, "Category"),
        ({"labels": "labels.csv"}, "No answer has both scores"),
    ],
)
def test_the_notebook_reads_well(parameters, expected):
    write("labels.csv", "id,human\nstranger,1\n")
    assert expected in text_of(
        show("agreement", runs=[saved("run", agent_run(40, failing=10))], **parameters)
    )


@pytest.mark.slow
def test_labels_added_in_langfuse_are_held_against_the_judge():
    script = """
        from langfuse import Evaluation, Langfuse

        client = Langfuse()
        result = client.run_experiment(
            name="support",
            run_name="nightly",
            data=[{"input": number, "metadata": {"case_id": str(number)}} for number in range(4)],
            task=lambda *, item, **_: item["input"],
            evaluators=[lambda *, output, **_: Evaluation(name="judge", value=output)],
        )
        client.flush()
        print(*(item.trace_id for item in result.item_results))
    """
    with FakeLangfuse() as server:
        command = [sys.executable, write("send.py", script)]
        traces = subprocess.check_output(command, env=os.environ | server.env, text=True).split()
        for trace, label in zip(traces, (0, 1, 2, 1), strict=True):
            server.scores.append({"traceId": trace, "source": "ANNOTATION", "name": "human", "value": label})
        settings = ["-p", "first=judge", "-p", "second=human", "--out", "out"]
        done = agent_eval("notebook", "agreement", "langfuse:nightly", *settings, env=server.env)
    assert done.returncode == 0, done.stdout
    assert "<b>0.7500</b>" in Path("out/agreement.html").read_text(encoding="utf-8")
