"""An executed notebook as one HTML page: no code, no script, and nothing to fetch."""

from base64 import b64encode
from pathlib import Path

from jinja2 import Environment, FileSystemLoader
from nbconvert.filters.ansi import ansi2html
from nbconvert.filters.markdown_mistune import IPythonRenderer, MarkdownWithMath
from nbformat import NotebookNode


def _markdown(source: str, attachments: dict[str, dict[str, str]] | None = None, escape: bool = False) -> str:
    renderer = IPythonRenderer(escape=escape, attachments=attachments, exclude_anchor_links=True)
    return MarkdownWithMath(renderer=renderer).render(source)


_pages = Environment(
    loader=FileSystemLoader(Path(__file__).parent), autoescape=True, trim_blocks=True, lstrip_blocks=True
)
_pages.filters.update(
    markdown=_markdown, ansi=ansi2html, base64=lambda text: b64encode(text.encode()).decode()
)


def render_page(notebook: NotebookNode, name: str) -> str:
    title = notebook.metadata.get("title", name)
    return _pages.get_template("notebook.html.j2").render(cells=notebook.cells, title=title)
