"""The automata that an obligation depends on, as a hybrid system whose terms read the parameters as constants."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property

from cpsverify.arithmetic.polynomial import Coefficient
from cpsverify.arithmetic.validated.intervals import EnclosureError
from cpsverify.kernel.ode.conditions import NONPOSITIVE, NULL, Bounds, Case, Condition, conjoin_conditions, make_case
from cpsverify.kernel.ode.systems import TIME_TERM, HybridSystem, Location
from cpsverify.kernel.parametric.subnetwork_builder import SubnetworkBuilder
from cpsverify.model.linear import Formula, LinearConstraint, make_and, make_constraint, map_atoms
from cpsverify.model.network import Automaton, Network
from cpsverify.model.real_terms import RealTerm
from cpsverify.semantics.slicing import Support, compute_support


def close_automata(builder: SubnetworkBuilder, automata: Iterable[int], support: Support) -> frozenset[int]:
    """Return `automata` and all that can affect them or the variables and modes of `support`."""
    closure = set(automata)
    while added := builder.find_influences(closure, support):
        closure |= added
    return frozenset(closure)


class Subsystem:
    """The automata may start in any mode, and the system has no horizon of its own: `horizon` may read parameters.

    `automata` must be closed for `support`, which has what the properties read.
    """

    def __init__(self, builder: SubnetworkBuilder, automata: Iterable[int], support: Support) -> None:
        self.builder = builder
        members = {index: builder.get_automaton(index) for index in sorted(automata)}
        read = support.variables.union(*[member.support.variables for member in members.values()])
        shared = [name for name in builder.evaluator.template.variables if name in read]
        variables = [name for member in members.values() for name in member.variables]
        initially = [formula for member in members.values() for formula in member.initially]
        start = builder.lower_initially()
        start_support = compute_support([start])
        if shared or start_support.automata or not start_support.variables.isdisjoint(variables):
            initially.append(start)
            shared = [name for name in builder.evaluator.template.variables if name in read | start_support.variables]
        converted = [
            self._convert_automaton(members[index].automaton) if index in members else Automaton("", (), (), ())
            for index in range(max(members, default=-1) + 1)
        ]
        network = Network("", tuple(converted), (*variables, *shared), frozenset(builder.lowering.discrete))
        self.system = HybridSystem(network, list(members), network.variables, self.convert_formula(make_and(initially)))

    def to_term(self, value: Coefficient) -> RealTerm:
        return self.builder.evaluator.to_real_term({}, value)

    def convert_formula(self, formula: Formula) -> Formula:
        """Replace the polynomial coefficients by terms."""
        return map_atoms(
            formula, lambda atom: self._convert_constraint(atom) if isinstance(atom, LinearConstraint) else atom
        )

    def _convert_constraint(self, constraint: LinearConstraint) -> LinearConstraint:
        term = self.builder.evaluator.to_real_term(dict(constraint.terms), -constraint.bound)
        return make_constraint(term.weights, constraint.relation, -term.constant)

    def _convert_automaton(self, automaton: Automaton) -> Automaton:
        def convert(constraints: Iterable[LinearConstraint]) -> tuple[LinearConstraint, ...]:
            return tuple(map(self._convert_constraint, constraints))

        modes = [replace(mode, flow=convert(mode.flow), invariant=convert(mode.invariant)) for mode in automaton.modes]
        jumps = [
            replace(
                jump,
                guard=self.convert_formula(jump.guard),
                update=convert(jump.update),
                empty_if=convert(jump.empty_if),
            )
            for jump in automaton.jumps
        ]
        return replace(automaton, modes=tuple(modes), jumps=tuple(jumps))

    @cached_property
    def horizon(self) -> RealTerm:
        if (horizon := self.builder.get_horizon()) is None:
            raise EnclosureError("the model has no horizon")
        return self.to_term(horizon)

    def restrict_time(self, condition: Condition, bounds: Bounds = NONPOSITIVE) -> Condition:
        """Return the part of `condition` in which the time minus the horizon is within `bounds`."""
        return conjoin_conditions(condition, [make_case([(TIME_TERM - self.horizon, bounds)]) or {}])

    def get_invariant(self, location: Location) -> Case:
        """Return the invariant up to the horizon."""
        if location.invariant is None or not (cases := self.restrict_time([location.invariant])):
            raise EnclosureError("a location's invariant is contradictory")
        return cases[0]

    def get_initial_condition(self, location: Location) -> Condition:
        return conjoin_conditions(location.to_condition(self.system.initially), [{TIME_TERM: NULL}])
