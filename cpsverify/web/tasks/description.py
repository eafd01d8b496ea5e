"""What the workbench shows of a model before verifying it: parameters, structure and lint findings."""

from cpsverify.analysis.lint.models import lint_model
from cpsverify.api.query import build_query
from cpsverify.model.network import Automaton, Network
from cpsverify.model.system import TransitionSystem
from cpsverify.model.template import Template
from cpsverify.report.html.descriptions import format_condition, select_automata
from cpsverify.report.html.diagram_layout import get_non_idle_jumps
from cpsverify.web.jobs.process import EmitEvent
from cpsverify.web.schemas import WorkbenchRequest
from cpsverify.web.tasks.parameters import list_controls, serialize_control
from cpsverify.web.tasks.query import build_settings, load_model
from cpsverify.web.tasks.traces import render_diagram

_MAX_TABLE_ROWS = 200


def describe_model(request: WorkbenchRequest, emit_event: EmitEvent) -> None:
    """Emit the parameters first, so that the user can correct a value that makes the rest fail."""
    model, settings = load_model(request), build_settings(request)
    controls = list_controls(model, settings.params) if isinstance(model, Template) else []
    emit_event("parameters", [serialize_control(control) for control in controls])
    system = build_query(model, settings).system
    emit_event(
        "structure", _describe_controller(system) if isinstance(system, TransitionSystem) else _describe_network(system)
    )
    problems = [
        {"level": finding.level, "message": finding.message}
        | ({"file": finding.location.file, "line": finding.location.line} if finding.location else {})
        for finding in lint_model(model, settings.params, settings.horizon, settings.properties)
    ]
    emit_event("problems", problems)


def _describe_network(network: Network) -> dict[str, object]:
    automata = [_describe_automaton(automaton, network) for automaton in select_automata(network)]
    return {"automata": automata, "signals": [], "omitted_count": len(network.automata) - len(automata)}


def _describe_automaton(automaton: Automaton, network: Network) -> dict[str, object]:
    modes = [
        {
            "name": mode.name + " (urgent)" * mode.urgent,
            "flow": format_condition(network, mode.flow, automaton.name),
            "invariant": format_condition(network, mode.invariant, automaton.name),
        }
        for mode in automaton.modes[:_MAX_TABLE_ROWS]
    ]
    jumps = [
        {
            "source": automaton.modes[jump.source].name,
            "target": automaton.modes[jump.target].name,
            "event": jump.label,
            "guard": format_condition(network, jump.guard, automaton.name),
            "update": format_condition(network, jump.update, automaton.name),
        }
        for jump in get_non_idle_jumps(automaton)[:_MAX_TABLE_ROWS]
    ]
    return {"name": automaton.name, "svg": render_diagram(automaton), "modes": modes, "jumps": jumps}


def _describe_controller(system: TransitionSystem) -> dict[str, object]:
    signals = [
        {"name": name, "role": signal.role, "type": ", ".join(signal.labels.values()) or signal.term.sort.name.lower()}
        for name, signal in list(system.signals.items())[:_MAX_TABLE_ROWS]
    ]
    return {"automata": [], "signals": signals, "omitted_count": len(system.signals) - len(signals)}
