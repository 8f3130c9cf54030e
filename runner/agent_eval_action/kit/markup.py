"""The few kinds of HTML that the kit shows. Every `str` is escaped; only `Markup` passes as it is."""

import re
from collections.abc import Iterable, Sequence

from markupsafe import Markup, escape

from agent_eval_action.reports import numbers

NOTHING = Markup()


def tag(name: str, *content: str, style: str = "") -> Markup:
    """An element. `name` and `style`, its classes in style.css, are always our own words."""
    classes = f' class="{style}"' if style else ""
    return Markup(f"<{name}{classes}>{''.join(map(escape, content))}</{name}>")


def sentence(text: str) -> Markup:
    """A sentence of the summary, where names stand between backticks."""
    parts = re.split(r"`([^`]+)`", text)
    return NOTHING.join(tag("code", part) if odd % 2 else part for odd, part in enumerate(parts))


def paragraph(text: str, style: str = "") -> Markup:
    return tag("p", sentence(text), style=style) if text else NOTHING


def note(text: str) -> Markup:
    return paragraph(text, "quiet")


def bullets(sentences: Iterable[str], style: str = "") -> Markup:
    items = [tag("li", sentence(text)) for text in sentences]
    return tag("ul", *items, style=style) if items else NOTHING


def quoted(text: str, style: str = "") -> Markup:
    """A user's or an agent's text, line breaks and all."""
    return tag("div", text, style=f"text {style}".strip()) if text else tag("span", "empty", style="quiet")


def badge(text: str, tone: str = "") -> Markup:
    return tag("span", text, style=f"badge {tone}".strip())


def link(text: str, url: str | None) -> Markup:
    if not (url and url.startswith(("https://", "http://"))):
        return NOTHING
    return Markup('<a href="{}" rel="noreferrer">{}</a>').format(url, text)


def fold(title: str, *content: str, unfolded: bool = False) -> Markup:
    return Markup("<details{}>{}{}</details>").format(
        " open" if unfolded else "", tag("summary", title), tag("div", *content)
    )


def columns(*titled: tuple[str, str]) -> Markup:
    """Blocks side by side, each under its title."""
    blocks = [tag("div", tag("div", title, style="label"), content) for title, content in titled]
    return tag("div", *blocks, style="columns") if blocks else NOTHING


def table(header: Sequence[str], rows: Sequence[Sequence[str]], align: str = "") -> Markup:
    """`align` has a letter for each column: "r" for numbers, "l" for the rest. Empty columns are left out."""
    used = [column for column in range(len(header)) if any(row[column] for row in rows)]

    def line(name: str, cells: Sequence[str]) -> Markup:
        styles = {column: "number" if align[column : column + 1] == "r" else "" for column in used}
        return tag("tr", *(tag(name, cells[column], style=style) for column, style in styles.items()))

    body = [line("td", row) for row in rows]
    # Stretched across the page, a few figures would stand far from their labels.
    style = "narrow" if len(used) <= 3 and align.endswith("r") else ""
    parts = tag("thead", line("th", header)), tag("tbody", *body)
    return tag("table", *parts, style=style) if body else NOTHING


def left_out(total: int, shown: int, noun: str) -> Markup:
    """Says so where a list was cut."""
    return note(f"Showing {shown:,} of {numbers.count(total, noun)}.") if total > shown else NOTHING
