"""One step of an interactive simulation, of automata or of a controller."""

from cpsverify.api.query import build_query
from cpsverify.model.results import PropertyResult, Trace, Verdict
from cpsverify.model.system import TransitionSystem
from cpsverify.web.jobs.process import EmitEvent
from cpsverify.web.schemas import SimulationRequest
from cpsverify.web.tasks.automata_simulator import AutomataSimulator
from cpsverify.web.tasks.controller_simulator import simulate_controller
from cpsverify.web.tasks.query import build_settings, load_model
from cpsverify.web.tasks.traces import serialize_plot, serialize_trace

_NONLINEAR_NOTE = (
    "The simulator computes exact runs, so it needs constant rates and linear conditions. "
    "For a model with differential equations, verify it and step through its counterexample."
)


def simulate_step(request: SimulationRequest, emit_event: EmitEvent) -> None:
    system = build_query(load_model(request), build_settings(request)).system
    trace: Trace
    if isinstance(system, TransitionSystem):
        history, trace, choices, note = simulate_controller(system, request.history, request.action)
    elif not system.is_linear:
        history, trace, choices, note = [], (), None, _NONLINEAR_NOTE
    else:
        history, trace, choices, note = AutomataSimulator(system, request.preference).extend_run(
            request.history, request.action
        )
    # As a witness, the run is drawn without the marks of a violation.
    result = PropertyResult("the simulation", Verdict.UNKNOWN, witness=trace)
    emit_event(
        "simulation",
        {
            "history": [step.model_dump() for step in history],
            "trace": serialize_trace(result, system) if trace else None,
            "choices": choices,
            "violations": list(dict.fromkeys(name for step in history for name in step.violations)),
            "note": note,
        },
    )
    if trace:
        emit_event("plot", serialize_plot(result, system, request.plot_width))
