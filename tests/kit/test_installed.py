"""Every notebook from an installed wheel, and its page in a browser."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest

from agent_eval_action.reports.notebook.execution import render_page
from tests.fakes.server import FakeServer
from tests.kit.support import CHROMIUM_FLAGS, NOTEBOOKS, agent_run, saved
from tests.support import ROOT

pytestmark = pytest.mark.slow
ARGUMENTS = {"agreement": ["-p", "first=judge", "-p", "second=accuracy"]}


class Listener(FakeServer):
    def answer(self, request):
        return 200, b""


def program(name):
    return shutil.which(name) or pytest.fail(f"This test needs `{name}` on PATH.")


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    uv = program("uv")
    subprocess.run([uv, "build", "-q", "--wheel", "-o", folder, ROOT], check=True)
    subprocess.run([uv, "venv", "-q", "--python", sys.executable, folder / "venv"], check=True)
    install = [uv, "pip", "install", "-q", "--compile-bytecode", "--python", folder / "venv"]
    subprocess.run([*install, *folder.glob("*.whl")], check=True)
    return folder / "venv" / ("Scripts" if os.name == "nt" else "bin") / "agent-eval"


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"), args=CHROMIUM_FLAGS)


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_a_notebook_runs_from_the_wheel_and_its_page_fetches_nothing(name, installed, browser):
    with Listener() as listener:
        text = f"<img src={listener.url}>退款"
        runs = saved("new", agent_run(failing=9, day=1, text=text)), saved("old", agent_run(text=text))
        subprocess.run(
            [installed, "notebook", name, *runs, "--out", "out", *ARGUMENTS.get(name, [])], check=True
        )
        page, requested, complaints = browser.new_page(), [], []
        page.on("request", lambda request: requested.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        address = Path("out", f"{name}.html").resolve().as_uri()
        page.goto(address, wait_until="networkidle")
    assert [url for url in requested if not url.startswith("data:")] == [address]
    assert not complaints
    assert not listener.requests
    widths = page.eval_on_selector_all("img", "images => images.map(image => image.naturalWidth)")
    assert widths and all(widths)
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert Path("out", f"{name}.ipynb").exists()


def test_html_from_a_teams_notebook_runs_no_script_and_fetches_nothing(browser):
    with Listener() as listener:
        html = f"<img src={listener.url}><script>document.title = 'ran'</script><iframe src={listener.url}>"
        cell = nbformat.v4.new_code_cell(
            outputs=[nbformat.v4.new_output("display_data", {"text/html": html})]
        )
        Path("page.html").write_text(
            render_page(nbformat.v4.new_notebook(cells=[cell]), "team"), encoding="utf-8"
        )
        page = browser.new_page()
        page.goto(Path("page.html").resolve().as_uri(), wait_until="networkidle")
    assert (page.title(), listener.requests) == ("team", [])
