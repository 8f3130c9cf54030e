"""Work that a kernel can do before it has a notebook."""

from importlib import import_module

from agent_eval_action.kit import charts


def warm_up() -> None:
    """Import the kit and draw once, which loads the fonts."""
    import_module("agent_eval_action.kit.api")
    with charts.chart("", 1) as (figure, (axes,)):
        axes.set_title("0")
        charts.legend(figure, {"0": axes.bar(0, 1)})
    figure.svg()
