"""A simulation as JSON or text."""

from collections.abc import Iterator

from cpsverify.engines.finite.determinism import get_output_signals
from cpsverify.engines.finite.simulation import Simulation
from cpsverify.model.esterel import VALUE_PREFIX
from cpsverify.model.results import Instant
from cpsverify.model.system import TransitionSystem
from cpsverify.util.digits import format_exact
lazy from cpsverify.report.text.tables import format_instant_tables


def serialize_simulation(system: TransitionSystem, simulation: Simulation) -> dict[str, object]:
    outputs = get_output_signals(system)
    steps = [
        {"outputs": {name: value for name, value in _serialize_instant(instant).items() if name in outputs}}
        for instant in simulation.instants
    ]
    dead_end = {"dead_end": True} if simulation.dead_end else {}
    notes = {"notes": _format_dependencies(simulation)} if simulation.dependencies else {}
    return {"steps": steps, "terminated": simulation.terminated, **dead_end, **notes}


def _format_dependencies(simulation: Simulation) -> list[str]:
    return [
        f"from instant {instant} on, the outputs may depend on {dependency}; this run shows one possibility"
        for dependency, instant in simulation.dependencies.items()
    ]


def _format_present_signals(system: TransitionSystem, instant: Instant, role: str) -> Iterator[str]:
    """Yield `S` or `S(VALUE)` for each present signal and each sensor with `role`."""
    values = instant.values
    for name, value in values.items():
        status_name = name.removeprefix(VALUE_PREFIX)
        if system.signals[name].role == role and VALUE_PREFIX + name not in values and values.get(status_name, True):
            suffix = (
                ""
                if name == status_name
                else f"({str(value).lower() if isinstance(value, bool) else format_exact(value)})"
            )
            yield status_name.removesuffix(".input") + suffix


def _serialize_instant(instant: Instant) -> dict[str, object]:
    return {name: value if isinstance(value, bool) else format_exact(value) for name, value in instant.values.items()}


def format_simulation(system: TransitionSystem, simulation: Simulation) -> Iterator[str]:
    if system.has_presence_signals:
        for index, instant in enumerate(simulation.instants):
            inputs, outputs = (_format_present_signals(system, instant, role) for role in ("input", "output"))
            yield " ".join([f"{index}:", *inputs, "->", *outputs])
    elif simulation.instants and simulation.instants[0].values:
        yield from format_instant_tables(simulation.instants, system)
    yield from _format_dependencies(simulation)
    if simulation.terminated:
        yield "the program has terminated"
    if simulation.dead_end:
        yield "the last state is a dead end: it has no successor"
