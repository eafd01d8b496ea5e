"""Replays a run of a network in exact arithmetic. No trace is reported unless it passes this check."""

from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

from cpsverify.kernel.errors import CertificateError
from cpsverify.model.linear import Formula, is_satisfied, to_primed
from cpsverify.model.network import TIME, Location, Network, Step
from cpsverify.model.results import State


class Run(NamedTuple):
    """`steps` has one entry between each two states: the jumps taken, or none for a delay."""

    states: tuple[State, ...]
    steps: tuple[Step, ...]


class _IndexedState(NamedTuple):
    location: Location
    values: Mapping[str, Fraction]


def replay_hybrid_run(network: Network, run: Run, bad: Formula) -> None:
    """Raise CertificateError unless `run` is a run of `network` that ends in `bad`."""
    _check_condition(len(run.states) == len(run.steps) + 1, "the state count is not the step count plus 1")
    mode_indices = [{mode.name: index for index, mode in enumerate(automaton.modes)} for automaton in network.automata]
    indexed_state = _to_indexed_state(network, mode_indices, run.states[0])
    is_start_location = all(
        mode in automaton.start for automaton, mode in zip(network.automata, indexed_state.location, strict=True)
    )
    _check_condition(
        is_start_location and indexed_state.values[TIME] == 0 and is_satisfied(network.initially, *indexed_state),
        "the first state is not initial",
    )
    _check_invariants(network, indexed_state)
    for state, step in zip(run.states[1:], run.steps, strict=True):
        previous, indexed_state = indexed_state, _to_indexed_state(network, mode_indices, state)
        if step:
            _check_jump(network, previous, step, indexed_state)
        else:
            _check_delay(network, previous, indexed_state)
        _check_invariants(network, indexed_state)
    _check_condition(
        network.horizon is None or indexed_state.values[TIME] <= network.horizon, "the run exceeds the horizon"
    )
    _check_condition(is_satisfied(bad, *indexed_state), "the last state is not bad")


def _check_condition(condition: bool, message: str) -> None:
    if not condition:
        raise CertificateError(message)


def _to_indexed_state(network: Network, mode_indices: Sequence[Mapping[str, int]], state: State) -> _IndexedState:
    try:
        modes = [
            index_of[state.modes[automaton.name]]
            for automaton, index_of in zip(network.automata, mode_indices, strict=True)
        ]
        return _IndexedState(
            tuple(modes), {TIME: state.time, **{name: state.values[name] for name in network.variables}}
        )
    except KeyError as error:
        raise CertificateError(f"{error} is missing or unknown") from None


def _check_invariants(network: Network, indexed_state: _IndexedState) -> None:
    for automaton, mode in zip(network.automata, indexed_state.location, strict=True):
        _check_condition(
            all(constraint.is_satisfied_by(indexed_state.values) for constraint in automaton.modes[mode].invariant),
            "a state violates an invariant",
        )


def _check_delay(network: Network, start: _IndexedState, end: _IndexedState) -> None:
    duration = end.values[TIME] - start.values[TIME]
    _check_condition(
        duration > 0 and start.location == end.location, "a delay's duration is not positive, or it changes a mode"
    )
    _check_condition(
        all(start.values[name] == end.values[name] for name in network.discrete), "a delay changes a discrete variable"
    )
    rates = {to_primed(name): (value - start.values[name]) / duration for name, value in end.values.items()}
    for automaton, mode_index in zip(network.automata, start.location, strict=True):
        mode = automaton.modes[mode_index]
        _check_condition(
            not mode.urgent and all(constraint.is_satisfied_by(rates) for constraint in mode.flow),
            "a delay violates a flow",
        )


def _check_jump(network: Network, start: _IndexedState, step: Step, end: _IndexedState) -> None:
    label, participants = step[0][1].label, sorted(index for index, _ in step)
    is_synchronized = (
        len(step) == 1 if label is None else participants == list(network.automata_by_label.get(label, ()))
    )
    _check_condition(
        is_synchronized and all(jump.label == label for _, jump in step), "a step's jumps do not synchronize"
    )
    location = list(start.location)
    values = {**start.values, **{to_primed(name): value for name, value in end.values.items()}}
    for index, jump in step:
        _check_condition(
            jump in network.automata[index].outgoing_jumps[start.location[index]],
            "a jump does not leave the current mode",
        )
        enabled = is_satisfied(jump.guard, start.location, values) and all(
            constraint.is_satisfied_by(values) for constraint in jump.update
        )
        _check_condition(enabled, "a jump violates its guard or update")
        location[index] = jump.target
    _check_condition(tuple(location) == end.location, "a mode changes with no jump")
    writes = frozenset().union(*(jump.writes for _, jump in step))
    frame_checks = (
        value is end.values[name] or value == end.values[name] or name in writes for name, value in start.values.items()
    )
    _check_condition(all(frame_checks), "a variable changes that no jump writes")
