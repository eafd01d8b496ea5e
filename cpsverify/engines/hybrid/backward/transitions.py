"""A network's jumps over bitmasks. An automaton's jumps that differ only in their modes form one group."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from cpsverify.arithmetic.polyhedra import tighten_constraints
from cpsverify.engines.hybrid.backward.bitmask_domain import BitmaskLayout, Cube, get_fixed_values
from cpsverify.model.linear import Formula, InMode, LinearConstraint, make_and, rename_variables, to_primed
from cpsverify.model.network import Jump, Network
from cpsverify.semantics.transitions import ActionTable
from cpsverify.util.budget import Budget


class Effect(NamedTuple):
    """`guard_mask` is the finite part of the guard. The slots in `written_fields` get the `assigned_bits`.

    `constraints` has the remaining guard and update, and the target's invariant over primed names.
    """

    guard_mask: int
    written_fields: int
    assigned_bits: int
    constraints: tuple[LinearConstraint, ...]
    writes: frozenset[str]


class Edge(NamedTuple):
    """`source` and `target` are single bits."""

    source: int
    target: int
    jump: Jump


@dataclass(eq=False)
class JumpGroup:
    automaton: int
    effect: Effect
    edges: list[Edge] = field(default_factory=list)
    _sources: dict[int, int] = field(default_factory=dict)

    def get_sources(self, targets: int) -> int:
        """Return the mask of the modes that have an edge into the mask `targets`."""
        if targets not in self._sources:
            self._sources[targets] = sum({edge.source for edge in self.edges if edge.target & targets})
        return self._sources[targets]


ActionGroups = list[list[JumpGroup]]
"""One action: for each participating automaton, the jump groups among which it chooses."""


class BitmaskTransitions:
    def __init__(self, network: Network, goal: Formula, budget: Budget) -> None:
        self.network = network
        self.layout = BitmaskLayout(network, goal)
        starts = [InMode(index, frozenset(a.start)) for index, a in enumerate(network.automata)]
        self.initial = self.layout.to_cubes(make_and([*starts, network.initially]), budget)
        self._guards: dict[Formula, list[Cube]] = {}
        self._primed_constraints: dict[LinearConstraint, LinearConstraint] = {}
        self._effects: dict[tuple[object, ...], list[Effect]] = {}
        actions = (
            [self._group_jumps(index, jumps, budget) for index, jumps in participants.items()]
            for _, participants in ActionTable(enumerate(network.automata)).iter_actions()
        )
        self.actions: list[ActionGroups] = [action for action in actions if all(action)]

    def _group_jumps(self, index: int, jumps: list[Jump], budget: Budget) -> list[JumpGroup]:
        modes, get_bit = self.network.automata[index].modes, self.layout.get_bit
        groups: dict[Effect, JumpGroup] = {}
        budget.charge_work(len(jumps) / 20)
        for jump in jumps:
            source_invariant, target_invariant = modes[jump.source].invariant, modes[jump.target].invariant
            key = jump.guard, jump.update, jump.writes, source_invariant, target_invariant
            if key not in self._effects:
                budget.charge_work((len(source_invariant) + len(target_invariant) + len(jump.update)) / 10)
                self._effects[key] = list(self._compile_effects(jump, source_invariant, target_invariant, budget))
            edge = Edge(get_bit(index, jump.source), get_bit(index, jump.target), jump)
            for effect in self._effects[key]:
                if effect.guard_mask & edge.source:
                    groups.setdefault(effect, JumpGroup(index, effect)).edges.append(edge)
        return list(groups.values())

    def _compile_effects(
        self,
        jump: Jump,
        source_invariant: tuple[LinearConstraint, ...],
        target_invariant: tuple[LinearConstraint, ...],
        budget: Budget,
    ) -> Iterator[Effect]:
        layout = self.layout
        written_fields = assigned_bits = 0
        finite = {to_primed(name): name for name in jump.writes if name in layout.variable_domains}
        for name, value in get_fixed_values(jump.update).items():
            if name in finite:
                slot = layout.slot_by_variable[finite[name]]
                written_fields |= layout.fields[slot]
                assigned_bits |= layout.get_bit(slot, layout.variable_domains[finite[name]].index(value))
        constraints = [
            constraint for constraint in jump.update if not (constraint.terms and constraint.terms[0][0] in finite)
        ]
        for constraint in target_invariant:
            if constraint not in self._primed_constraints:
                self._primed_constraints[constraint] = rename_variables(constraint, to_primed)
            constraints.append(self._primed_constraints[constraint])
        if jump.guard not in self._guards:
            self._guards[jump.guard] = layout.to_cubes(jump.guard, budget)
        for guard in self._guards[jump.guard]:
            if tighten_constraints([*source_invariant, *guard.constraints, *constraints]) is not None:
                yield Effect(
                    guard.mask,
                    written_fields,
                    assigned_bits,
                    (*guard.constraints, *constraints),
                    jump.writes.difference(finite.values()),
                )
