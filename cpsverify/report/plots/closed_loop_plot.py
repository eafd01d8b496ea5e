"""The plots of `run` and `bench`: a plant with its decisions, and latencies against their budget."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.ticker import NullFormatter, StrMethodFormatter

from cpsverify.report.plots.figure import AMBER, BLUE, GREEN, RED, TEXT_COLOUR, create_plot_file, truncate_label
from cpsverify.report.plots.mode_timeline import (
    TIMELINE_HEIGHT,
    Band,
    assign_band_colours,
    compute_bands,
    draw_timelines,
)
from cpsverify.report.text.closed_loop import format_quantity
from cpsverify.sim.evaluation import Quantity
from cpsverify.sim.latency import Latencies
from cpsverify.sim.loop import Cycle, RunRecord, format_names
from cpsverify.util.outputs import FilePath

_PANEL_HEIGHT = 1.6
_EVENT_COLOURS = {"departure": "purple", "event": TEXT_COLOUR, "fallback": AMBER, "violation": RED}
_MAX_EVENTS = 6


def plot_run(record: RunRecord, path: FilePath) -> None:
    curves = [quantity for quantity in record.scenario.show if quantity.expression.kind == "number"]
    timelines = _build_timelines(record, [quantity for quantity in record.scenario.show if quantity not in curves])
    heights = (
        [_PANEL_HEIGHT] * len(curves) + [0.75 * TIMELINE_HEIGHT * len(timelines) + 0.1] + [1.1] * bool(record.outcomes)
    )
    outcome_text = f"broke {format_names(list(record.violations))}" if record.violations else "broke no property"
    title = record.scenario.name + " with no verifier" * (not record.outcomes)
    title += f": the plant {outcome_text}" * bool(record.scenario.requirements)
    with create_plot_file(path, title, 1.3 + 1.1 * sum(heights)) as figure:
        panels = figure.subplots(len(heights), sharex=True, squeeze=False, height_ratios=heights)[:, 0]
        panels[-1].set(xlim=(0, record.times[-1] or 1), xlabel="time (s)")
        for axes, quantity in zip(panels, curves, strict=False):
            _draw_curves(axes, record, quantity)
        colours = assign_band_colours(timelines) | {"go": "#9fdcc3", "unchecked": "#e4e7eb"}
        colours |= {name: "#f3a79b" for _, _, name in timelines["decision"] if name.startswith("no-go")}
        draw_timelines(panels[len(curves)], timelines, colours)
        if record.outcomes:
            latencies = Latencies.from_outcomes(record.outcomes, float(1000 * record.scenario.timing.deadline))
            _draw_latencies(panels[-1], [cycle.time for cycle in record.cycles], latencies, BLUE)
            _mark_budget(panels[-1], latencies.budget_ms)
        handles = []
        for event in record.events[:_MAX_EVENTS]:
            text = truncate_label(f"{event.time:.4g} s, {event.kind}: {event.text}", 130)
            style = {
                "color": _EVENT_COLOURS[event.kind],
                "linestyle": ":" if event.kind == "event" else "-",
            }
            handles += [axes.axvline(event.time, linewidth=1.2, label=text, **style) for axes in panels][:1]
        if handles:
            figure.legend(handles=handles, loc="outside lower left")


def _get_element_names(quantity: Quantity, count: int) -> list[str]:
    return [f"{quantity.name}[{index}]" for index in range(1, count + 1)] if quantity.index_range else [quantity.name]


def _draw_curves(axes: Axes, record: RunRecord, quantity: Quantity) -> None:
    values = np.array([sample[quantity.name] for sample in record.samples])
    axes.set_prop_cycle(color=[colormaps["tab20"](index) for index in (*range(0, 20, 2), *range(1, 20, 2))])
    lines = axes.plot(record.times, values, linewidth=1.3)
    axes.set_title(truncate_label(quantity.caption, 40))
    axes.grid(axis="y")
    if len(lines) > 1:
        labels = [str(index) for index in range(1, len(lines) + 1)]
        spacing = {"handlelength": 1, "columnspacing": 0.9, "handletextpad": 0.3, "borderaxespad": 0}
        legend = axes.legend(lines, labels, loc="lower right", bbox_to_anchor=(1, 1), ncols=len(lines), **spacing)
        legend.set_in_layout(False)


def _build_timelines(record: RunRecord, quantities: Sequence[Quantity]) -> dict[str, list[Band]]:
    timelines = {}
    for quantity in quantities:
        for index, name in enumerate(_get_element_names(quantity, len(record.samples[0][quantity.name]))):
            texts = [
                format_quantity(record.scenario, quantity, sample[quantity.name][index]) for sample in record.samples
            ]
            timelines[name] = compute_bands(record.times, texts, record.times[-1])
    starts = [cycle.time for cycle in record.cycles]
    return timelines | {"decision": compute_bands(starts, list(map(_format_decision, record.cycles)), record.times[-1])}


def _format_decision(cycle: Cycle) -> str:
    if cycle.outcome is None:
        return "unchecked"
    return "go" if cycle.outcome.go else f"no-go: {cycle.outcome.reason}"


def _draw_latencies(
    axes: Axes, x_positions: Sequence[float], latencies: Latencies, colour: str, name: str = ""
) -> None:
    axes.plot(x_positions, latencies.ms, ".", color=colour, markersize=4, label=name)
    if misses := latencies.missed_cycles:
        axes.plot(
            [x_positions[index] for index in misses],
            [latencies.ms[index] for index in misses],
            "x",
            color=RED,
            label="_missed",
        )


def _mark_budget(axes: Axes, budget_ms: float) -> None:
    axes.set_yscale("log")
    axes.axhline(budget_ms, color=RED, linestyle="--", linewidth=1.2)
    axes.set_ylim(top=2 * max(budget_ms, axes.dataLim.y1))
    # The log scale's default labels use mathtext, which this figure would render literally.
    axes.yaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    axes.yaxis.set_minor_formatter(NullFormatter())
    axes.set_title("latency (ms)")
    axes.set_title(f"budget: {budget_ms:g} ms", loc="right", color=RED)
    axes.grid(axis="y")


def plot_bench(name: str, latencies_by_transport: Mapping[str, Latencies], path: FilePath) -> None:
    miss_count = sum(len(latencies.missed_cycles) for latencies in latencies_by_transport.values())
    with create_plot_file(path, f"{name}: {miss_count or 'no'} missed deadline{'s' * (miss_count > 1)}", 4.6) as figure:
        axes = figure.subplots()
        for (transport, latencies), colour in zip(latencies_by_transport.items(), (GREEN, BLUE), strict=False):
            text = f"{transport}: p50 {latencies.get_percentile(50):.3g} ms, p99 {latencies.get_percentile(99):.3g} ms"
            _draw_latencies(axes, range(1, len(latencies.ms) + 1), latencies, colour, text)
        _mark_budget(axes, latencies.budget_ms)
        axes.set_xlabel("cycle")
        axes.locator_params(axis="x", integer=True)
        figure.legend(loc="outside lower left", ncols=2, markerscale=2.5)
