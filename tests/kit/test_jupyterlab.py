"""An analyst's work on copied notebooks, in a real JupyterLab."""

import json
import os
import re
import secrets
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.kit.recorded import long_run
from tests.kit.support import CHROMIUM_FLAGS, POLICY, agent_run, saved
from tests.support import agent_eval, write

pytestmark = pytest.mark.slow
PATIENCE_S = 120
LAB_OPTIONS = [
    "--no-browser",
    "--allow-root",
    "--ip=127.0.0.1",
    "--port=0",
    "--expose-app-in-browser",
    # Each of these would call a public host.
    "--LabApp.news_url=None",
    "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    "--LabApp.extension_manager=readonly",
]


@pytest.fixture
def lab(tmp_path):
    """A function that opens a notebook of the working directory, and returns the browser's page."""
    from playwright.sync_api import expect, sync_playwright

    home, token = tmp_path / ".jupyter", secrets.token_hex()
    folders = ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR")
    env = os.environ | dict.fromkeys(folders, str(home)) | {"JUPYTER_TOKEN": token}
    with subprocess.Popen([sys.executable, "-m", "jupyterlab", *LAB_OPTIONS], env=env) as server:
        try:
            deadline = time.monotonic() + PATIENCE_S
            while not list(home.glob("jpserver-*-open.html")):
                assert server.poll() is None and time.monotonic() < deadline
                time.sleep(0.1)
            url = json.loads(next(home.glob("jpserver-*.json")).read_text(encoding="utf-8"))["url"]
            with sync_playwright() as playwright:
                browser = playwright.chromium.launch(
                    executable_path=shutil.which("chromium"), args=CHROMIUM_FLAGS
                )
                page = browser.new_page(viewport={"width": 1400, "height": 1600})
                page.set_default_timeout(PATIENCE_S * 1000)

                def open_notebook(name):
                    page.goto(f"{url}lab/tree/{name}.ipynb?reset&token={token}")
                    expect(page.locator("#jp-main-statusbar")).to_contain_text(
                        "| Idle", timeout=PATIENCE_S * 1000
                    )
                    return page

                yield open_notebook
        finally:
            server.terminate()


def copy(*arguments):
    done = agent_eval("notebook", *arguments, "--copy")
    assert done.returncode == 0, done.stdout


def edit(page, name, value):
    """Type over the one line that sets a parameter."""
    (line,) = page.locator(".jp-Notebook .cm-line").filter(has_text=re.compile(f"^{name} = ")).all()
    line.click()
    page.keyboard.press("End")
    page.keyboard.press("Shift+Home")
    page.keyboard.insert_text(f"{name} = {value!r}")


def run_all(page, awaited):
    """Run every cell from the menu, and wait for those words in an output."""
    page.get_by_role("menuitem", name="Run", exact=True).click()
    page.locator('.lm-Menu [data-command="runmenu:run-all"]').click()
    errors = page.locator('[data-mime-type="application/vnd.jupyter.stderr"]')
    page.locator(".jp-OutputArea", has_text=awaited).or_(errors).first.wait_for(state="attached")
    page.wait_for_function("!document.querySelector('.jp-Notebook').textContent.includes('[*]')")
    assert not errors.all_text_contents()
    return " ".join(page.locator(".jp-OutputArea").all_text_contents())


def test_an_edit_to_the_parameters_cell_changes_the_result(lab):
    write("agent-eval.toml", POLICY)
    write("lax.toml", POLICY + "tolerance = 0.9")
    saved("runs/old", agent_run(40))
    saved("runs/new", agent_run(40, failing=18, cost=0.02, day=1))
    for name, good in (("same", lambda n: n >= 18), ("other", lambda n: n % 2)):
        rows = (f"case-{n},0,{'pass' if good(n) else 'fail'},note {n}" for n in range(40))
        write(f"{name}.csv", "\n".join(["id,trial,label,note", *rows]))

    copy("agreement", "runs/new", "-p", "first=judge", "-p", "labels=same.csv")
    page = lab("agreement")
    run_all(page, "Strong agreement")
    edit(page, "labels", "other.csv")
    assert "They differ on 20 of 40 answers" in run_all(page, "No better than chance")

    copy("cost", "runs/new", "runs/old")
    page = lab("cost")
    assert "From c000000 to c000001" in run_all(page, "Cases that take the most")
    edit(page, "runs", ["runs/old", "runs/new"])
    assert "From c000001 to c000000" in run_all(page, "Dearest in c000000")

    copy("trends", "runs")
    page = lab("trends")
    run_all(page, "The newest run breaches the policy")
    edit(page, "config", "lax.toml")
    assert "breaches the policy" not in run_all(page, "2 runs, from")


def test_a_downloaded_report_is_run_again_to_search_and_label_its_cases(lab):
    write("agent-eval.toml", POLICY)
    sizes = {"steps": 6, "step_text": 5_000}
    runs = saved("new", long_run(60, failing=range(9), seed=1, **sizes)), saved("old", long_run(60, **sizes))
    assert agent_eval("notebook", "report", *runs, "--out", ".").returncode == 0
    page = lab("report")
    page.set_viewport_size({"width": 1400, "height": 4000})
    # It is not trusted yet, so it runs no script until its cells are run.
    page.get_by_text("run this cell or trust the notebook").wait_for()
    run_all(page, "Hide scores while labelling")
    explorer, cells = page.locator("agent-eval-explorer"), page.locator(".jp-Cell").count()
    explorer.get_by_role("searchbox").press_sequentially("ending-1-41.")
    explorer.get_by_role("heading", name="case-41").wait_for()
    explorer.get_by_role("button", name="Clear").click()
    explorer.locator(".rows li").first.click()
    # To JupyterLab, "d" twice deletes the cell and "j" moves to the next.
    for key in "ddj":
        page.keyboard.press(key)
    explorer.get_by_role("heading", name="case-1", exact=True).wait_for()
    page.keyboard.press("f")
    with page.expect_download() as download:
        explorer.get_by_role("button", name="Download 1 label").click()
    assert '"case-1","0","fail"' in Path(download.value.path()).read_text(encoding="utf-8")
    assert page.locator(".jp-Cell").count() == cells
