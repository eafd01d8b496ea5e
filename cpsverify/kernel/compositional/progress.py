"""Computes the bad states that a hub and a family must avoid for time to diverge, with no product of the instances.

Each automaton has its own strategy for each mode: rates, and exit jumps for each boundary that it can reach. Every
instance follows that of the generic instance `#a`. An exit that needs the consent of all instances is enabled if it is
for each value of a second one, `#b`; so a boundary may have only one such exit. Exits cannot accumulate in finite time
if the urgency conditions can be removed one by one, each because it is met only finitely often under those that remain.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from itertools import product
from typing import NamedTuple

from cpsverify.kernel.compositional.views import View, ViewNetwork, require_local_modes
from cpsverify.kernel.parametric.exits import (
    ExitChecker,
    ProgressStrategy,
    UrgencyCondition,
    constrain_to_boundary,
    to_non_strict,
)
from cpsverify.kernel.parametric.farkas import ConditionCollector, require
from cpsverify.kernel.parametric.subnetwork import (
    Disjunct,
    ModeMap,
    SymbolicStep,
    encode_transition,
    rename_parametric,
    split_equalities,
)
from cpsverify.lowering.symbolic.generic_instances import FOR_ALL_OTHERS
from cpsverify.model.linear import LinearConstraint, iter_atoms, to_primed
from cpsverify.model.network import TIME, Jump
from cpsverify.semantics.transitions import get_written_variables
from cpsverify.util.budget import Budget
from cpsverify.util.graphs import find_sccs

ModeStrategies = Mapping[tuple[int, int], ProgressStrategy]
"""By automaton index and mode. An exit is an index into the mode's outgoing jumps."""


class ModeUrgency(NamedTuple):
    """`position` is that of the boundary among the inequalities of the mode's invariant; None if it is urgent."""

    automaton: int
    mode: int
    position: int | None
    exits: tuple[Jump, ...]


class FamilyProgressChecker(ExitChecker):
    """For the automata of `view` at `members`, which stand for all instances of their templates."""

    def __init__(
        self, network: ViewNetwork, view: View, members: Collection[int], collector: ConditionCollector, budget: Budget
    ) -> None:
        super().__init__(replace(view.subnetwork, automata=view.automata), members, (), collector, budget)
        self._view = view
        for index in members:
            require_local_modes(view.templates[index])
        last = range(len(view.automata) - len(network.family), len(view.automata))
        self._last_labels = {label for index in last for label in view.automata[index].labels}
        local_names = {TIME, *(name for index in last for name in view.local_variables[index])}
        invariants = (
            constraint for index in last for mode in view.automata[index].modes for constraint in mode.invariant
        )
        self.foreign_variables = {name for invariant in invariants for name, _ in invariant.terms} - local_names
        """What the invariants of an instance read besides its own variables."""
        self.has_rates: dict[tuple[int, int], bool] = {}

    def get_boundaries(self, index: int, mode: int) -> list[LinearConstraint]:
        return split_equalities(self._automata[index].modes[mode].invariant)

    def make_rate_limit(self, index: int, boundary: LinearConstraint) -> LinearConstraint | None:
        """Return the constraint on the automaton's own rates under which `boundary` does not increase."""
        local_names = {TIME, *self._subnetwork.local_variables[index], *self._subnetwork.discrete}
        return self._make_non_increasing(boundary) if local_names.issuperset(dict(boundary.terms)) else None

    def apply_strategy(self, index: int, mode: int, strategy: ProgressStrategy) -> list[ModeUrgency]:
        """Return the urgency conditions of a mode, and record whether its flow allows the chosen rates."""
        automaton, urgencies = self._automata[index], []
        require(mode in range(len(automaton.modes)), "a strategy is for no mode")
        boundaries, rates = self.get_boundaries(index, mode), split_equalities(automaton.modes[mode].flow)
        positions = (None,) if automaton.modes[mode].urgent else range(len(boundaries))
        for position, exits in zip(positions, strategy, strict=True):
            if exits is not None:
                jumps = tuple([automaton.outgoing_jumps[mode][exit_index] for exit_index in exits])
                urgencies.append(ModeUrgency(index, mode, position, jumps))
            elif position is not None and (limit := self.make_rate_limit(index, boundaries[position])):
                rates.append(limit)
            else:
                require(False, "a strategy has no exit for a boundary that the automaton does not control")
        self.has_rates[index, mode] = self._check_rates_feasible(rates)
        return urgencies

    def has_one_witness(self, urgency: ModeUrgency) -> bool:
        """Return whether one instance can show, for all the exits, that some instance disables them."""
        universal_actions, quantifier_count = set(), 0
        for action in dict.fromkeys([jump.label or jump for jump in urgency.exits]):
            jumps = [action] if isinstance(action, Jump) else [jump for _, jump in self._get_participants(action)]
            count = sum(
                atom == FOR_ALL_OTHERS for guard in {jump.guard for jump in jumps} for atom in iter_atoms(guard)
            )
            if count or action in self._last_labels:
                universal_actions.add(action)
                quantifier_count += count
        return len(universal_actions) <= 1 and quantifier_count <= 1

    def _get_participants(self, label: str) -> list[tuple[int, Jump]]:
        return [
            (index, jump)
            for index, automaton in self._automata.items()
            for jump in automaton.jumps
            if jump.label == label
        ]

    def find_timelocks(self, modes: ModeMap, urgency: ModeUrgency) -> list[Disjunct]:
        """Return disjuncts that cover the states with `modes` that meet `urgency` and have no exit."""
        index, mode, position, jumps = urgency
        location = self._to_location(modes)
        if position is not None and self._is_urgent(location):
            return []
        exits = [
            transition
            for transition in self._get_transitions(location)
            if any(
                participant == index and any(jump is candidate for candidate in jumps)
                for participant, jump in transition
            )
            and self.foreign_variables.isdisjoint(get_written_variables(transition))
        ]
        boundary = None if position is None else self.get_boundaries(index, mode)[position]
        modes = {**modes, FOR_ALL_OTHERS.automaton: 0}
        timelocks = self._find_timelock_candidates(modes, UrgencyCondition(boundary, tuple(exits)))
        rates = split_equalities(self._automata[index].modes[mode].flow)
        return [self._get_states_before(location, boundary, timelock, rates) for timelock in timelocks]

    def iter_bad_steps(self, strategies: ModeStrategies) -> Iterator[SymbolicStep]:
        """Yield the bad states of a view with two generic instances, as steps that change nothing."""
        view, names = self._view, [template.name for template in self._view.templates]
        urgencies = [
            urgency
            for index in self._automata
            if names.index(names[index]) == index
            for mode in range(len(self._automata[index].modes))
            for urgency in self.apply_strategy(index, mode, strategies[index, mode])
        ]
        require(all(map(self.has_one_witness, urgencies)), "several exits need the consent of all instances")
        recurrent = self.find_recurrent(urgencies)
        for location in product(*(range(len(automaton.modes)) for automaton in view.automata.values())):
            modes = dict(enumerate(location))
            disjuncts = self._find_empty_assignments(modes, unlabelled_only=False)
            if not all(self.has_rates.get(entry, True) for entry in modes.items()):
                disjuncts.append(())
            for urgency in (urgency for urgency in urgencies if modes[urgency.automaton] == urgency.mode):
                disjuncts += self.find_timelocks(modes, urgency._replace(exits=()) if urgency in recurrent else urgency)
            for disjunct in dict.fromkeys(disjuncts):
                relaxed = ((None, constraint) for constraint in view.relax_constraints(disjunct))
                yield SymbolicStep(location, (*view.get_state_premises(location), *relaxed), {})

    def find_recurrent(self, urgencies: list[ModeUrgency]) -> list[ModeUrgency]:
        """Return those of `urgencies` that a run of exits may meet infinitely often in finite time."""
        names = [template.name for template in self._view.templates]
        actions = {
            urgency: [self._get_edges(urgency.automaton, jump) for jump in urgency.exits] for urgency in urgencies
        }
        while True:
            edges = [edge for exits in actions.values() for action in exits for edge in action]
            successors: dict[tuple[str, int], list[tuple[str, int]]] = {}
            for index, jump in edges:
                successors.setdefault((names[index], jump.source), []).append((names[index], jump.target))
            components = find_sccs(list(successors), lambda node, graph=successors: graph.get(node, []))  # type: ignore[misc]
            component_of = {node: number for number, component in enumerate(components) for node in component}
            cyclic = {
                (index, id(jump))
                for index, jump in edges
                if component_of[names[index], jump.source] == component_of[names[index], jump.target]
            }
            remaining = {}
            for urgency, exits in actions.items():
                # An exit recurs only if each of its participants has a jump on a cycle of its modes.
                recurring = [
                    action
                    for action in exits
                    if {index for index, _ in action}
                    == {index for index, jump in action if (index, id(jump)) in cyclic}
                ]
                if recurring and not self._takes_time(urgency, edges):
                    remaining[urgency] = recurring
            if remaining == actions:
                return list(remaining)
            actions = remaining

    def _get_edges(self, index: int, jump: Jump) -> list[tuple[int, Jump]]:
        """Return the jumps that may be taken when the automaton at `index` takes `jump`."""
        partners = self._get_participants(jump.label) if jump.label else []
        return [(index, jump), *(entry for entry in partners if entry[0] != index)]

    def _takes_time(self, urgency: ModeUrgency, edges: list[tuple[int, Jump]]) -> bool:
        """Return True if each exit of `urgency`, and each of `edges` into its mode, ends away from its boundary."""
        templates, position = self._view.templates, urgency.position
        if position is None:
            return False
        for index, jump in [*((urgency.automaton, jump) for jump in urgency.exits), *edges]:
            if templates[index] is not templates[urgency.automaton]:
                continue
            boundary = self.get_boundaries(index, urgency.mode)[position]
            if not {TIME, *self._subnetwork.local_variables[index]}.issuperset(dict(boundary.terms)):
                return False
            is_unaffected = jump.source == jump.target and jump.writes.isdisjoint(dict(boundary.terms))
            if jump.target != urgency.mode or (is_unaffected and jump not in urgency.exits):
                continue
            names = {name: to_primed(name) for name in jump.writes}
            after = rename_parametric(boundary, lambda name, names=names: names.get(name, name))  # type: ignore[misc]
            known = [*to_non_strict(self.get_boundaries(index, jump.source)), *constrain_to_boundary(after)]
            for disjunct in encode_transition(((index, jump),), {}):
                if not self._collector.check_infeasible([*known, *to_non_strict(disjunct)]):
                    return False
        return True
