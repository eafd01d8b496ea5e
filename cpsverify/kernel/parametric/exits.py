"""Computes the urgent states of some automata in which none of the given exit transitions is enabled."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from typing import NamedTuple

from cpsverify.arithmetic.polynomial import Coefficient, Polynomial, make_parametric_constraint
from cpsverify.kernel.parametric.farkas import ConditionCollector, combine_constraints, get_coefficient
from cpsverify.kernel.parametric.subnetwork import (
    Disjunct,
    ModeMap,
    Subnetwork,
    Transition,
    encode_transition,
    rename_parametric,
    split_equalities,
    to_dnf,
)
from cpsverify.model.linear import LE, LT, And, LinearConstraint, negate_constraint, to_primed
from cpsverify.model.network import TIME, Location, Mode
from cpsverify.semantics.delays import DURATION, TIME_FLOW, integrate_rates
from cpsverify.semantics.transitions import ActionTable, get_written_variables
from cpsverify.util.budget import Budget
from cpsverify.util.connected_components import find_connected_components

_WAIT = "@wait"


class UrgencyCondition(NamedTuple):
    """`boundary` is the invariant's constraint, or None in an urgent location."""

    boundary: LinearConstraint | None
    exits: tuple[Transition, ...]


ProgressStrategy = tuple[tuple[int, ...] | None, ...]
"""One entry for an urgent location, or else one for each inequality of the invariant: the indices of its exit
transitions, or None to choose rates at which it does not increase. Any strategy is sound; a poor one has more bad
states.
"""


def to_non_strict(constraints: Iterable[LinearConstraint]) -> list[LinearConstraint]:
    return [constraint._replace(relation=LE) for constraint in constraints]


def constrain_to_boundary(boundary: LinearConstraint | None) -> list[LinearConstraint]:
    return to_non_strict(negate_constraint(boundary)) if boundary else []


class ExitChecker:
    """For the automata at `members`. No other automaton writes their variables or `private_variables`."""

    def __init__(
        self,
        subnetwork: Subnetwork,
        members: Iterable[int],
        private_variables: Iterable[str],
        collector: ConditionCollector,
        budget: Budget,
    ) -> None:
        self._subnetwork = subnetwork
        self._automata = {index: subnetwork.automata[index] for index in members}
        variables = (name for index in self._automata for name in subnetwork.local_variables[index])
        self._local_variables = {TIME, *private_variables, *variables}
        self._actions = ActionTable(self._automata.items())
        self._collector = collector
        self._budget = budget
        horizon = subnetwork.horizon
        self.before_horizon = () if horizon is None else (make_parametric_constraint({TIME: 1}, LT, horizon),)

    def _to_location(self, modes: ModeMap) -> Location:
        return tuple([modes[index] for index in self._automata])

    def _to_mode_map(self, location: Location) -> dict[int, int]:
        return dict(zip(self._automata, location, strict=True))

    def _get_active_modes(self, location: Location) -> dict[int, Mode]:
        return {index: self._automata[index].modes[mode] for index, mode in self._to_mode_map(location).items()}

    def _is_urgent(self, location: Location) -> bool:
        return any(mode.urgent for mode in self._get_active_modes(location).values())

    def _get_flow(self, location: Location) -> list[LinearConstraint]:
        return split_equalities(
            constraint for mode in self._get_active_modes(location).values() for constraint in mode.flow
        )

    def _get_invariant(self, location: Location) -> list[LinearConstraint]:
        return split_equalities(
            constraint for mode in self._get_active_modes(location).values() for constraint in mode.invariant
        )

    def _get_target(self, location: Location, transition: Transition) -> Location:
        return self._to_location(self._to_mode_map(location) | {index: jump.target for index, jump in transition})

    def _get_transitions(self, location: Location) -> list[Transition]:
        return list(self._actions.iter_steps(self._to_mode_map(location)))

    def _find_empty_assignments(self, modes: ModeMap, unlabelled_only: bool) -> list[Disjunct]:
        return [
            disjunct
            for index, automaton in self._automata.items()
            for jump in automaton.outgoing_jumps[modes[index]]
            for constraint in jump.empty_if
            if jump.label is None or not unlabelled_only
            for disjunct in to_dnf(And((jump.guard, constraint)), modes)
        ]

    def _check_rates_feasible(self, constraints: list[LinearConstraint]) -> bool:
        indices_by_variable: dict[str, list[int]] = {}
        for index, constraint in enumerate(constraints):
            for name, _ in constraint.terms:
                indices_by_variable.setdefault(name, []).append(index)
        blocks = find_connected_components(range(len(constraints)), indices_by_variable.values())
        return all(self._collector.check_feasible([constraints[index] for index in sorted(block)]) for block in blocks)

    def _make_non_increasing(self, boundary: LinearConstraint) -> LinearConstraint | None:
        """Return the rate constraint under which `boundary` does not increase; None if non-local."""
        continuous_weights = {name: weight for name, weight in boundary.terms if name not in self._subnetwork.discrete}
        if not self._local_variables.issuperset(continuous_weights):
            return None
        time_weight = continuous_weights.pop(TIME, 0)
        return make_parametric_constraint(
            {to_primed(name): weight for name, weight in continuous_weights.items()}, LE, -time_weight
        )

    def _find_timelock_candidates(self, modes: ModeMap, urgency: UrgencyCondition) -> list[Disjunct]:
        """Return disjuncts that cover the urgent states in which no exit is enabled."""
        location = self._to_location(modes)
        invariant = self._get_invariant(location)
        is_strict = urgency.boundary is not None and urgency.boundary.relation is LT
        candidates = [
            (*(to_non_strict(invariant) if is_strict else invariant), *constrain_to_boundary(urgency.boundary))
        ]
        for enabled in (
            disjunct for transition in urgency.exits for disjunct in self._iter_enabling_conditions(modes, transition)
        ):
            required = [constraint for constraint in enabled if constraint not in invariant]
            if is_strict:
                # The exit is taken just before the boundary, so constraints on continuous variables must be strict.
                required = [
                    constraint._replace(relation=LT) if self._has_continuous_variable(constraint) else constraint
                    for constraint in required
                ]
            candidates = self._subtract_region(candidates, required)
        return candidates

    def _subtract_region(self, disjuncts: Sequence[Disjunct], region: Sequence[LinearConstraint]) -> list[Disjunct]:
        self._budget.charge_work(len(disjuncts) * len(region))
        split = [(*disjunct, *negate_constraint(constraint)) for disjunct in disjuncts for constraint in region]
        return [disjunct for disjunct in split if not self._collector.check_infeasible(disjunct)]

    def _get_states_before(
        self,
        location: Location,
        boundary: LinearConstraint | None,
        timelock: Disjunct,
        rates: Iterable[LinearConstraint],
    ) -> Disjunct:
        """Return the states, before the horizon, that are in `timelock`.

        No state is on a strict `boundary`. So it gives those from which a delay at `rates` tends to one in `timelock`.
        """
        if boundary is None or boundary.relation is not LT:
            return (*timelock, *self.before_horizon)

        def to_limit(name: str) -> str:
            return name if name in self._subnetwork.discrete else f"{name}@limit"

        delay = [LinearConstraint(((_WAIT, -1),), LE, 0)]
        for rate in split_equalities([*rates, TIME_FLOW]):
            weights = integrate_rates(rate, str, to_limit)
            weights[_WAIT] = weights.pop(DURATION)
            delay.append(make_parametric_constraint(weights, LE, 0))
        limit = [
            rename_parametric(constraint._replace(relation=LE), to_limit)
            if self._has_continuous_variable(constraint)
            else constraint
            for constraint in (*timelock, *self.before_horizon)
        ]
        return (*self._get_invariant(location), *delay, *limit, *self.before_horizon)

    def _has_continuous_variable(self, constraint: LinearConstraint) -> bool:
        return any(name not in self._subnetwork.discrete for name, _ in constraint.terms)

    def _iter_enabling_conditions(self, modes: ModeMap, transition: Transition) -> Iterator[list[LinearConstraint]]:
        """Yield sufficient conditions for `transition`, assigning each variable an interval endpoint."""
        writes = get_written_variables(transition)
        target = self._get_target(self._to_location(modes), transition)
        target_invariant = [
            rename_parametric(constraint, lambda name: to_primed(name) if name in writes else name)
            for constraint in self._get_invariant(target)
        ]
        updates = [constraint for _, jump in transition for constraint in jump.update]
        sides = (-1, 1) if any(constraint.relation is LE for constraint in updates) else (-1,)
        for disjunct, side in product(encode_transition(transition, modes, default=False), sides):
            constraints = [*disjunct, *target_invariant]
            for name in map(to_primed, sorted(writes)):
                endpoint = next(
                    constraint
                    for constraint in split_equalities(updates)
                    if _has_sign(get_coefficient(constraint, name), side)
                )
                scale = side * get_coefficient(endpoint, name)
                constraints = [
                    combine_constraints([(constraint, scale), (endpoint, -side * factor)], constraint.relation)
                    if (factor := get_coefficient(constraint, name))
                    else constraint
                    for constraint in constraints
                ]
            yield [
                constraint
                for constraint in constraints
                if constraint.terms or isinstance(constraint.bound, Polynomial) or not constraint.is_satisfied_by({})
            ]


def _has_sign(value: Coefficient, sign: int) -> bool:
    return not isinstance(value, Polynomial) and value * sign > 0
