"""A trace to step through: its steps, its plot with a cursor position for each step, and its automata."""

from base64 import b64encode
from collections.abc import Sequence
from dataclasses import dataclass
from io import BytesIO

from cpsverify.model.network import Automaton
from cpsverify.model.results import PropertyResult
from cpsverify.report.html.templating import step_to_cells
from cpsverify.report.notation import format_value
from cpsverify.report.plots.figure import FIGURE_WIDTH, create_figure
from cpsverify.report.plots.result_plot import PlottedSystem, build_trace_plot, format_trace_title
from cpsverify.report.plots.trace_plot import TracePlot

_MAX_DIAGRAMS = 4
_MIN_HEIGHT_SCALE = 0.8


@dataclass(frozen=True)
class TraceView:
    """`cursors` has each step's x position in the plot, as a percentage."""

    result: PropertyResult
    steps: list[dict[str, str]]
    plot_base64: str = ""
    cursors: Sequence[float] = ()
    automata: Sequence[Automaton] = ()


def build_trace_view(result: PropertyResult, system: PlottedSystem, has_plot: bool) -> TraceView:
    changes = compute_step_changes(result)
    if not has_plot:
        return TraceView(result, changes)
    plot_base64, cursors = render_trace_plot(result, system, format_trace_title(result))
    return TraceView(result, changes, plot_base64, cursors, select_trace_automata(result, system))


def compute_step_changes(result: PropertyResult) -> list[dict[str, str]]:
    """Return the formatted values that each step changes, which keeps the page of a large network small."""
    steps = [step_to_cells(step) for step in result.trace or result.witness or ()]
    return [
        {name: format_value(value) for name, value in step.items() if previous.get(name) != value}
        for previous, step in zip([{}, *steps], steps, strict=False)
    ]


def render_trace_plot(
    result: PropertyResult, system: PlottedSystem, title: str, width: float = FIGURE_WIDTH
) -> tuple[str, list[float]]:
    """Return the plot as base64 SVG, and the cursors. `width` is in inches."""
    plot = build_trace_plot(result, system)
    with create_figure(title, plot.height * min(1, max(_MIN_HEIGHT_SCALE, width / FIGURE_WIDTH)), width) as figure:
        plot.draw_figure(figure)
        figure.savefig(svg := BytesIO(), format="svg", metadata={"Date": None})
        frame, (left, right) = figure.axes[0].get_position(), figure.axes[0].get_xlim()
    x_positions = [frame.x0 + frame.width * max(0, (x - left) / (right - left)) for x in plot.positions]
    return b64encode(svg.getvalue()).decode(), [round(100 * float(x_position), 2) for x_position in x_positions]


def select_trace_automata(result: PropertyResult, system: PlottedSystem) -> list[Automaton]:
    """Return the automata that matter most to the trace."""
    plot = build_trace_plot(result, system)
    if not isinstance(plot, TracePlot):
        return []
    by_name = {automaton.name: automaton for automaton in plot.network.automata}
    return [by_name[name] for name in plot.automata[:_MAX_DIAGRAMS]]
