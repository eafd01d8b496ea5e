"""Computes the bad states that a cluster must avoid for time to diverge, whatever other automata do.

Each location gets one rate vector. A state is urgent if a mode is urgent, or if it is on the boundary of an
invariant constraint that can increase at those rates. Each urgency condition has exit transitions. Time
diverges if every reachable urgent state has an enabled exit, and exits cannot form an infinite zero-time
chain. That check uses the closures of the constraints, so a long enough chain has a minimum duration.
A state that has no such exit is not bad if an escape leads from it to the horizon.

Invariant: where the collected conditions hold, a run that avoids the bad states extends to the horizon.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import product

from cpsverify.kernel.errors import CertificateError
from cpsverify.kernel.parametric.escapes import Escape, compute_escape_region
from cpsverify.kernel.parametric.exits import (
    ExitChecker,
    ProgressStrategy,
    UrgencyCondition,
    constrain_to_boundary,
    to_non_strict,
)
from cpsverify.kernel.parametric.farkas import ConditionCollector, require
from cpsverify.kernel.parametric.obligations import ObligationKind
from cpsverify.kernel.parametric.subnetwork import (
    Disjunct,
    ModeMap,
    Subnetwork,
    encode_transition,
    rename_parametric,
)
from cpsverify.kernel.parametric.subnetwork_builder import SubnetworkBuilder
from cpsverify.model.linear import LinearConstraint, to_primed
from cpsverify.model.network import Location
from cpsverify.semantics.transitions import get_written_variables
from cpsverify.util.budget import Budget
from cpsverify.util.graphs import find_sccs


class TimeProgressChecker(ExitChecker):
    """For the cluster of the builder's obligation."""

    def __init__(
        self,
        builder: SubnetworkBuilder,
        subnetwork: Subnetwork,
        strategies: Mapping[Location, ProgressStrategy],
        collector: ConditionCollector,
        budget: Budget,
    ) -> None:
        require(builder.obligation.kind is ObligationKind.TIME_PROGRESS, "the obligation is not about time progress")
        members = builder.cluster_indices
        super().__init__(subnetwork, members, builder.get_private_variables(members), collector, budget)
        self._strategies = strategies
        self._is_isolated = builder.is_full_network(subnetwork.automata) or subnetwork.automata.keys() == set(members)
        self._escape_regions: dict[tuple[tuple[int, int], ...], list[list[LinearConstraint]]] = {}
        self._max_chain_length = sum(len(automaton.modes) + 1 for automaton in self._automata.values())
        self._urgencies: dict[Location, list[UrgencyCondition]] = {}
        self._rate_limits: dict[Location, list[LinearConstraint]] = {}
        self._reaches_cycle: dict[Location, bool] = {}
        self._bad_states: dict[tuple[int, ...], list[Disjunct]] = {}

    def add_escapes(self, escapes: Iterable[Escape]) -> None:
        """Call before `get_bad_states`. An escape may need no automaton that another cluster's escape needs too."""
        for escape in escapes:
            require(self._is_isolated, "an escape needs automata that are neither the cluster nor the whole network")
            region = compute_escape_region(self._subnetwork, escape, self._collector)
            self._escape_regions.setdefault(escape.modes, []).append(region)

    def get_bad_states(self, modes: ModeMap) -> list[Disjunct]:
        if (key := tuple(modes.values())) not in self._bad_states:
            self._bad_states[key] = list(self._iter_bad_states(modes))
        return self._bad_states[key]

    def check_model_error(self, modes: ModeMap, disjunct: Disjunct) -> bool:
        """Return True if `disjunct` has an empty flow, or an unlabelled jump assigns an empty interval."""
        location = self._to_location(modes)
        if disjunct in self._find_empty_assignments(modes, unlabelled_only=True):
            return True
        return not self._is_urgent(location) and self._collector.check_infeasible(self._get_flow(location))

    def _iter_bad_states(self, modes: ModeMap) -> Iterator[Disjunct]:
        location = self._to_location(modes)
        urgencies = self._get_urgencies(location)
        rates = [*self._get_flow(location), *self._rate_limits[location]]
        if not self._check_rates_feasible(rates):
            yield ()
            return
        yield from self._find_empty_assignments(modes, unlabelled_only=False)
        for urgency in urgencies:
            exits = urgency.exits if self._check_non_zeno(location, urgency) else ()
            for timelock in self._find_timelock_candidates(modes, urgency._replace(exits=exits)):
                disjuncts = [self._get_states_before(location, urgency.boundary, timelock, rates)]
                for region in self._escape_regions.get(tuple(sorted(modes.items())), ()):
                    disjuncts = self._subtract_region(disjuncts, region)
                yield from disjuncts

    def _get_strategy(self, location: Location) -> ProgressStrategy:
        return self._strategies[location]

    def _get_urgencies(self, location: Location) -> list[UrgencyCondition]:
        """Apply the strategy: each boundary gives either an urgency condition or one of `_rate_limits`."""
        if location not in self._urgencies:
            self._budget.charge_work()
            urgencies, limits, transitions = [], [], self._get_transitions(location)
            boundaries = (None,) if self._is_urgent(location) else self._get_invariant(location)
            for boundary, exit_indices in zip(boundaries, self._get_strategy(location), strict=True):
                if exit_indices is not None:
                    urgencies.append(UrgencyCondition(boundary, tuple([transitions[index] for index in exit_indices])))
                elif boundary and (limit := self._make_non_increasing(boundary)):
                    limits.append(limit)
                else:
                    raise CertificateError("a strategy has no exit for a boundary that the cluster does not control")
            self._urgencies[location], self._rate_limits[location] = urgencies, limits
        return self._urgencies[location]

    def _can_reach_cycle(self, start: Location) -> bool:
        """Return whether exits from `start` reach a cycle of the location graph, ignoring variables."""

        def get_successors(location: Location) -> list[Location]:
            if location in self._reaches_cycle:
                return []
            return [
                self._get_target(location, transition)
                for urgency in self._get_urgencies(location)
                for transition in urgency.exits
            ]

        for component in find_sccs([start], get_successors):
            targets = [target for location in component for target in get_successors(location)]
            if component[0] not in self._reaches_cycle:
                self._reaches_cycle |= dict.fromkeys(
                    component, any(self._reaches_cycle.get(target, True) for target in targets)
                )
        return self._reaches_cycle[start]

    def _check_non_zeno(
        self,
        location: Location,
        urgency: UrgencyCondition,
        constraints: Sequence[LinearConstraint] = (),
        names: Mapping[str, str] = {},
        depth: int = 0,
    ) -> bool:
        """Return True if no infinite zero-time chain of exits starts at `urgency`."""
        if not any(self._can_reach_cycle(self._get_target(location, transition)) for transition in urgency.exits):
            return True
        self._budget.charge_work()

        def get_current_name(name: str) -> str:
            return names.get(name) or (name if name in self._local_variables else f"{name}#{depth}")

        constraints = [
            *constraints,
            *(
                rename_parametric(constraint, get_current_name)
                for constraint in to_non_strict(
                    [*self._get_invariant(location), *constrain_to_boundary(urgency.boundary)]
                )
            ),
        ]
        if self._collector.check_infeasible(constraints):
            return True
        if depth > self._max_chain_length:
            return False
        for transition in urgency.exits:
            target = self._get_target(location, transition)
            next_names = {
                **names,
                **{
                    name: get_current_name(to_primed(name))
                    for name in get_written_variables(transition)
                    if name in self._local_variables
                },
            }
            for disjunct, next_urgency in product(
                encode_transition(transition, self._to_mode_map(location)), self._get_urgencies(target)
            ):
                extended = [
                    *constraints,
                    *(rename_parametric(constraint, get_current_name) for constraint in to_non_strict(disjunct)),
                ]
                if not self._check_non_zeno(target, next_urgency, extended, next_names, depth + 1):
                    return False
        return True
