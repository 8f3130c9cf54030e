"""action.yml, this repository's workflows and the examples, against their linters and the docs."""

import re
import shutil
import subprocess
import sys
import sysconfig

import pytest
import yaml

from tests.support import ROOT, write

ACTION_FILE = ROOT / "action.yml"
ACTION = yaml.safe_load(ACTION_FILE.read_text(encoding="utf-8"))
WORKFLOWS = [*ROOT.glob(".github/workflows/*.yml"), *ROOT.glob("examples/workflows/*.yml")]


def check(*command, cwd=ROOT):
    done = subprocess.run(command, cwd=cwd, capture_output=True, encoding="utf-8", errors="replace")
    assert done.returncode == 0, done.stdout + done.stderr


def documented(heading):
    page = (ROOT / "docs/action.md").read_text(encoding="utf-8")
    section = page.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    rows = re.findall(r"^\| `(\w+)` \|(.*)\|$", section, re.MULTILINE)
    return {name: [cell.strip() for cell in cells.split("|")] for name, cells in rows}


def test_the_docs_list_every_input_and_output_as_action_yml_does():
    assert documented("Inputs") == {
        name: [f"`{field['default']}`" if "default" in field else "", field["description"]]
        for name, field in ACTION["inputs"].items()
    }
    assert documented("Outputs") == {
        name: [field["description"]] for name, field in ACTION["outputs"].items()
    }


def test_every_input_is_passed_on_and_read():
    """A composite action gets no INPUT_* variables. Under act it does, which would hide a gap."""
    passed = next(step for step in ACTION["runs"]["steps"] if step.get("id") == "run")["env"]
    source = "".join(path.read_text(encoding="utf-8") for path in ROOT.glob("runner/*/action/*.py"))
    for name in ACTION["inputs"]:
        assert passed[f"AGENT_EVAL_INPUT_{name.upper()}"] == f"${{{{ inputs.{name} }}}}"
        assert f'"{name}"' in source


def test_the_schemas_pass():
    command = [sys.executable, "-m", "check_jsonschema", "--builtin-schema"]
    check(*command, "vendor.github-actions", ACTION_FILE)
    check(*command, "vendor.github-workflows", *WORKFLOWS)


def test_zizmor_passes():
    zizmor = shutil.which("zizmor", path=sysconfig.get_path("scripts"))
    check(zizmor, "--offline", "--strict-collection", "--config=.github/zizmor.yml", ACTION_FILE, *WORKFLOWS)


@pytest.mark.slow
def test_actionlint_passes(tmp_path):
    assert shutil.which("actionlint"), "Put actionlint on PATH. conda-forge has it."
    check("git", "init", "--quiet", cwd=tmp_path)
    shutil.copy(ACTION_FILE, tmp_path)
    # actionlint checks the inputs of local actions only.
    for path in WORKFLOWS:
        text = path.read_text(encoding="utf-8").replace("uses: OWNER/agent-eval-action@main", "uses: ./")
        write(tmp_path / ".github/workflows" / path.name, text)
    check("actionlint", cwd=tmp_path)
