"""The finite part of a state as a bitmask: one slot per automaton and per finite-domain variable.

A mask allows a set of values in each slot. Each slot's bit field is followed by a carry bit, so a single
addition detects which fields are empty.
"""

from collections.abc import Iterator
from fractions import Fraction
from typing import NamedTuple

from cpsverify.engines.hybrid.invariants.syntactic_bounds import find_piecewise_constants
from cpsverify.model.linear import (
    EQ,
    And,
    Formula,
    InMode,
    LinearConstraint,
    get_conjuncts,
    is_primed,
    iter_atoms,
    make_and,
    make_constraint,
    make_or,
    to_primed,
    to_unprimed,
)
from cpsverify.model.network import Network
from cpsverify.util.budget import Budget


class Cube(NamedTuple):
    """The states that `mask` allows and that satisfy `constraints`."""

    mask: int
    constraints: tuple[LinearConstraint, ...] = ()


def iter_set_bits(mask: int) -> Iterator[int]:
    """Yield the indices of the set bits of `mask`, lowest first."""
    while mask:
        lowest = mask & -mask
        yield lowest.bit_length() - 1
        mask ^= lowest


def get_fixed_values(constraints: tuple[Formula, ...]) -> dict[str, Fraction]:
    """Return the value of each variable that `constraints` syntactically equate to a number."""
    return {
        constraint.terms[0][0]: Fraction(constraint.bound, constraint.terms[0][1])
        for constraint in constraints
        if isinstance(constraint, LinearConstraint) and constraint.relation is EQ and len(constraint.terms) == 1
    }


def _find_finite_variables(network: Network, goal: Formula) -> dict[str, list[Fraction]]:
    """Return the domains of the variables that are only assigned, and compared with, constants."""
    piecewise_constant = find_piecewise_constants(network)
    initial = get_fixed_values(get_conjuncts(network.initially))
    values = {name: {initial[name]} for name in network.variables if name in piecewise_constant and name in initial}
    if not values:
        return {}
    tests, non_finite_uses = {*iter_atoms(goal), *iter_atoms(network.initially)}, set[LinearConstraint]()
    for automaton in network.automata:
        non_finite_uses.update(constraint for mode in automaton.modes for constraint in mode.invariant)
        for jump in automaton.jumps:
            tests.update(iter_atoms(jump.guard))
            assigned = get_fixed_values(jump.update)
            for name in jump.writes & values.keys():
                if to_primed(name) in assigned:
                    values[name].add(assigned[to_primed(name)])
                else:
                    del values[name]
            primed_writes = set(map(to_primed, jump.writes))
            non_finite_uses.update(
                constraint
                for constraint in jump.update
                if len(constraint.terms) != 1 or constraint.terms[0][0] not in primed_writes
            )
    non_finite_uses.update(
        test
        for test in tests
        if isinstance(test, LinearConstraint) and (len(test.terms) != 1 or is_primed(test.terms[0][0]))
    )
    excluded = {to_unprimed(name) for constraint in non_finite_uses for name, _ in constraint.terms}
    return {name: sorted(domain) for name, domain in values.items() if name not in excluded}


class BitmaskLayout:
    """Automaton slots come first. `goal` must include every non-guard formula later passed to `to_cubes`."""

    def __init__(self, network: Network, goal: Formula) -> None:
        self.variable_domains = _find_finite_variables(network, goal)
        self.automaton_count = len(network.automata)
        self._names = list(self.variable_domains)
        self.slot_by_variable = {name: self.automaton_count + index for index, name in enumerate(self._names)}
        self.offsets: list[int] = []
        self.fields: list[int] = []
        self.slot_by_bit: list[int] = []
        for slot, size in enumerate(
            [len(a.modes) for a in network.automata] + list(map(len, self.variable_domains.values()))
        ):
            self.offsets.append(len(self.slot_by_bit))
            self.fields.append((1 << size) - 1 << len(self.slot_by_bit))
            self.slot_by_bit += [slot] * (size + 1)
        self.full_mask = sum(self.fields)
        self._carry_bits = (1 << len(self.slot_by_bit)) - 1 & ~self.full_mask
        self._masks: dict[LinearConstraint | InMode, int] = {}

    def is_satisfiable(self, mask: int) -> bool:
        return (mask + self.full_mask) & self._carry_bits == self._carry_bits

    def get_restricted_slots(self, mask: int) -> list[int]:
        """Return the slots in which `mask` forbids a value."""
        return [
            self.slot_by_bit[carry_bit]
            for carry_bit in iter_set_bits((self.full_mask ^ mask) + self.full_mask & self._carry_bits)
        ]

    def get_bit(self, slot: int, value_index: int) -> int:
        return 1 << self.offsets[slot] + value_index

    def iter_value_indices(self, slot: int, mask: int) -> Iterator[int]:
        return iter_set_bits((mask & self.fields[slot]) >> self.offsets[slot])

    def make_slot_mask(self, slot: int, allowed: int) -> int:
        """Return the mask that restricts `slot` to `allowed` and leaves the other slots free."""
        return self.full_mask ^ self.fields[slot] | allowed & self.fields[slot]

    def _get_atom_mask(self, atom: LinearConstraint | InMode) -> int:
        if atom not in self._masks:
            if isinstance(atom, InMode):
                slot = atom.automaton
                allowed = sum(self.get_bit(slot, mode) for mode in atom.modes) ^ (0 if atom.inside else -1)
            else:
                name = atom.terms[0][0]
                slot, values = self.slot_by_variable[name], enumerate(self.variable_domains[name])
                allowed = sum(
                    self.get_bit(slot, index) for index, value in values if atom.is_satisfied_by({name: value})
                )
            self._masks[atom] = self.make_slot_mask(slot, allowed)
        return self._masks[atom]

    def to_cubes(self, formula: Formula, budget: Budget) -> list[Cube]:
        """Return cubes whose union is `formula`."""
        if isinstance(formula, LinearConstraint) and not (
            formula.terms and formula.terms[0][0] in self.variable_domains
        ):
            return [Cube(self.full_mask, (formula,))]
        if isinstance(formula, LinearConstraint | InMode):
            return [Cube(mask)] if self.is_satisfiable(mask := self._get_atom_mask(formula)) else []
        operand_cubes = [self.to_cubes(operand, budget) for operand in formula.operands]
        if not isinstance(formula, And):
            return self._merge_adjacent([cube for operand in operand_cubes for cube in operand])
        cubes = [Cube(self.full_mask)]
        for operand in sorted(operand_cubes, key=len):
            budget.charge_work(len(cubes) * len(operand) / 50)
            cubes = [
                Cube(mask, left.constraints + right.constraints)
                for left in cubes
                for right in operand
                if self.is_satisfiable(mask := left.mask & right.mask)
            ]
        return cubes

    def _merge_adjacent(self, cubes: list[Cube]) -> list[Cube]:
        """Merge consecutive cubes that differ in one slot, such as the two disjuncts of `lock != 3`."""
        merged: list[Cube] = []
        for cube in cubes:
            last = merged[-1] if merged else None
            if (
                last
                and last.constraints == cube.constraints
                and len(self.get_restricted_slots(self.full_mask ^ last.mask ^ cube.mask)) <= 1
            ):
                merged[-1] = Cube(last.mask | cube.mask, cube.constraints)
            else:
                merged.append(cube)
        return merged

    def make_slot_test(self, slot: int, mask: int) -> Formula:
        """Return the formula that `slot` has a value which `mask` allows."""
        allowed = list(self.iter_value_indices(slot, mask))
        if slot >= self.automaton_count:
            name = self._names[slot - self.automaton_count]
            return make_or(make_constraint({name: 1}, EQ, self.variable_domains[name][index]) for index in allowed)
        forbidden = frozenset(self.iter_value_indices(slot, ~mask))
        inside = len(allowed) <= len(forbidden)
        return InMode(slot, frozenset(allowed) if inside else forbidden, inside)

    def negate_mask(self, mask: int) -> list[Formula]:
        """Return slot tests whose disjunction is the complement of `mask`."""
        return [self.make_slot_test(slot, ~mask) for slot in self.get_restricted_slots(mask)]

    def make_domain_constraint(self) -> Formula:
        return make_and(self.make_slot_test(slot, self.full_mask) for slot in self.slot_by_variable.values())
