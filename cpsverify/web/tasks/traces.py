"""Traces for the page's trace viewer, drawn by the report's code."""

from itertools import pairwise

from cpsverify.model.network import Automaton
from cpsverify.model.results import PropertyResult, State
from cpsverify.report.html.diagram_layout import compute_layout
from cpsverify.report.html.templating import render_template
from cpsverify.report.html.trace_view import compute_step_changes, render_trace_plot, select_trace_automata
from cpsverify.report.notation import format_value
from cpsverify.report.plots.result_plot import PlottedSystem, format_trace_title
from cpsverify.report.text.tables import describe_step

# At this scale the plot's text is as large as the page's.
_PIXELS_PER_INCH = 90
_MIN_WIDTH_INCHES, _MAX_WIDTH_INCHES = 4.5, 12


def render_diagram(automaton: Automaton) -> str:
    return render_template("diagram_fragment.html", name=automaton.name, diagram=compute_layout(automaton))


def serialize_trace(result: PropertyResult, system: PlottedSystem) -> dict[str, object]:
    steps = result.trace or result.witness or ()
    if states := [step for step in steps if isinstance(step, State)]:
        labels = ["start", *(describe_step(*pair) for pair in pairwise(states))]
    else:
        labels = [f"instant {index}" for index in range(len(steps))]
    notes = [f"{name} is taken as {format_value(value)}." for name, value in result.approximated.items()]
    if result.loop is not None:
        notes.append(f"After its last step, the run returns to step {result.loop} and repeats for ever.")
    return {
        "name": result.name,
        "title": format_trace_title(result),
        "notes": notes,
        "steps": [
            {"label": label, "changes": list(changes.items())}
            for label, changes in zip(labels, compute_step_changes(result), strict=True)
        ],
        "diagrams": [
            {"name": automaton.name, "svg": render_diagram(automaton)}
            for automaton in select_trace_automata(result, system)
        ],
    }


def serialize_plot(result: PropertyResult, system: PlottedSystem, width_pixels: int) -> dict[str, object]:
    width_inches = min(max(width_pixels / _PIXELS_PER_INCH, _MIN_WIDTH_INCHES), _MAX_WIDTH_INCHES)
    svg_base64, cursors = render_trace_plot(result, system, "", width_inches)
    return {"name": result.name, "svg_base64": svg_base64, "cursors": cursors}
