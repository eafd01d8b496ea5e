"""A subset of the automata of a parametric network, and its steps as inequalities.

Constraints that read a variable or a mode outside the subnetwork are dropped, so the projection of every run
of the network is a run of the subnetwork. Its independent components share only TIME. A step is a jump or an
initialization, followed by a delay. In its constraints an unprimed name is the value before the jump, a
primed one the value after it, and a doubly primed one the value after the delay.
"""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property, lru_cache
from itertools import product
from typing import NamedTuple

from cpsverify.arithmetic.polynomial import Coefficient, Polynomial, make_parametric_constraint
from cpsverify.kernel.parametric.farkas import require
from cpsverify.model import network
from cpsverify.model.linear import (
    LE,
    LT,
    And,
    Formula,
    InMode,
    LinearConstraint,
    Or,
    to_inequalities,
    to_primed,
    to_unprimed,
)
from cpsverify.model.network import TIME, Automaton, Location
from cpsverify.semantics.delays import DURATION, TIME_FLOW, integrate_rates
from cpsverify.semantics.slicing import Support, compute_support, iter_formulas
from cpsverify.semantics.transitions import ActionTable, get_written_variables
from cpsverify.util.budget import BudgetExceededError
from cpsverify.util.connected_components import find_connected_components

_MAX_DISJUNCTS = 500

ModeMap = Mapping[int, int]
"""The mode of each automaton, by automaton index."""
Disjunct = tuple[LinearConstraint, ...]
Transition = network.Step


class ConstraintKind(IntEnum):
    """A constraint's source in the model, ordered by how much it specializes a proof."""

    FLOW = 0
    JUMP = 1
    INVARIANT = 2
    CLOCK = 3
    START = 4
    HORIZON = 5


ConstraintOrigin = tuple[ConstraintKind, LinearConstraint]
Premise = tuple[ConstraintOrigin | None, LinearConstraint]
"""A constraint of a step, with the model constraint from which it derives."""


class SymbolicStep(NamedTuple):
    """`final_names` maps each variable to its name at the end of the step."""

    target: Location
    premises: tuple[Premise, ...]
    final_names: Mapping[str, str]

    def select_constraints(self, precision: Container[ConstraintOrigin]) -> list[LinearConstraint]:
        return [constraint for origin, constraint in self.premises if origin is None or origin in precision]


def rename_parametric(constraint: LinearConstraint, rename: Callable[[str], str]) -> LinearConstraint:
    weights: dict[str, Coefficient] = {}
    for name, weight in constraint.terms:
        new_name = rename(name)
        weights[new_name] = weights[new_name] + weight if new_name in weights else weight
    return make_parametric_constraint(weights, constraint.relation, constraint.bound)


def split_equalities(constraints: Iterable[LinearConstraint]) -> list[LinearConstraint]:
    return [inequality for constraint in constraints for inequality in to_inequalities(constraint)]


def to_dnf(
    formula: Formula, modes: ModeMap, visible: Container[str] | None = None, default: bool = True
) -> list[Disjunct]:
    """Return `formula` in DNF. An atom outside `modes` or the `visible` variables evaluates to `default`."""
    if isinstance(formula, InMode):
        mode = modes.get(formula.automaton)
        return [()] if (default if mode is None else (mode in formula.modes) == formula.inside) else []
    if isinstance(formula, LinearConstraint):
        if visible is None or all(to_unprimed(name) in visible for name, _ in formula.terms):
            return [to_inequalities(formula)]
        return [()] if default else []
    disjuncts: list[Disjunct] = [] if isinstance(formula, Or) else [()]
    for operand in formula.operands:
        operand_disjuncts = to_dnf(operand, modes, visible, default)
        disjuncts = (
            disjuncts + operand_disjuncts
            if isinstance(formula, Or)
            else [left + right for left in disjuncts for right in operand_disjuncts]
        )
        if len(disjuncts) > _MAX_DISJUNCTS:
            raise BudgetExceededError("inconclusive: a formula has too many disjuncts")
    return [()] if () in disjuncts else disjuncts


def encode_transition(
    transition: Transition, modes: ModeMap, visible: Container[str] | None = None, default: bool = True
) -> list[Disjunct]:
    """Return the guards and updates in DNF. Only the variables that `transition` writes are primed."""
    formula = And(tuple([conjunct for _, jump in transition for conjunct in (jump.guard, *jump.update)]))
    writes = {to_primed(name) for name in get_written_variables(transition)}
    return [
        tuple(
            [
                rename_parametric(constraint, lambda name: name if name in writes else to_unprimed(name))
                for constraint in disjunct
            ]
        )
        for disjunct in to_dnf(formula, modes, visible, default)
    ]


@dataclass(frozen=True)
class Subnetwork:
    """`local_variables` is by automaton; `shared` has other variables that no outside automaton writes.

    `discrete` includes variables outside the subnetwork. `initially` also constrains TIME.
    """

    automata: Mapping[int, Automaton]
    local_variables: Mapping[int, tuple[str, ...]]
    shared: tuple[str, ...]
    discrete: frozenset[str]
    initially: tuple[Formula, ...]
    horizon: Coefficient | None

    def contains_support(self, support: Support) -> bool:
        visible = {*self.shared, *(name for names in self.local_variables.values() for name in names)}
        return support.variables <= visible and support.automata <= self.automata.keys()

    def require_closed(self) -> None:
        """Raise CertificateError if an automaton reads or writes anything outside the subnetwork."""
        supports = map(compute_automaton_support, self.automata.values())
        require(all(map(self.contains_support, supports)), "the subnetwork omits constraints of its automata")

    @cached_property
    def components(self) -> list[IndependentComponent]:
        owner_of: dict[str, int | str] = {
            name: index for index, names in self.local_variables.items() for name in names
        }
        owner_of |= {name: name for name in self.shared}

        def get_nodes(support: Support) -> list[int | str]:
            return [owner_of[n] for n in sorted(support.variables) if n in owner_of] + sorted(
                support.automata & {*self.automata}
            )

        hyperedges = [get_nodes(compute_support([formula])) for formula in self.initially]
        automata_by_label: dict[str, list[int | str]] = {}
        for index, automaton in self.automata.items():
            hyperedges.append([index, *get_nodes(compute_automaton_support(automaton))])
            for label in automaton.labels:
                automata_by_label.setdefault(label, []).append(index)
        nodes: list[int | str] = [*self.automata, *self.shared]
        return [
            IndependentComponent(self, group)
            for group in find_connected_components(nodes, hyperedges + list(automata_by_label.values())) or [[]]
        ]


def compute_automaton_support(automaton: Automaton) -> Support:
    return compute_support(iter_formulas(automaton), (name for jump in automaton.jumps for name in jump.writes))


@lru_cache(maxsize=4096)
def _has_bounded_rates(flow: tuple[LinearConstraint, ...], continuous: tuple[str, ...]) -> bool:
    """Return True if bound propagation shows that a zero delay under `flow` leaves `continuous` unchanged."""
    if any(constraint.relation is LT for constraint in flow):
        return False
    pending = [
        {(name, weight > 0) for name, weight in constraint.terms}
        for constraint in split_equalities(flow)
        if not any(isinstance(weight, Polynomial) for _, weight in constraint.terms)
    ]
    bounded: set[tuple[str, bool]] = set()  # A rate, and whether the bound is an upper one.
    while added := {
        term
        for terms in pending
        for term in terms - bounded
        if all((name, not is_upper) in bounded for name, is_upper in terms - {term})
    }:
        bounded |= added
    return bounded.issuperset(product(map(to_primed, continuous), (True, False)))


class IndependentComponent:
    """Automata and shared variables that share only TIME with the rest of the subnetwork."""

    def __init__(self, subnetwork: Subnetwork, members: Sequence[int | str]) -> None:
        self._subnetwork = subnetwork
        self.automata = {index: automaton for index, automaton in subnetwork.automata.items() if index in members}
        local_variables = [name for index in self.automata for name in subnetwork.local_variables[index]]
        self.variables = dict.fromkeys(
            [TIME, *local_variables, *(name for name in subnetwork.shared if name in members)]
        )
        self._continuous = [name for name in self.variables if name not in subnetwork.discrete]
        self._actions = ActionTable(self.automata.items())
        self._steps: dict[Location | None, list[SymbolicStep]] = {}
        self._delays: dict[tuple[Location, frozenset[str]], list[SymbolicStep]] = {}

    def to_mode_map(self, location: Location) -> dict[int, int]:
        return dict(zip(self.automata, location, strict=True))

    def get_steps(self, location: Location | None) -> list[SymbolicStep]:
        """Return the steps out of `location`, or the initial steps if it is None."""
        if location not in self._steps:
            self._steps[location] = list(
                self._iter_initial_steps() if location is None else self._iter_jump_steps(location)
            )
        return self._steps[location]

    def _iter_initial_steps(self) -> Iterator[SymbolicStep]:
        for location in product(*(automaton.start for automaton in self.automata.values())):
            entry = self.get_invariant_premises(location, {})
            for disjunct in to_dnf(And(self._subnetwork.initially), self.to_mode_map(location), self.variables):
                kinds = [
                    ConstraintKind.CLOCK
                    if constraint.terms and constraint.terms[0][0] == TIME
                    else ConstraintKind.START
                    for constraint in disjunct
                ]
                premises = [((kind, constraint), constraint) for kind, constraint in zip(kinds, disjunct, strict=True)]
                yield from self.append_delay(location, [*premises, *entry], frozenset())

    def _iter_jump_steps(self, location: Location) -> Iterator[SymbolicStep]:
        modes = self.to_mode_map(location)
        source_invariants = {origin for origin, _ in self.get_invariant_premises(location, {})}
        for transition in self._actions.iter_steps(modes):
            target = tuple((modes | {index: jump.target for index, jump in transition}).values())
            writes = get_written_variables(transition).intersection(self.variables)
            if target == location and not writes:
                continue
            # An invariant that held before the jump and reads no written variable still holds.
            entry = [
                (origin, constraint)
                for origin, constraint in self.get_invariant_premises(
                    target, {name: to_primed(name) for name in writes}
                )
                if origin not in source_invariants or constraint != origin[1]
            ]
            for disjunct in encode_transition(transition, modes, self.variables):
                yield from self.append_delay(
                    target,
                    [*(((ConstraintKind.JUMP, constraint), constraint) for constraint in disjunct), *entry],
                    writes,
                )

    def get_invariant_premises(
        self, location: Location, names: Mapping[str, str]
    ) -> list[tuple[ConstraintOrigin, LinearConstraint]]:
        origins = [
            (ConstraintKind.INVARIANT, constraint)
            for automaton, mode in zip(self.automata.values(), location, strict=True)
            for constraint in split_equalities(automaton.modes[mode].invariant)
            if all(name in self.variables for name, _ in constraint.terms)
        ]
        if self._subnetwork.horizon is not None:
            origins.append(
                (ConstraintKind.HORIZON, make_parametric_constraint({TIME: 1}, LE, self._subnetwork.horizon))
            )
        return [(origin, rename_parametric(origin[1], lambda name: names.get(name, name))) for origin in origins]

    def append_delay(
        self, location: Location, entry: Sequence[Premise], writes: frozenset[str]
    ) -> Iterator[SymbolicStep]:
        if (location, writes) not in self._delays:
            self._delays[location, writes] = list(self._encode_delay(location, writes))
        for delay in self._delays[location, writes]:
            yield SymbolicStep(location, (*entry, *delay.premises), delay.final_names)

    def _encode_delay(self, location: Location, writes: frozenset[str]) -> Iterator[SymbolicStep]:
        """Yield one step for all delays if the flows allow, else one each for zero and positive delays."""
        start = {name: to_primed(name) if name in writes else name for name in self.variables}
        active = {index: self.automata[index].modes[mode] for index, mode in self.to_mode_map(location).items()}
        is_urgent = any(mode.urgent for mode in active.values())
        is_closed = not is_urgent and all(
            _has_bounded_rates(
                mode.flow, tuple([n for n in self._subnetwork.local_variables[index] if n in self._continuous])
            )
            for index, mode in active.items()
        )
        if not is_closed:
            yield SymbolicStep(location, (), start)
        if is_urgent:
            return
        end = start | {name: to_primed(to_primed(name)) for name in self._continuous}
        flows = [
            (ConstraintKind.FLOW, constraint) for mode in active.values() for constraint in split_equalities(mode.flow)
        ]
        premises: list[Premise] = [(None, LinearConstraint(((DURATION, -1),), LE if is_closed else LT, 0))]
        for kind, constraint in [
            *flows,
            *((ConstraintKind.CLOCK, constraint) for constraint in to_inequalities(TIME_FLOW)),
        ]:
            weights = integrate_rates(constraint, start.__getitem__, end.__getitem__)
            premises.append(((kind, constraint), make_parametric_constraint(weights, constraint.relation, 0)))
        yield SymbolicStep(location, (*premises, *self.get_invariant_premises(location, end)), end)
