"""Remake the pictures in docs/images from a fresh run of the demo: `python benchmarks/pictures.py`.

Needs `chromium` on PATH and a colour emoji font. The comment is rendered by GitHub's own Markdown
library under a style sheet that imitates GitHub's; it is not a picture of github.com.
"""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path

import cmarkgfm
from cmarkgfm.cmark import Options
from PIL import Image
from playwright.sync_api import Page, sync_playwright

from agent_eval_action.demo.show import show_demo
from agent_eval_action.reports.comment import Links, render_comment

IMAGES = Path(__file__).resolve().parent.parent / "docs" / "images"
OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]
STYLE = """
body { margin: 0; padding: 8px; color: #1f2328; font: 14px/1.5 "Noto Sans", Helvetica, Arial, sans-serif }
main { border: 1px solid #d1d9e0; border-radius: 6px; padding: 16px 16px 0; overflow-wrap: break-word }
h3 { font-size: 1.25em; margin: 0 0 16px }
p, ul, table, pre, details, blockquote { margin: 0 0 16px }
details[open] > summary { margin-bottom: 16px }
a { color: #0969da }
code { font: 85% "Liberation Mono", Menlo, monospace; background: #818b981f; padding: .2em .4em;
       border-radius: 6px }
pre { background: #f6f8fa; padding: 16px; border-radius: 6px; overflow: auto; line-height: 1.3 }
pre code { background: none; padding: 0 }
blockquote { border-left: .25em solid #d1d9e0; padding: 0 1em; color: #59636e }
table { display: block; overflow: auto; border-collapse: collapse }
td, th { border: 1px solid #d1d9e0; padding: 6px 13px }
tbody tr:nth-child(even) { background: #f6f8fa }
"""


@contextmanager
def browser_page() -> Iterator[Page]:
    chromium = shutil.which("chromium")
    if chromium is None:
        raise SystemExit("The pictures need `chromium` on PATH.")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE).new_page(
            device_scale_factor=1.5
        )


def show_comment(page: Page, markdown: str) -> None:
    body = cmarkgfm.github_flavored_markdown_to_html(markdown, options=Options.CMARK_OPT_UNSAFE)
    page.set_viewport_size({"width": 860, "height": 100})
    page.set_content(f"<!doctype html><style>{STYLE}</style><main>{body}</main>")


def save(page: Page, path: Path, *, whole: bool) -> None:
    page.screenshot(path=path, full_page=whole)
    Image.open(path).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE).save(path, optimize=True)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, chdir(folder), browser_page() as page:
        outcome = show_demo(Path("demo"))
        nowhere = "https://example.invalid"
        show_comment(page, render_comment(outcome.summary, Links(nowhere, nowhere, nowhere)))
        save(page, IMAGES / "comment.png", whole=True)
        page.set_viewport_size({"width": 1000, "height": 1050})
        page.goto((outcome.folder / "report.html").resolve().as_uri())
        save(page, IMAGES / "report.png", whole=False)
        page.set_viewport_size({"width": 1300, "height": 1150})
        page.locator(".to-cases").click()
        save(page, IMAGES / "explorer.png", whole=False)


if __name__ == "__main__":
    main()
