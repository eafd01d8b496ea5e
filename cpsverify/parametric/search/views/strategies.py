"""Chooses the rates and exits by which each automaton of a view lets time pass."""

from collections.abc import Sequence
from itertools import product

from cpsverify.kernel.compositional.progress import FamilyProgressChecker, ModeUrgency
from cpsverify.kernel.compositional.views import View, ViewNetwork
from cpsverify.kernel.parametric.exits import ProgressStrategy
from cpsverify.kernel.parametric.farkas import ConditionCollector
from cpsverify.kernel.parametric.subnetwork import split_equalities
from cpsverify.model.linear import LinearConstraint, negate_constraint
from cpsverify.parametric.search.farkas_search import SimplexFarkasOracle
from cpsverify.util.budget import Budget


class FamilyPlanner(FamilyProgressChecker):
    """Chooses the strategies of `members`. If `is_alone`, exits have no label. Its conditions are discarded."""

    def __init__(
        self,
        network: ViewNetwork,
        view: View,
        members: Sequence[int],
        oracle: SimplexFarkasOracle,
        budget: Budget,
        is_alone: bool = False,
    ) -> None:
        super().__init__(network, view, members, ConditionCollector(oracle), budget)
        self._is_alone = is_alone

    def plan_strategies(self) -> dict[tuple[int, int], ProgressStrategy]:
        names = [template.name for template in self._view.templates]
        return {
            (index, mode): self._plan_mode(index, mode)
            for index, automaton in self._automata.items()
            if self._is_alone or names.index(names[index]) == index
            for mode in range(len(automaton.modes))
        }

    def _plan_mode(self, index: int, mode: int) -> ProgressStrategy:
        definition = self._automata[index].modes[mode]
        if definition.urgent:
            return (self._select_exits(index, mode, None)[0],)
        flow, strategy = split_equalities(definition.flow), list[tuple[int, ...] | None]()
        rates = list(flow)
        for position, boundary in enumerate(self.get_boundaries(index, mode)):
            limit = self.make_rate_limit(index, boundary)
            if not (limit and self._is_always_infeasible([*flow, *negate_constraint(limit)])):
                exits, is_enabled = self._select_exits(index, mode, position)
                if is_enabled or not limit or not self._check_rates_feasible([*rates, limit]):
                    strategy.append(exits)
                    continue
            rates.append(limit)
            strategy.append(None)
        return tuple(strategy)

    def _is_always_infeasible(self, constraints: list[LinearConstraint]) -> bool:
        collector = ConditionCollector(self._collector.oracle)
        is_implied = self._view.evaluator.symbols.is_implied_by_intervals
        return collector.check_infeasible(constraints) and all(map(is_implied, collector.conditions))

    def _select_exits(self, index: int, mode: int, position: int | None) -> tuple[tuple[int, ...], bool]:
        """Return one exit that is always enabled, and True; or else as many as one witness allows, and False."""
        jumps = self._automata[index].outgoing_jumps[mode]
        boundary = None if position is None else dict(self.get_boundaries(index, mode)[position].terms)
        candidates = [
            number
            for number, jump in enumerate(jumps)
            if jump.target != mode or (jump.writes if boundary is None else jump.writes & boundary.keys())
            if not (self._is_alone and jump.label)
        ]
        candidates.sort(key=lambda number: jumps[number].label is not None)
        ranges = (
            [mode] if other == index else range(len(automaton.modes)) for other, automaton in self._automata.items()
        )
        locations = [dict(zip(self._automata, location, strict=True)) for location in product(*ranges)]

        def make_urgency(exits: Sequence[int]) -> ModeUrgency:
            return ModeUrgency(index, mode, position, tuple([jumps[number] for number in exits]))

        def is_sufficient(exits: Sequence[int]) -> bool:
            urgency = make_urgency(exits)
            return self.has_one_witness(urgency) and not any(
                self.find_timelocks(location, urgency) for location in locations
            )

        unlabelled = [number for number in candidates if jumps[number].label is None]
        for exits in [*([number] for number in candidates), *[unlabelled] * (len(unlabelled) > 1)]:
            if is_sufficient(exits):
                return tuple(exits), True
        selected: list[int] = []
        # A jump for the second generic instance counts as universal, and adds nothing to that for the first.
        for number in sorted(candidates, key=lambda number: "#b" in (jumps[number].label or "")):
            if self.has_one_witness(make_urgency([*selected, number])):
                selected.append(number)
        return tuple(selected), is_sufficient(selected)
