import re
from pathlib import Path

from agent_eval_action.kit.history import load_history
from tests.kit.support import POLICY, agent_run, saved
from tests.support import ROOT, write


def test_the_examples_run_and_the_listed_columns_are_the_real_ones(capsys):
    page = (ROOT / "docs/python-api.md").read_text(encoding="utf-8")
    write("agent-eval.toml", POLICY)
    runs = saved("old", agent_run()), saved("new", agent_run(failing=9, day=1))
    names = {}
    for example in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(example, names)
    assert capsys.readouterr().out.startswith("regression\n")
    assert Path("deltas.png").read_bytes().startswith(b"\x89PNG")
    tables = re.findall(r"^\| `((?:run|result)\.\w+)` \|.*\| (.*) \|$", page, re.MULTILINE)
    assert len(tables) == 4
    for table, columns in tables:
        assert list(eval(table, names).columns) == re.findall(r"`(\w+)`", columns)
    assert list(load_history(runs).metrics.query("metric == 'accuracy'").value) == [1, 0.55]
