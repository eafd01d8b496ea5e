"""Chooses the strategies that the kernel's time-progress check takes as data."""

from collections.abc import Collection

from cpsverify.kernel.parametric.exits import ExitChecker, ProgressStrategy, UrgencyCondition
from cpsverify.kernel.parametric.farkas import ConditionCollector, FarkasOracle, get_coefficient
from cpsverify.kernel.parametric.subnetwork import Disjunct, ModeMap, Subnetwork, Transition, split_equalities
from cpsverify.kernel.parametric.subnetwork_builder import SubnetworkBuilder
from cpsverify.kernel.parametric.time_progress import TimeProgressChecker
from cpsverify.model.linear import LinearConstraint, negate_constraint
from cpsverify.model.network import Location
from cpsverify.semantics.transitions import get_written_variables
from cpsverify.util.budget import Budget


def _is_direct_exit(
    transition: Transition, urgent_automata: Collection[int], boundary: LinearConstraint | None
) -> bool:
    if any(index in urgent_automata and jump.target != jump.source for index, jump in transition):
        return True
    if boundary is None:
        return any(index in urgent_automata and jump.writes for index, jump in transition)
    return any(get_coefficient(boundary, name) for name in get_written_variables(transition))


class ExitPlanner(ExitChecker):
    def find_suspects(self, modes: ModeMap) -> list[Disjunct]:
        """Return the states with `modes` that are urgent, or on a boundary, and may have no exit."""
        location = self._to_location(modes)
        active, rates = self._get_active_modes(location), self._get_flow(location)
        causes: list[tuple[list[int], LinearConstraint | None]] = [
            ([owner], boundary) for owner, mode in active.items() for boundary in split_equalities(mode.invariant)
        ]
        if urgent := [index for index, mode in active.items() if mode.urgent]:
            causes = [(urgent, None)]
        return [
            self._get_states_before(location, boundary, timelock, rates)
            for owners, boundary in causes
            for timelock in self._find_timelock_candidates(modes, self._select_exits(location, owners, boundary)[1])
        ]

    def _select_exits(
        self, location: Location, urgent_automata: Collection[int], boundary: LinearConstraint | None
    ) -> tuple[tuple[int, ...], UrgencyCondition]:
        """Return one always enabled exit, or else all candidate exits: as indices, and as an urgency condition."""
        modes = self._to_mode_map(location)

        transitions = sorted(enumerate(self._get_transitions(location)), key=lambda entry: len(entry[1]))
        direct = {
            index: transition
            for index, transition in transitions
            if _is_direct_exit(transition, urgent_automata, boundary)
        }
        for index, transition in direct.items() or transitions:
            if direct or self._get_target(location, transition) != location or get_written_variables(transition):
                urgency = UrgencyCondition(boundary, (transition,))
                if len(direct) == 1 or not self._find_timelock_candidates(modes, urgency):
                    return (index,), urgency
        return tuple(direct), UrgencyCondition(boundary, tuple(direct.values()))


class StrategyPlanner(TimeProgressChecker, ExitPlanner):
    """Adds a strategy for each location that the check asks about. Its collector's conditions are discarded."""

    def __init__(
        self, builder: SubnetworkBuilder, subnetwork: Subnetwork, oracle: FarkasOracle, budget: Budget
    ) -> None:
        self.strategies: dict[Location, ProgressStrategy] = {}
        super().__init__(builder, subnetwork, self.strategies, ConditionCollector(oracle), budget)

    def _get_strategy(self, location: Location) -> ProgressStrategy:
        if location not in self.strategies:
            self.strategies[location] = self.build_strategy(location)
        return self.strategies[location]

    def build_strategy(self, location: Location) -> ProgressStrategy:
        active, modes = self._get_active_modes(location), self._to_mode_map(location)
        if urgent := [index for index, mode in active.items() if mode.urgent]:
            return (self._select_exits(location, urgent, None)[0],)
        rates = self._get_flow(location)
        flow, strategy = list(rates), list[tuple[int, ...] | None]()
        for owner, mode in active.items():
            for boundary in split_equalities(mode.invariant):
                limit = self._make_non_increasing(boundary)
                if not (limit and self._collector.check_infeasible([*flow, *negate_constraint(limit)])):
                    exit_indices, urgency = self._select_exits(location, [owner], boundary)
                    # An exit that neither leaves the mode nor resets the boundary's variables seldom lets time pass.
                    is_reliable = all(
                        _is_direct_exit(transition, [owner], boundary) for transition in urgency.exits
                    ) and not self._find_timelock_candidates(modes, urgency)
                    if not limit or is_reliable or not self._check_rates_feasible([*rates, limit]):
                        strategy.append(exit_indices)
                        continue
                rates.append(limit)
                strategy.append(None)
        return tuple(strategy)
