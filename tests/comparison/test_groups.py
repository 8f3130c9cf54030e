import pytest

from tests.comparison.builders import GATED, cases_of, judged, scored


def labelled(values):
    run = scored(values)
    for number, case in enumerate(cases_of(run).values()):
        case.metadata = {
            "customer": "ab"[number // 2],
            "language": ["de", "en"][number % 2],
            "tags": ["x", "y"],
        }
    return run


def groups(experiment):
    return [(one.label, one.cases, one.baseline, one.value) for one in experiment.explanation.groups]


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ("", [("de", 2, 1, 0.5), ("en", 2, 1, 1)]),
        ('group_by = "tags"\n', [("x", 4, 1, 0.75), ("y", 4, 1, 0.75)]),
        ('group_by = "absent"\n', [("(none)", 4, 1, 0.75)]),
    ],
)
def test_results_break_down_by_a_field(setting, expected):
    assert groups(judged(labelled([0, 1, 1, 1]), scored([1] * 4), setting + GATED)) == expected


@pytest.mark.parametrize(
    ("values", "crashed_group"),
    [(["crash", 1, "crash", 1], 0), (["crash", 1, 1, 1], 0.5), ([[1, "crash"], 1, 1, 1], 0.75)],
)
def test_a_crash_counts_in_its_group_as_in_the_metric(values, crashed_group):
    experiment = judged(labelled(values), scored([1] * 4), GATED)
    assert groups(experiment) == [("de", 2, 1, crashed_group), ("en", 2, 1, 1)]
    assert experiment.metrics["accuracy"].paired_value == (crashed_group + 1) / 2


def test_with_no_direction_a_crash_leaves_its_group_unknown():
    experiment = judged(labelled(["crash", 1, 1, 1]), scored([0, 1, 1, 1]))
    assert groups(experiment) == [("de", 2, 0.5, None), ("en", 2, 1, 1)]


def test_with_no_baseline_a_group_rests_on_its_scored_cases():
    experiment = judged(labelled(["crash", 1, "crash", 0]), None, GATED)
    assert groups(experiment) == [("de", 0, None, None), ("en", 2, None, 0.5)]
