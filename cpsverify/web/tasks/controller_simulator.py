"""Simulates a controller on the inputs that the user has chosen so far, from its first instant."""

import csv
import io
from dataclasses import replace

from cpsverify.engines.finite.simulation import InfeasibleInputError, simulate_system
from cpsverify.kernel.offline.discrete_trace import Valuation
from cpsverify.model.errors import InputError
from cpsverify.model.results import Instant
from cpsverify.model.system import Signal, TransitionSystem
from cpsverify.model.terms import Op, Sort, Term
from cpsverify.readers.simulation_inputs import read_inputs
from cpsverify.readers.source import restrict_sources
from cpsverify.web.schemas import SimulationAction, SimulationStep

_INPUTS_FILENAME = "inputs.csv"
_PROPERTY_PREFIX = "@"


def simulate_controller(
    system: TransitionSystem, history: list[SimulationStep], action: SimulationAction | None
) -> tuple[list[SimulationStep], tuple[Instant, ...], dict[str, object] | None, str]:
    """Return the extended history, its instants, the next choices (None after the end), and a note."""
    history = [*history, SimulationStep(values=action.inputs)] if action else history
    fields = _list_fields(system)
    # Each invariant becomes a signal, so that the simulation evaluates it.
    invariants = {
        _PROPERTY_PREFIX + specification.name: Signal(specification.formula)
        for specification in system.specifications
        if specification.logic == "Invariant" and isinstance(specification.formula, Term)
    }
    try:
        valuations = _parse_inputs(system, list(fields), history) if fields else [{}] * len(history)
        simulation = simulate_system(replace(system, signals={**system.signals, **invariants}), valuations)
    except InfeasibleInputError as error:
        raise InputError(f"in instant {error.instant}, {error.reason.partition(';')[0]}") from None
    instants, checked_history = [], []
    for step, instant in zip(history, simulation.instants, strict=False):
        violations = [name.removeprefix(_PROPERTY_PREFIX) for name in invariants if not instant.values.get(name, True)]
        checked_history.append(SimulationStep(values=step.values, violations=violations))
        instants.append(Instant({name: value for name, value in instant.values.items() if name not in invariants}))
    if simulation.terminated or simulation.dead_end:
        note = "The program has terminated." if simulation.terminated else "This state has no successor."
        return checked_history, tuple(instants), None, note
    last_values = history[-1].values if history else {}
    inputs = [
        {"name": name, "choices": choices, "value": last_values.get(name, default)}
        for name, (choices, default) in fields.items()
    ]
    return checked_history, tuple(instants), {"inputs": inputs}, ""


def _list_fields(system: TransitionSystem) -> dict[str, tuple[list[str], str]]:
    """Return the choices and the default of each settable signal. In SMV, an empty value means any."""
    is_relational = system.is_relational
    fields = {}
    for name, signal in system.signals.items():
        if signal.term.op is Op.VAR and (is_relational or (signal.role == "input" and signal.term in system.inputs)):
            choices = ["false", "true"] if signal.term.sort is Sort.BOOL else list(signal.labels.values())
            if is_relational:
                fields[name] = ["", *choices] if choices else [], ""
            else:
                fields.setdefault(signal.term.value, (choices, choices[0] if choices else "0"))
    return fields


def _parse_inputs(system: TransitionSystem, names: list[str], history: list[SimulationStep]) -> list[Valuation]:
    """Use the reader of `simulate --inputs`. The counter column keeps a row of empty cells from being skipped."""
    rows = [[index, *(step.values.get(name, "") for name in names)] for index, step in enumerate(history)]
    csv.writer(table := io.StringIO()).writerows([["", *names], *rows])
    with restrict_sources({_INPUTS_FILENAME: table.getvalue()}):
        return [line.values for line in read_inputs(_INPUTS_FILENAME, system).lines]
