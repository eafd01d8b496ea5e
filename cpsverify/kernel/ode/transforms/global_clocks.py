"""Replaces each clock that always equals the global time by that time.

SpaceEx models have no horizon, and bound such a clock in an invariant instead. Reading the global time in its
place keeps the automata that share it independent, and turns the bound into a horizon.
"""

from dataclasses import replace
from fractions import Fraction

from cpsverify.model.linear import (
    EQ,
    Formula,
    InMode,
    LinearConstraint,
    get_conjuncts,
    make_constraint,
    map_atoms,
    to_primed,
)
from cpsverify.model.network import TIME, Automaton, Network
from cpsverify.model.real_terms import RealTerm, find_primed_variables, to_term


def replace_global_clocks(network: Network) -> Network:
    """Return a network with the same runs. The clocks remain as variables that nothing reads."""
    initial = set(get_conjuncts(network.initially))
    written = {name for automaton in network.automata for jump in automaton.jumps for name in jump.writes}
    clocks = {
        name: to_term(TIME)
        for automaton in network.automata
        for name in find_primed_variables(part for mode in automaton.modes for part in mode.flow) - written
        if LinearConstraint(((name, 1),), EQ, 0) in initial
        if all(mode.urgent or LinearConstraint(((to_primed(name), 1),), EQ, 1) in mode.flow for mode in automaton.modes)
    }

    def rewrite_constraint(constraint: LinearConstraint) -> LinearConstraint:
        original = RealTerm(dict(constraint.terms), -constraint.bound)
        term = original.substitute(clocks)
        return constraint if term is original else make_constraint(term.weights, constraint.relation, -term.constant)

    def rewrite_formula(formula: Formula) -> Formula:
        return map_atoms(formula, lambda atom: atom if isinstance(atom, InMode) else rewrite_constraint(atom))

    def rewrite_automaton(automaton: Automaton) -> Automaton:
        modes = [
            replace(
                mode,
                flow=tuple(map(rewrite_constraint, mode.flow)),
                invariant=tuple(map(rewrite_constraint, mode.invariant)),
            )
            for mode in automaton.modes
        ]
        jumps = [
            replace(jump, guard=rewrite_formula(jump.guard), update=tuple(map(rewrite_constraint, jump.update)))
            for jump in automaton.jumps
        ]
        return replace(automaton, modes=tuple(modes), jumps=tuple(jumps))

    if not clocks:
        return network
    automata = tuple(map(rewrite_automaton, network.automata))
    properties = tuple([replace(checked, bad=rewrite_formula(checked.bad)) for checked in network.properties])
    # With time progress, an invariant that ends time is a fault to report, so it must not become the horizon.
    limits = [] if network.requires_time_progress else list(map(_find_time_limit, automata))
    horizon = min([limit for limit in (network.horizon, *limits) if limit is not None], default=None)
    return replace(network, automata=automata, properties=properties, horizon=horizon)


def _find_time_limit(automaton: Automaton) -> Fraction | None:
    """Return a time that no mode's invariant allows to pass, if there is one."""
    limits = []
    for mode in automaton.modes:
        bounds = [
            Fraction(bound, terms[0][1])
            for terms, _, bound in mode.invariant
            if len(terms) == 1 and terms[0][0] == TIME and terms[0][1] > 0
        ]
        if not (bounds or mode.urgent):
            return None
        limits += [min(bounds)] if bounds else []
    return max([Fraction(0), *limits]) if limits else None
