"""The plot of a checking command's result: its first counterexample, or else its reachable set or its verdicts."""

from collections.abc import Sequence
from typing import cast

from cpsverify.model.network import Network
from cpsverify.model.results import Instant, PropertyResult, Result, State
from cpsverify.model.system import TransitionSystem
from cpsverify.report.notation import sort_by_severity
from cpsverify.report.plots.figure import GREY, create_plot_file, get_outcome_colour, truncate_label
from cpsverify.report.plots.timing_plot import TimingPlot
from cpsverify.report.plots.trace_plot import TracePlot
from cpsverify.util.outputs import FilePath
lazy from cpsverify.report.plots.reach_plot import ReachPlot

PlottedSystem = Network | TransitionSystem

_MAX_ROWS = 24


def plot_result(result: Result, system: PlottedSystem, path: FilePath) -> None:
    ranked = sort_by_severity(result.properties)
    selected = next(
        (property_result for property_result in ranked if property_result.trace or property_result.witness), None
    )
    if selected is None:
        if reach_plot := build_reach_plot(result, system):
            with create_plot_file(path, f"{result.model}: {result.verdict}", reach_plot.height) as figure:
                reach_plot.draw_figure(figure)
        else:
            _plot_verdicts(result, ranked, path)
        return
    plot = build_trace_plot(selected, system)
    other_count = sum(bool(property_result.trace) and property_result is not selected for property_result in ranked)
    title = f"{result.model}: {format_trace_title(selected)}" + f" (and {other_count} more)" * bool(other_count)
    with create_plot_file(path, title, plot.height) as figure:
        plot.draw_figure(figure)


def build_reach_plot(result: Result, system: PlottedSystem) -> ReachPlot | None:
    """Return the plot of the reachable set, if `system` has differential equations and an enclosure over time."""
    plot = ReachPlot(result.properties, system) if isinstance(system, Network) and not system.is_linear else None
    return plot if plot and plot.panels else None


def format_trace_title(result: PropertyResult) -> str:
    return f"{result.name} is {result.verdict}" if result.trace else f"a run that shows {result.name}"


def build_trace_plot(result: PropertyResult, system: PlottedSystem) -> TracePlot | TimingPlot:
    """Return the plot of the trace or witness of `result`."""
    run = result.trace or result.witness
    if isinstance(system, Network):
        return TracePlot(result, cast(Sequence[State], run), system)
    return TimingPlot(result, cast(Sequence[Instant], run), system)


def _plot_verdicts(result: Result, ranked: Sequence[PropertyResult], path: FilePath) -> None:
    rows = ranked[:_MAX_ROWS]
    title = f"{result.model}: {result.verdict}, with no counterexample to draw"
    with create_plot_file(path, title, 0.9 + 0.32 * len(rows)) as figure:
        axes = figure.subplots()
        axes.set_axis_off()
        axes.set_ylim(len(rows) + 0.3, -0.6)
        for row, property_result in enumerate(rows):
            badge = {"boxstyle": "round,pad=0.3", "color": get_outcome_colour(property_result.verdict)}
            axes.text(
                0.04, row, property_result.verdict, bbox=badge, color="white", weight="bold", ha="center", va="center"
            )
            axes.text(0.1, row, truncate_label(property_result.name), va="center")
            axes.text(0.38, row, truncate_label(property_result.note, 84), va="center", color=GREY)
        if omitted_count := len(ranked) - len(rows):
            axes.text(
                0.1, len(rows), f"and {omitted_count:,} more, none with a more severe verdict", color=GREY, va="center"
            )
