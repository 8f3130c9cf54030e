"""One look for every chart, and its way into a notebook."""

import io
import re
import warnings
from base64 import b64encode
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure

from agent_eval_action.text import one_line

# Okabe and Ito's colours, which stay distinct in every common form of colour blindness.
BLUE, ORANGE, GREEN, PINK, SKY, RED = "#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00"
GREY, INK = "#9aa3ad", "#424a53"
SERIES = (BLUE, GREY, ORANGE, GREEN, PINK, SKY, RED, INK)
MARKERS = "osD^vPX"
# Shape repeats what colour says.
VERDICTS = {"worse": (RED, "X"), "better": (GREEN, "s"), "changed": (ORANGE, "D")}
WIDTH = 10
FONTS = "system-ui, -apple-system, 'Segoe UI', Helvetica, Arial, sans-serif"
_SETTINGS: dict[Any, Any] = {
    "font.family": "DejaVu Sans",
    "font.size": 9,
    "text.color": INK,
    "text.parse_math": False,
    "svg.fonttype": "none",  # the reader's browser draws the text, in any script that it has a font for
    "svg.hashsalt": "agent-eval",
    "axes.axisbelow": True,
    "axes.edgecolor": "#c5cbd3",
    "axes.labelcolor": INK,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "axes.titleweight": "bold",
    "axes.titley": 1.0,  # matplotlib would measure every label again to place it
    "grid.color": "#e8ebee",
    "legend.frameon": False,
    "xtick.color": INK,
    "xtick.major.size": 0,
    "ytick.color": INK,
    "ytick.major.size": 0,
}


@contextmanager
def _styled() -> Iterator[None]:
    with matplotlib.rc_context(_SETTINGS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        yield


class Chart(Figure):
    """A matplotlib figure that shows as SVG. Its label is the text for readers who cannot see it."""

    legend_entries: dict[str, Any]  # for each label, something that was drawn for it

    def svg(self) -> str:
        written = io.StringIO()
        with _styled():
            # One pass of layout. `savefig` would draw the whole figure twice.
            FigureCanvasSVG(self).print_svg(written, metadata={"Date": None, "Creator": None})  # type: ignore[no-untyped-call]
        return re.sub(r'(style="font[^"]*)\'DejaVu Sans\'', rf"\1{FONTS}", written.getvalue())

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        svg = self.svg()
        # Jupyter shows no bare SVG in a notebook that it does not trust yet, such as a downloaded one.
        image = Markup('<img alt="{}" src="data:image/svg+xml;base64,{}">')
        html = image.format(self.get_label(), b64encode(svg.encode()).decode())
        return {"text/html": str(html), "image/svg+xml": svg, "text/plain": str(self.get_label())}


@contextmanager
def chart(
    description: str, height: float, panels: int = 1, across: int = 1
) -> Iterator[tuple[Chart, list[Axes]]]:
    """Draw inside the block. `height` is that of one row of panels, in inches."""
    rows = -(-panels // across)
    with _styled():
        figure = Chart(figsize=(WIDTH, height * rows + 0.3), layout="constrained")
        figure.legend_entries = {}
        figure.set_label(short(description, 200))
        grid = figure.add_gridspec(rows, across, wspace=0.05, hspace=0.08)
        axes = [figure.add_subplot(grid[index]) for index in range(panels)]
        for one in axes:
            one.locator_params(nbins=5)
        yield figure, axes
        if labels := [short(label, 40) for label in figure.legend_entries]:
            columns = min(len(labels), 120 // (max(map(len, labels)) + 8))
            figure.legend(figure.legend_entries.values(), labels, loc="outside upper left", ncols=columns)


def colour(series: int) -> str:
    return SERIES[series % len(SERIES)]


def short(text: str, characters: int = 32) -> str:
    """A user's name for something, as a label on one line."""
    return one_line(text, characters)


def level(value: float | str) -> str:
    """One value of a score, as a tick or in a list."""
    if isinstance(value, str):
        return short(value, 16)
    return f"{value:,.0f}" if abs(value) > 999 else f"{value:.3g}"


def unit(metric: str) -> str:
    """A metric as an axis names it."""
    known = {"cost_usd": "Cost per case (USD)", "latency_s": "Latency (s)", "tokens": "Tokens per case"}
    return known.get(metric, short(metric))


def name_rows(axes: Axes, labels: Sequence[str]) -> None:
    """Make the y axis a list that reads downwards."""
    axes.set_yticks(range(len(labels)), [short(label) for label in labels])
    axes.set_ylim(len(labels) - 0.4, -0.6)
    axes.spines.left.set_visible(False)
    axes.grid(axis="x")


def name_groups(axes: Axes, groups: Mapping[str, Sequence[str]]) -> list[int]:
    """Make the y axis a list under headings. Returns the row of each entry."""
    lines = [
        line for title, names in groups.items() for line in ((title, True), *((n, False) for n in names))
    ]
    name_rows(axes, [text for text, _ in lines])
    for label, (_, is_heading) in zip(axes.get_yticklabels(), lines, strict=True):
        label.set_fontweight("bold" if is_heading else "normal")
    return [row for row, (_, is_heading) in enumerate(lines) if not is_heading]


def warm_up() -> None:
    """Draw once, which loads the fonts."""
    with chart("", 1) as (figure, (axes,)):
        axes.set_title("0")
        figure.legend_entries["0"] = axes.bar(0, 1)
    figure.svg()
