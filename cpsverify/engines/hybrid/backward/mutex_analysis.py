"""Finds mutexes: pairs of modes that are never active together, from the automata's graphs alone.

This is h^2 reachability from planning (Haslum and Geffner, 2000), with the values of finite variables treated
as modes. Invariant at the fixpoint: any two values of a reachable state are compatible, and every step
preserves pairwise compatibility.
"""

from functools import reduce
from operator import or_
from typing import NamedTuple

from cpsverify.engines.hybrid.backward.bitmask_domain import iter_set_bits
from cpsverify.engines.hybrid.backward.transitions import ActionGroups, BitmaskTransitions
from cpsverify.model.linear import Formula, make_and, make_or, negate_formula
from cpsverify.util.budget import Budget


class _CandidateEdge(NamedTuple):
    """An edge that may be enabled within the mask `context`. It sets `assigned_bits` in `written_fields`."""

    source: int
    context: int
    written_fields: int
    assigned_bits: int


class MutexAnalysis:
    def __init__(self, transitions: BitmaskTransitions, budget: Budget) -> None:
        self._layout = layout = transitions.layout
        self._compatible = [0] * len(layout.slot_by_bit)
        self._reached = 0
        self._compatible_unions: dict[int, int] = {}
        for cube in transitions.initial:
            for bit_index in iter_set_bits(cube.mask):
                self._mark_compatible(bit_index, cube.mask & ~layout.fields[layout.slot_by_bit[bit_index]])
        self._has_changed = True
        while self._has_changed:
            self._has_changed = False
            self._compatible_unions.clear()
            for action in transitions.actions:
                self._apply_action(action, budget)

    def _mark_compatible(self, bit_index: int, others: int) -> None:
        bit = 1 << bit_index
        if added := (others | bit) & ~self._compatible[bit_index]:
            self._has_changed = True
            self._reached |= bit
            self._compatible[bit_index] |= added
            for other in iter_set_bits(added):
                self._compatible[other] |= bit

    def narrow_mask(self, mask: int) -> int:
        """Remove from `mask` the values that are mutex with every allowed value of some restricted slot."""
        layout, narrowed = self._layout, mask & self._reached
        for slot in layout.get_restricted_slots(mask):
            allowed = narrowed & layout.fields[slot]
            if allowed not in self._compatible_unions:
                self._compatible_unions[allowed] = reduce(
                    or_, [self._compatible[index] for index in iter_set_bits(allowed)], 0
                )
            narrowed &= self._compatible_unions[allowed]
        return narrowed

    def is_possible(self, mask: int) -> bool:
        return self._layout.is_satisfiable(self.narrow_mask(mask))

    def _find_candidate_edges(self, action: ActionGroups, budget: Budget) -> list[list[_CandidateEdge]]:
        """Return each participant's possibly enabled edges, with contexts narrowed by the others."""
        layout, by_participant, shared_context = self._layout, [], self._layout.full_mask
        for groups in action:
            edges = []
            for group in groups:
                budget.charge_work(len(group.edges) / 50)
                guard_mask, written_fields = (
                    self.narrow_mask(group.effect.guard_mask) & shared_context,
                    group.effect.written_fields,
                )
                for source, target, _ in group.edges:
                    if guard_mask & source and layout.is_satisfiable(
                        context := guard_mask & self._compatible[source.bit_length() - 1]
                    ):
                        edges.append(
                            _CandidateEdge(
                                source,
                                context,
                                written_fields | layout.fields[group.automaton],
                                group.effect.assigned_bits | target,
                            )
                        )
            shared_context &= reduce(or_, [edge.context for edge in edges], 0)
            by_participant.append(edges)
        return [
            [
                edge._replace(context=context)
                for edge in edges
                if layout.is_satisfiable(context := edge.context & shared_context)
            ]
            for edges in by_participant
        ]

    def _apply_action(self, action: ActionGroups, budget: Budget) -> None:
        by_participant = self._find_candidate_edges(action, budget)
        if not all(by_participant):
            return
        layout = self._layout
        changed = sum(layout.fields[groups[0].automaton] for groups in action)
        all_edges = [edge for edges in by_participant for edge in edges]
        for edges in by_participant:
            others = [other for other in all_edges if not other.written_fields & edges[0].source]
            budget.charge_work(len(edges) * (len(others) + 10) / 500)
            for edge in edges:
                post_mask = edge.context & ~(changed | edge.written_fields) | edge.assigned_bits
                for other in others:
                    if other.source & edge.context:
                        post_mask |= other.assigned_bits
                for bit_index in iter_set_bits(edge.assigned_bits):
                    self._mark_compatible(bit_index, post_mask & ~layout.fields[layout.slot_by_bit[bit_index]])

    def build_invariant(self) -> Formula:
        layout = self._layout
        lemmas = [layout.make_domain_constraint(), negate_formula(make_or(layout.negate_mask(self._reached)))]
        for bit_index in iter_set_bits(self._reached):
            slot = layout.slot_by_bit[bit_index]
            lower_slots = (1 << layout.offsets[slot]) - 1
            if mutexes := self._reached & lower_slots & ~self._compatible[bit_index]:
                mutex_test = make_or(layout.negate_mask(layout.full_mask ^ mutexes))
                lemmas.append(negate_formula(make_and([layout.make_slot_test(slot, 1 << bit_index), mutex_test])))
        return make_and(lemmas)
