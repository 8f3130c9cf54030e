"""The few kinds of HTML that the kit shows. Every `str` is escaped; only `Markup` passes as it is."""

import re
from collections.abc import Iterable, Sequence
from itertools import zip_longest

from markupsafe import Markup

from agent_eval_action.views import numbers

NOTHING = Markup()
_COLOUR_CODES = re.compile(r"\x1b\[[0-9;]*m")
# Controls and surrogates are not valid in SVG, and bidirectional overrides would reorder our own words.
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    return _UNPRINTABLE.sub("\ufffd", _COLOUR_CODES.sub("", text))


def cut(text: str, characters: int) -> str:
    return text if len(text) <= characters else f"{text[: characters - 1]}…"


def tag(name: str, *content: str, style: str = "") -> Markup:
    """An element. `style` names classes in style.css."""
    classes = Markup(' class="{}"').format(style) if style else ""
    return Markup("<{0}{1}>{2}</{0}>").format(name, classes, NOTHING.join(content))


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


def quoted(text: str) -> Markup:
    """A user's or an agent's text, line breaks and all."""
    return tag("div", text, style="text") if text else tag("span", "empty", style="quiet")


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


def table(header: Sequence[str], rows: Iterable[Sequence[str]], align: str = "") -> Markup:
    """`align` has a letter for each column: "r" for numbers, "l" for the rest."""

    def line(name: str, cells: Sequence[str]) -> Markup:
        sides = zip_longest(cells, align[: len(cells)], fillvalue="l")
        return tag("tr", *(tag(name, cell, style="number" if side == "r" else "") for cell, side in sides))

    body = [line("td", row) for row in rows]
    return tag("table", tag("thead", line("th", header)), tag("tbody", *body)) if body else NOTHING


def names(ids: Sequence[str], limit: int = 30) -> Markup:
    rest = f" and {len(ids) - limit:,} more" if len(ids) > limit else ""
    return Markup(", ").join(tag("code", cut(name, 80)) for name in ids[:limit]) + rest


def left_out(total: int, shown: int, noun: str) -> Markup:
    """Says so where a list was cut."""
    return note(f"Showing {shown:,} of {numbers.count(total, noun)}.") if total > shown else NOTHING
