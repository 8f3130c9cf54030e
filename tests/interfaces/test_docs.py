import re
import subprocess
import sys

import click
import pytest

from agent_eval_action.cli.main import commands
from tests.support import ROOT, agent_eval, read_summary, write

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*/README.md")]


def text(page):
    return (ROOT / page).read_text(encoding="utf-8")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text(page), re.S | re.M)


def visible(group):
    for name in group.list_commands(None):
        command = group.get_command(None, name)
        if isinstance(command, click.Group) and not command.hidden:
            yield from visible(command)
        elif not command.hidden:
            yield command


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_leads_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", text(page), flags=re.S)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", text(target), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_readme_lists_every_page():
    assert [
        page.name for page in ROOT.glob("docs/*.md") if f"docs/{page.name}" not in text("README.md")
    ] == []


def test_each_command_has_an_example_and_a_row_and_run_has_its_options_listed():
    for command in visible(commands):
        assert re.search(rf"agent-eval .*{command.name}", command.help), command.name
        assert re.search(rf"^\| `[^|]*{command.name}", text("docs/commands.md"), re.M), command.name
    options = [param for param in commands.get_command(None, "run").params if isinstance(param, click.Option)]
    listed = re.findall(r"^\| `(--[\w-]+)", text("docs/commands.md"), re.M)
    assert sorted(listed) == sorted((option.secondary_opts or option.opts)[0] for option in options)


def test_the_readmes_script_and_policy_and_the_pytest_example_work():
    write("evals/capitals.py", *blocks("README.md", "python"))
    write("agent-eval.toml", *blocks("README.md", "toml"))
    write("my_agent.py", "def answer(question):\n    return 'Paris' if 'France' in question else 'Lima'")
    assert agent_eval("run", "--no-notebook", "--out", "out").returncode == 0
    assert read_summary("out")["experiments"][0]["metrics"]["accuracy"]["value"] == 1
    write("test_agent.py", "\n".join(blocks("docs/testing.md", "python")))
    assert (
        "1 passed" in subprocess.run([sys.executable, "-m", "pytest"], capture_output=True, text=True).stdout
    )
