import nbformat
import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_eval_action.reports.notebook.execution import read_notebook
from agent_eval_action.reports.notebook.parameters import with_values
from tests.kit.support import team_notebook

VALUES = st.none() | st.integers() | st.text() | st.lists(st.text())


@pytest.mark.parametrize(
    ("source", "filled"),
    [
        ("run = None  # 退款 = why", "run = 'new'  # 退款 = why"),
        ("a = '退款'; run: str = 'old'", "a = '退款'; run: str = 'new'"),
        ("run = [\n  'a',\n]  # why\nafter = run", "run = 'new'  # why\nafter = run"),
        ("%matplotlib inline\nrun = 1", "%matplotlib inline\nrun = 'new'"),
        ("other = 1\n", "other = 1\nrun = 'new'"),
        ("run = 1\nif True:\n    run = 2", "run = 1\nif True:\n    run = 2\nrun = 'new'"),
        ("files = !ls", "files = !ls\nrun = 'new'"),
    ],
)
def test_a_value_is_written_where_it_is_assigned(source, filled):
    assert with_values(source, {"run": "new"}) == filled


@given(VALUES, VALUES, VALUES)
def test_any_value_comes_back_as_it_was_given(first, second, third):
    source = with_values("a = 1; b = 2  # why\nc = 3", {"b": third, "a": third})
    names = {}
    exec(with_values(source, {"a": first, "b": second, "d": third}), {}, names)
    assert names == {"a": first, "b": second, "c": 3, "d": third}


def test_a_notebook_that_papermill_filled_in_ends_with_one_cell():
    path = team_notebook("run = 'default'", "run = 'injected'", "print(run)")
    notebook = nbformat.read(path, 4)
    notebook.cells[0].metadata.tags, notebook.cells[1].metadata.tags = ["parameters"], ["injected-parameters"]
    nbformat.write(notebook, path)
    assert [cell.source for cell in read_notebook(path, {"run": "new"}).cells] == [
        "run = 'new'",
        "print(run)",
    ]
