"""Turns confirmed runs of the components into one trace of the network, rounded to ten digits."""

from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from cpsverify.engines.ode.simulation import Run
from cpsverify.kernel.ode.conditions import get_exact_values
from cpsverify.kernel.ode.witnesses import Witness
from cpsverify.model.network import TIME, Network
from cpsverify.model.results import State

_SAMPLE_COUNT, _MAX_SAMPLED_COMPONENTS = 400, 20


class ConfirmedRun(NamedTuple):
    """`states` has the component's start, and its state after each step that `witness` has confirmed."""

    run: Run
    witness: Witness
    states: list[State]


def _round_value(value: float) -> Fraction:
    return Fraction(f"{value:.10g}")


def read_state(witness: Witness) -> State:
    """Return the last state of `witness`: exact where that is known and short, else the enclosure's midpoint."""
    system, exact = witness.system, get_exact_values(witness.facts)
    values = {
        name: Fraction(exact[name].constant)
        if name in exact and exact[name].constant.denominator <= 10**12
        else _round_value((low + high) / 2 if low * high > 0 else 0)
        for name, (low, high) in zip(system.variables, witness.box, strict=True)
    }
    return State(values.pop(TIME), system.describe_location(witness.location.modes), values)


class Counterexample(NamedTuple):
    """`samples` has each variable at equally spaced times from the first state of `trace` to its last."""

    trace: tuple[State, ...]
    samples: dict[str, list[float]]


def assemble_trace(
    network: Network, deciding: Sequence[ConfirmedRun], others: Sequence[ConfirmedRun]
) -> Counterexample:
    """Interleave the steps by time. Between its own steps, a component's values come from its simulation."""
    runs, end_time = [*deciding, *others], deciding[0].states[-1].time
    events = sorted(
        (min(state.time, end_time), index, number)
        for number, confirmed in enumerate(runs)
        for index, state in enumerate(confirmed.states)
        if index
    )
    current = [confirmed.states[0] for confirmed in runs]
    times = sorted({Fraction(0), *[time for time, _, _ in events]})
    rows = {time: index for index, time in enumerate(times)}
    grid = np.array(times, dtype=float)
    simulated = [
        {
            name: np.interp(grid, confirmed.run.times, column).tolist()
            for name, column in confirmed.run.values.items()
            if name != TIME
        }
        for confirmed in runs
    ]
    names = [name for name in network.variables if name not in network.unknowns]

    def build_state(time: Fraction) -> State:
        modes: dict[str, str] = {}
        values: dict[str, Fraction] = {}
        for state, columns in zip(current, simulated, strict=True):
            modes |= state.modes
            known = (
                state.values
                if state.time >= time
                else {name: state.values[name] for name in network.discrete & state.values.keys()}
            )
            values |= {
                name: known[name] if name in known else _round_value(column[rows[time]])
                for name, column in columns.items()
            }
        return State(
            time,
            {automaton.name: modes[automaton.name] for automaton in network.automata},
            {name: values[name] for name in names},
        )

    trace = [build_state(Fraction(0))]
    for position, (time, index, number) in enumerate(events):
        is_delay = runs[number].states[index].time > current[number].time
        current[number] = runs[number].states[index]
        following = events[position + 1] if position + 1 < len(events) else None
        # Delays that end together are one step of the network.
        if (
            is_delay
            and following
            and following[0] == time
            and runs[following[2]].states[following[1]].time > current[following[2]].time
        ):
            continue
        trace.append(build_state(time))
    grid = np.linspace(0, float(end_time), _SAMPLE_COUNT)
    samples = {
        name: np.interp(grid, confirmed.run.times, column).tolist()
        for confirmed in runs[:_MAX_SAMPLED_COMPONENTS]
        for name, column in confirmed.run.values.items()
    }
    return Counterexample(tuple(trace), samples)
