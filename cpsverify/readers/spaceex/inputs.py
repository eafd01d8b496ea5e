"""Replaces bounded inputs by bounds on rates, where that leaves a linear hybrid automaton.

An input is a variable with no rate, so only the invariant restricts it. With `x' == u` and `1 <= u <= 2`, the
states that a delay reaches are those of `1 <= x' <= 2`, for which the exact engines apply.
"""

from collections import Counter
from dataclasses import replace

from cpsverify.model.linear import FALSE_CONSTRAINT, And, LinearConstraint, get_variables, is_primed, to_unprimed
from cpsverify.model.network import Automaton, Mode, Network
from cpsverify.model.real_terms import Application
lazy from cpsverify.arithmetic.polyhedra import eliminate_variables


def eliminate_inputs(network: Network) -> Network:
    """Return `network` unchanged unless its flows read only inputs, each private to the modes of one automaton."""
    modes = [mode for automaton in network.automata for mode in automaton.modes]
    in_flows = get_variables(And(tuple([constraint for mode in modes for constraint in mode.flow])))
    inputs = {name for name in in_flows if not is_primed(name)}
    if not inputs or inputs & network.discrete or Application in map(type, inputs):
        return network
    users = Counter(name for automaton in network.automata for name in _get_mode_variables(automaton))
    jumps = [part for automaton in network.automata for jump in automaton.jumps for part in (jump.guard, *jump.update)]
    elsewhere = get_variables(And((*jumps, *[checked.bad for checked in network.properties])))
    elsewhere |= {name for name in in_flows if is_primed(name)}
    if (
        any(users[name] > 1 for name in inputs)
        or inputs & set(map(to_unprimed, elsewhere))
        or any(0 < len(inputs & get_variables(part)) < len(part.terms) for mode in modes for part in mode.invariant)
    ):
        return network
    automata = [
        replace(automaton, modes=tuple([_project_flow(mode, inputs) for mode in automaton.modes]))
        for automaton in network.automata
    ]
    return replace(network, automata=tuple(automata))


def _get_mode_variables(automaton: Automaton) -> set[str]:
    return get_variables(And(tuple([part for mode in automaton.modes for part in (*mode.flow, *mode.invariant)])))


def _project_flow(mode: Mode, inputs: set[str]) -> Mode:
    bounds: list[LinearConstraint] = [part for part in mode.invariant if inputs & get_variables(part)]
    flow = eliminate_variables([*mode.flow, *bounds], inputs)
    return replace(mode, flow=(FALSE_CONSTRAINT,) if flow is None else tuple(flow))
