"""What a kit function returns: text and charts, in order, that Jupyter shows."""

from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

from markupsafe import Markup

from agent_eval_action.kit.charts import Chart
from agent_eval_action.kit.markup import tag
from agent_eval_action.text import printable

STYLE = Markup(Path(__file__).with_name("style.css").read_text(encoding="utf-8"))
Content = Markup | Chart | None


class Section:
    """Leave it as the last line of a cell to show it. With no content it shows nothing, not even a title."""

    def __init__(self, *blocks: Content, title: str = "") -> None:
        self.blocks = [block for block in blocks if block]
        if title and self.blocks:
            self.blocks.insert(0, tag("h2", title))

    @property
    def charts(self) -> list[Chart]:
        """The matplotlib figures, to change or save."""
        return [block for block in self.blocks if isinstance(block, Chart)]

    def outputs(self) -> Iterator[dict[str, str]]:
        """Jupyter outputs, each by media type."""
        for is_text, group in groupby(self.blocks, key=lambda block: isinstance(block, Markup)):
            if not is_text:
                yield from (chart._repr_mimebundle_() for chart in group if isinstance(chart, Chart))
                continue
            # The `ignore` classes keep Jupyter from reading the text between two dollar signs as a formula.
            classes = "agent-eval tex2jax_ignore mathjax_ignore"
            html = tag(
                "div",
                tag("style", STYLE),
                *(text for text in group if isinstance(text, Markup)),
                style=classes,
            )
            yield {"text/html": printable(str(html), stand_in="\ufffd")}

    def _ipython_display_(self) -> None:
        from IPython.display import publish_display_data

        for output in self.outputs():
            publish_display_data(output)  # type: ignore[no-untyped-call]
