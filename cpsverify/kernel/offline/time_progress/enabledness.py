"""Sufficient conditions for a jump to be enabled, including the jumps that synchronize with it."""

from collections.abc import Iterable, Sequence
from functools import cache

from cpsverify.arithmetic.polyhedra import UNIVERSE, eliminate_variables, intersect_formula
from cpsverify.model.linear import (
    EQ,
    FALSE,
    TRUE,
    Formula,
    InMode,
    LinearConstraint,
    get_variables,
    is_primed,
    make_and,
    make_or,
    map_atoms,
    negate_formula,
    rename_variables,
    to_primed,
    to_unprimed,
)
from cpsverify.model.network import Jump
from cpsverify.semantics.polyhedral import get_constraint_variables
from cpsverify.semantics.slicing import Slicer
from cpsverify.util.budget import Budget


def to_post_state(constraints: Iterable[LinearConstraint], jump: Jump) -> list[LinearConstraint]:
    """Return `constraints` over the post-state of `jump`."""
    return [
        rename_variables(constraint, lambda name: to_primed(name) if name in jump.writes else name)
        for constraint in constraints
    ]


def make_mode_test(automaton: int, mode: int) -> InMode:
    return InMode(automaton, frozenset([mode]))


class EnablednessAnalysis:
    """Under-approximates: joint jumps that write variables of each other's invariants count as disabled."""

    def __init__(self, slicer: Slicer, budget: Budget) -> None:
        self._network = network = slicer.network
        self._budget = budget
        self._readers: dict[str, set[tuple[int, int]]] = {}
        for index, automaton in enumerate(network.automata):
            for mode_index, mode in enumerate(automaton.modes):
                for name in get_constraint_variables(mode.invariant):
                    self._readers.setdefault(name, set()).add((index, mode_index))
        self._constant_constraints: dict[str, list[LinearConstraint]] = {}
        for conjunct, support in slicer.initial_conjuncts:
            if isinstance(conjunct, LinearConstraint) and get_constraint_variables([conjunct]) == support.variables:
                for name in support.variables if all(map(slicer.is_constant, support.variables)) else ():
                    self._constant_constraints.setdefault(name, []).append(conjunct)
        self._get_sync_condition = cache(self._compute_sync_condition)
        self._has_interference = cache(self._detect_interference)
        self._jumps_by_label: dict[tuple[int, str | None], list[Jump]] = {}
        for index, automaton in enumerate(network.automata):
            for jump in automaton.jumps:
                self._jumps_by_label.setdefault((index, jump.label), []).append(jump)

    def get_mode_constraints(self, index: int, mode: int, formulas: Iterable[Formula] = ()) -> list[LinearConstraint]:
        """Return the invariant of `mode` and the initial constraints on constants in it or `formulas`."""
        invariant = self._network.automata[index].modes[mode].invariant
        names = (
            sorted(get_constraint_variables(invariant).union(*map(get_variables, formulas)))
            if self._constant_constraints
            else ()
        )
        return [*invariant, *(constraint for name in names for constraint in self._constant_constraints.get(name, ()))]

    def may_hold(self, index: int, mode: int, formula: Formula) -> bool:
        """Return False only if `formula` is unsatisfiable in `mode`."""

        def evaluate_mode_test(atom: LinearConstraint | InMode) -> Formula:
            if isinstance(atom, LinearConstraint):
                return atom
            return FALSE if atom.automaton == index and (mode in atom.modes) != atom.inside else TRUE

        local = make_and([*self.get_mode_constraints(index, mode, [formula]), map_atoms(formula, evaluate_mode_test)])
        return next(intersect_formula(UNIVERSE, local, self._budget), None) is not None

    def get_enabling_condition(self, index: int, jump: Jump) -> Formula:
        """Return a sufficient condition, over states of its source mode, for `jump` to be enabled."""
        if jump.label is None:
            return self._compute_local_condition(index, jump)
        if self._has_interference(jump.label):
            return FALSE
        others = [other for other in self._network.automata_by_label[jump.label] if other != index]
        return make_and(
            [
                self._compute_local_condition(index, jump),
                *(self._get_sync_condition(other, jump.label) for other in others),
            ]
        )

    def get_joint_guard(self, index: int, jump: Jump) -> Formula:
        """Return the conjoined guards of `jump` and of some jump per participant, ignoring updates."""

        def drop_primed_atom(atom: LinearConstraint | InMode) -> Formula:
            return (
                TRUE if isinstance(atom, LinearConstraint) and any(is_primed(name) for name, _ in atom.terms) else atom
            )

        others = [other for other in self._network.automata_by_label.get(jump.label or "", ()) if other != index]
        choices = [
            (index, [jump]),
            *((other, self._jumps_by_label.get((other, jump.label), [])) for other in others),
        ]
        return make_and(
            make_or(
                make_and([make_mode_test(participant, candidate.source), map_atoms(candidate.guard, drop_primed_atom)])
                for candidate in jumps
            )
            for participant, jumps in choices
        )

    def _compute_local_condition(self, index: int, jump: Jump) -> Formula:
        if any(is_primed(name) for name in get_variables(jump.guard)):
            return FALSE
        automata = self._network.automata
        conjuncts = [jump.guard, self._compute_precondition(jump, automata[index].modes[jump.target].invariant)]
        nondeterministic = {
            to_unprimed(name) for name in get_constraint_variables(r for r in jump.update if r.relation is not EQ)
        }
        for other, mode in sorted(self._find_affected_modes(jump.writes)):
            if other != index:
                invariant = automata[other].modes[mode].invariant
                # One nondeterministic value must satisfy all invariants, which separate projections would not ensure.
                is_fixed = get_constraint_variables(invariant).isdisjoint(nondeterministic & jump.writes)
                preserved = self._compute_precondition(jump, invariant) if is_fixed else FALSE
                conjuncts.append(make_or([negate_formula(make_mode_test(other, mode)), preserved]))
        return make_and(conjuncts)

    def _compute_precondition(self, jump: Jump, invariant: Sequence[LinearConstraint]) -> Formula:
        constraints = eliminate_variables(
            [*jump.update, *to_post_state(invariant, jump)], set(map(to_primed, jump.writes)), self._budget
        )
        return FALSE if constraints is None else make_and(constraints)

    def _find_affected_modes(self, writes: Iterable[str]) -> set[tuple[int, int]]:
        return {reader for name in writes for reader in self._readers.get(name, ())}

    def _compute_sync_condition(self, index: int, label: str) -> Formula:
        conditions: dict[int, list[Formula]] = {}
        for jump in self._jumps_by_label.get((index, label), ()):
            conditions.setdefault(jump.source, []).append(self._compute_local_condition(index, jump))
        always_enabled = frozenset(
            m for m in conditions if not self.may_hold(index, m, negate_formula(make_or(conditions[m])))
        )
        if len(always_enabled) == len(self._network.automata[index].modes):
            return TRUE
        conditional = (
            make_and([make_mode_test(index, m), make_or(conditions[m])]) for m in conditions if m not in always_enabled
        )
        return make_or([InMode(index, always_enabled) if always_enabled else FALSE, *conditional])

    def _detect_interference(self, label: str) -> bool:
        participants = self._network.automata_by_label[label]
        interfering: dict[int, set[int]] = {index: {index} for index in participants}
        writers: dict[str, set[int]] = {}
        for index in participants:
            writes = {name for jump in self._jumps_by_label.get((index, label), ()) for name in jump.writes}
            for name in writes:
                writers.setdefault(name, set()).add(index)
            for reader, _ in self._find_affected_modes(writes):
                interfering.setdefault(reader, set()).add(index)
        return any(len(group) > 1 for group in (*interfering.values(), *writers.values()))
