"""The report for a safety review: one self-contained HTML file."""

from base64 import b64encode
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import partial
from io import BytesIO
from pathlib import Path

from cpsverify import __version__
from cpsverify.model.network import Network
from cpsverify.model.results import Result, Verdict
from cpsverify.report.html.descriptions import describe_properties, format_condition, select_automata
from cpsverify.report.html.diagram_layout import compute_layout, get_non_idle_jumps
from cpsverify.report.html.templating import render_template
from cpsverify.report.html.trace_view import build_trace_view
from cpsverify.report.notation import format_value, sort_by_severity
from cpsverify.report.plots.figure import create_figure
from cpsverify.report.plots.result_plot import PlottedSystem, build_reach_plot, format_trace_title
from cpsverify.util.outputs import FilePath

MAX_PLOTS = 5
MAX_TABLE_ROWS = 200


def write_report(
    result: Result, system: PlottedSystem, parameters: Mapping[str, object], command: str, path: FilePath
) -> None:
    """`parameters` has every parameter's value, and `command` is the command line that gave the result."""
    ranked = sort_by_severity(result.properties)
    with_traces = [property_result for property_result in ranked if property_result.trace or property_result.witness]
    network = system if isinstance(system, Network) else None
    html = render_template(
        "report.html",
        result=result,
        properties=ranked,
        parameters=parameters,
        command=command,
        version=__version__,
        timestamp=datetime.now(UTC).strftime("%Y-%m-%d %H:%M UTC"),
        verdict_descriptions={
            verdict: _describe_verdict(verdict, system)
            for verdict in dict.fromkeys(property_result.verdict for property_result in ranked)
        },
        property_descriptions=describe_properties(system),
        runs={
            property_result.name: build_trace_view(property_result, system, index < MAX_PLOTS)
            for index, property_result in enumerate(with_traces)
        },
        reachable_set=_render_reachable_set(result, system),
        network=network,
        automata=select_automata(network) if network else (),
        system=None if network else system,
        max_rows=MAX_TABLE_ROWS,
        compute_layout=compute_layout,
        get_non_idle_jumps=get_non_idle_jumps,
        format_trace_title=format_trace_title,
        format_condition=partial(format_condition, network) if network else None,
    )
    Path(path).write_text(html, encoding="utf-8", errors="replace")


def _render_reachable_set(result: Result, system: PlottedSystem) -> str:
    """Return the plot as base64 SVG, or "" if there is none."""
    if (plot := build_reach_plot(result, system)) is None:
        return ""
    with create_figure("", plot.height) as figure:
        plot.draw_figure(figure)
        figure.savefig(svg := BytesIO(), format="svg", metadata={"Date": None})
    return b64encode(svg.getvalue()).decode()


def _describe_verdict(verdict: Verdict, system: PlottedSystem) -> str:
    span = "for all time"
    if isinstance(system, Network) and system.horizon is not None:
        span = f"up to time {format_value(system.horizon)} and no later"
    is_enclosed = isinstance(system, Network) and not system.is_linear
    confirmation = "confirmed by a validated enclosure" if is_enclosed else "replayed on the model in exact arithmetic"
    return {
        Verdict.SAFE: f"Proved for runs of any length, {span}. That is every run of the model, "
        "unless the verdict's note narrows it.",
        Verdict.UNSAFE: f"Violated. Any trace below has been {confirmation}.",
        Verdict.BLOCKED: "The model has no start, or can reach a state from which time cannot go on. "
        "The other verdicts say nothing of what the real system does after that.",
        Verdict.UNKNOWN: "Neither proved nor refuted. Do not rely on the property.",
        Verdict.BOUNDED: "No violation within the bound on jumps or steps. Longer runs are not ruled out.",
    }[verdict]
