"""Over-approximates a network by removing automata.

The projection of every run of the network is a run of the slice. Rates that only removed automata constrain
become free, and tests of their modes become true. One added automaton, the environment, writes
nondeterministically whatever they could write, either alone or within a joint transition.
"""

from collections.abc import Callable, Iterable, Iterator, Set
from dataclasses import dataclass, replace
from functools import cached_property

from cpsverify.model.linear import (
    FALSE,
    TRUE,
    Formula,
    InMode,
    LinearConstraint,
    get_conjuncts,
    iter_atoms,
    make_and,
    map_atoms,
    to_unprimed,
)
from cpsverify.model.network import TIME, Automaton, Jump, Mode, Network, Step
from cpsverify.model.real_terms import find_variables

ENVIRONMENT = "@environment"


@dataclass(frozen=True, slots=True)
class Support:
    """The variables, except TIME, that formulas mention, and the automata whose modes they test."""

    variables: frozenset[str]
    automata: frozenset[int]


def compute_support(formulas: Iterable[Formula], variables: Iterable[str] = ()) -> Support:
    names, tested = set[str](), set[int]()
    for atom in {id(atom): atom for formula in formulas for atom in iter_atoms(formula)}.values():
        if isinstance(atom, LinearConstraint):
            names.update(find_variables(atom))
        else:
            tested.add(atom.automaton)
    return Support(frozenset({*map(to_unprimed, names), *variables} - {TIME}), frozenset(tested))


def iter_formulas(automaton: Automaton) -> Iterator[Formula]:
    """Readers share equal guards and constraint tuples between modes and jumps. Each is visited once."""
    yield from {id(jump.guard): jump.guard for jump in automaton.jumps}.values()
    groups: dict[int, Iterable[Formula]] = {}
    for mode in automaton.modes:
        groups[id(mode.flow)], groups[id(mode.invariant)] = mode.flow, mode.invariant
    for jump in automaton.jumps:
        groups[id(jump.update)], groups[id(jump.empty_if)] = jump.update, jump.empty_if
    for formulas in groups.values():
        yield from formulas


@dataclass(frozen=True)
class Slice:
    """`retained` has each automaton's index in `full_network`. The environment is unlisted and comes last."""

    network: Network
    retained: tuple[int, ...]
    full_network: Network

    @cached_property
    def _slice_indices(self) -> dict[int, int]:
        return {index: slice_index for slice_index, index in enumerate(self.retained)}

    @cached_property
    def _visible_variables(self) -> frozenset[str]:
        return frozenset([*self.network.variables, TIME])

    def weaken_formula(self, formula: Formula) -> Formula:
        """Return a formula of the slice that is implied by `formula`, which is over the full network."""

        def translate_atom(atom: LinearConstraint | InMode) -> Formula:
            if isinstance(atom, LinearConstraint):
                return atom if all(to_unprimed(name) in self._visible_variables for name, _ in atom.terms) else TRUE
            slice_index = self._slice_indices.get(atom.automaton)
            return TRUE if slice_index is None else InMode(slice_index, atom.modes, atom.inside)

        return map_atoms(formula, translate_atom)

    def lift_formula(self, formula: Formula) -> Formula:
        """Translate `formula` from the slice to the full network. The environment has a single mode."""

        def translate_atom(atom: LinearConstraint | InMode) -> Formula:
            if isinstance(atom, LinearConstraint):
                return atom
            if atom.automaton == len(self.retained):
                return TRUE if atom.inside else FALSE
            return InMode(self.retained[atom.automaton], atom.modes, atom.inside)

        return map_atoms(formula, translate_atom)

    def lift_step(self, step: Step) -> Step:
        """Translate `step` from a slice without environment to the full network."""
        return tuple(
            [
                (
                    self.retained[index],
                    _find_corresponding_jump(jump, self.network, index, self.full_network, self.retained[index]),
                )
                for index, jump in step
            ]
        )

    def lower_step(self, step: Step) -> Step:
        """The inverse of `lift_step`."""
        slice_indices = self._slice_indices
        return tuple(
            [
                (slice_indices[i], _find_corresponding_jump(jump, self.full_network, i, self.network, slice_indices[i]))
                for i, jump in step
            ]
        )


def _find_corresponding_jump(jump: Jump, network: Network, index: int, other: Network, other_index: int) -> Jump:
    automaton, other_automaton = network.automata[index], other.automata[other_index]
    return jump if automaton is other_automaton else other_automaton.jumps[automaton.jumps.index(jump)]


class Slicer:
    """Indexes a network once, so that computing a slice takes time proportional to the slice's size."""

    def __init__(self, network: Network) -> None:
        self.network = network
        self.supports = [
            compute_support(iter_formulas(automaton), (name for jump in automaton.jumps for name in jump.writes))
            for automaton in network.automata
        ]
        self.writers: dict[str, set[tuple[int, str | None]]] = {}
        for index, automaton in enumerate(network.automata):
            for jump in automaton.jumps:
                for name in jump.writes:
                    self.writers.setdefault(name, set()).add((index, jump.label))
        self.initial_conjuncts = [
            (conjunct, compute_support([conjunct])) for conjunct in get_conjuncts(network.initially)
        ]
        self._conjunct_indices: dict[str | int | None, list[int]] = {}
        for conjunct_index, (_, support) in enumerate(self.initial_conjuncts):
            keys: list[str | int | None] = [*support.variables, *support.automata]
            for key in keys or [None]:
                self._conjunct_indices.setdefault(key, []).append(conjunct_index)
        self._variable_indices = {name: index for index, name in enumerate(network.variables)}

    def is_constant(self, name: str) -> bool:
        return name in self.network.discrete and name not in self.writers

    def compute_slice(
        self, automata: Iterable[int], variables: Iterable[str] = (), hidden: Set[str] = frozenset()
    ) -> Slice:
        """Return the slice with `automata`, their variables and `variables`, without properties.

        Constraints that read a `hidden` variable are dropped. No retained automaton may write such a
        variable.
        """
        network, retained = self.network, tuple(sorted(automata))
        names = set(variables).union(*(self.supports[index].variables for index in retained)) - hidden
        base_network = Network(
            network.name,
            (),
            tuple(sorted(names, key=self._variable_indices.__getitem__)),
            frozenset(names & network.discrete),
            horizon=network.horizon,
        )
        weaken = Slice(base_network, retained, network).weaken_formula
        members = [self._weaken_automaton(index, weaken, hidden) for index in retained]
        keys: list[str | int | None] = [*names, *retained, None]
        conjunct_indices = sorted(
            {conjunct_index for key in keys for conjunct_index in self._conjunct_indices.get(key, ())}
        )
        initially = make_and(weaken(self.initial_conjuncts[conjunct_index][0]) for conjunct_index in conjunct_indices)
        return Slice(
            replace(base_network, automata=(*members, *self._build_environment(retained, names)), initially=initially),
            retained,
            network,
        )

    def _weaken_automaton(self, index: int, weaken: Callable[[Formula], Formula], hidden: Set[str]) -> Automaton:
        automaton, support = self.network.automata[index], self.supports[index]
        if not support.automata and support.variables.isdisjoint(hidden):
            return automaton

        def filter_visible(constraints: tuple[LinearConstraint, ...]) -> tuple[LinearConstraint, ...]:
            return tuple([constraint for constraint in constraints if weaken(constraint) != TRUE])

        modes = [
            replace(m, flow=filter_visible(m.flow), invariant=filter_visible(m.invariant)) for m in automaton.modes
        ]
        jumps = [replace(j, guard=weaken(j.guard), update=filter_visible(j.update)) for j in automaton.jumps]
        return replace(automaton, modes=tuple(modes), jumps=tuple(jumps))

    def _build_environment(self, retained: tuple[int, ...], names: Iterable[str]) -> tuple[Automaton, ...]:
        labels = frozenset().union(*(self.network.automata[index].labels for index in retained))
        retained_set = set(retained)
        writes: dict[str | None, set[str]] = {}
        for name in sorted(names):
            for index, label in self.writers.get(name, ()):
                if index not in retained_set:
                    writes.setdefault(label if label in labels else None, set()).add(name)
        if not writes:
            return ()
        jumps = [Jump(0, 0, label, writes=frozenset(writes[label]), idle=True) for label in sorted(writes, key=str)]
        shared_labels = frozenset(label for label in writes if label is not None)
        return (Automaton(ENVIRONMENT, (Mode("any"),), tuple(jumps), (0,), shared_labels),)
