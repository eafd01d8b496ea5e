"""Hints for a backward search that keeps going round a loop: non-negative variables, and constraints to use."""

from collections.abc import Iterator
from itertools import product

from cpsverify.arithmetic.polynomial import Coefficient, Polynomial
from cpsverify.kernel.compositional.cubes import iter_initial_premises
from cpsverify.kernel.compositional.views import View, ViewNetwork
from cpsverify.kernel.parametric.subnetwork import SymbolicStep
from cpsverify.model.linear import EQ, LT, LinearConstraint, to_primed
from cpsverify.parametric.search.farkas_search import SimplexFarkasOracle
from cpsverify.semantics.slicing import compute_support


def iter_negative_states(network: ViewNetwork, oracle: SimplexFarkasOracle) -> Iterator[SymbolicStep]:
    """Yield the states in which a clock or a counter is negative, although it cannot become so."""
    view = network.get_view(0)
    locations = list(product(*(range(len(template.modes)) for template in view.templates)))
    starts = [[constraint for _, constraint in premises] for premises in iter_initial_premises(network, locations[0])]
    for name in _find_monotone_variables(view):
        is_negative = LinearConstraint(((name, 1),), LT, 0)
        if all(oracle.find_certificate([*start, is_negative]) for start in starts):
            yield from (SymbolicStep(location, ((None, is_negative),), {}) for location in locations)


def find_essential_variables(view: View) -> set[str]:
    """Return the counters, and the variables of the automata that the bad states read, with their primed names."""
    names = {
        name
        for name, changes in _find_monotone_variables(view).items()
        if any(len(change.terms) > 1 for change in changes)
    }
    read = compute_support([view.bad]).variables
    names.update(*(variables for variables in view.local_variables.values() if read.intersection(variables)))
    return names | set(map(to_primed, names))


def localize_origins(step: SymbolicStep) -> SymbolicStep:
    """Add the step's location to each origin, so that refinement adds a constraint to one location at a time."""
    tag = f"@in{step.target}", 1
    premises = (
        (origin and (origin[0], origin[1]._replace(terms=(*origin[1].terms, tag))), constraint)
        for origin, constraint in step.premises
    )
    return step._replace(premises=tuple(premises))


def _find_monotone_variables(view: View) -> dict[str, list[LinearConstraint]]:
    """Return the variables that no jump or flow can make negative, each with its assignments and rates."""
    automata = view.automata.values()
    updates = [constraint for automaton in automata for jump in automaton.jumps for constraint in jump.update]
    flows = [constraint for automaton in automata for mode in automaton.modes for constraint in mode.flow]
    variables = {}
    for name in view.component.variables:
        changes = [constraint for constraint in (*updates, *flows) if to_primed(name) in dict(constraint.terms)]
        has_rates = name in view.discrete or all(
            any(to_primed(name) in dict(constraint.terms) for constraint in mode.flow) or mode.urgent
            for index, automaton in view.automata.items()
            if name in view.local_variables[index]
            for mode in automaton.modes
        )
        if changes and has_rates and all(_is_nonnegative(change, name) for change in changes):
            variables[name] = changes
    return variables


def _is_nonnegative(change: LinearConstraint, name: str) -> bool:
    """Return whether `change` sets the variable `name`, its increase or its rate to a constant that is at least 0."""
    weights = dict(change.terms)
    weight = weights.pop(to_primed(name))
    scaled: Coefficient = change.bound * weight
    is_constant = change.relation is EQ and weights in ({}, {name: -weight})
    return is_constant and not isinstance(scaled, Polynomial) and scaled >= 0
