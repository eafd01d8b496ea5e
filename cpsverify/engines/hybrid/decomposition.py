"""A network's independent components, with forward searches that are shared between queries."""

from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass, field
from functools import cached_property

from cpsverify.engines.hybrid.forward.reachability import ForwardReachability
from cpsverify.kernel.offline.initial_states import make_intersection_solver
from cpsverify.kernel.offline.proof import Proof, ProofChecker
from cpsverify.model.linear import FALSE, Formula, get_disjuncts, get_variables, make_or
from cpsverify.model.network import TIME, Automaton
from cpsverify.semantics.components import Component, index_components
from cpsverify.semantics.slicing import Slice, Support, compute_support
from cpsverify.solvers.smt.linear_formulas import IntersectionSolver
from cpsverify.util import graphs
from cpsverify.util.budget import Budget


@dataclass(eq=False)
class SharedForwardSearch:
    """One forward search of a slice. Callers add to `observed` and `exact_variables` before it starts."""

    slice: Slice
    jumps: int | None
    observed: list[Formula] = field(default_factory=list)
    exact_variables: set[str] = field(default_factory=set)
    is_started: bool = False
    state_set_symbol: str = ""
    proof: Proof | None = None

    @cached_property
    def reachability(self) -> ForwardReachability:
        self.is_started = True
        return ForwardReachability(self.slice.network, self.observed, self.exact_variables, self.jumps)


def _has_cycle(automaton: Automaton) -> bool:
    targets = [[jump.target for jump in jumps] for jumps in automaton.outgoing_jumps]
    sccs = graphs.find_sccs(range(len(targets)), targets.__getitem__)
    return any(len(modes) > 1 or modes[0] in targets[modes[0]] for modes in sccs)


class Decomposition:
    def __init__(self, checker: ProofChecker, jumps: int | None) -> None:
        self.checker, self.network, self.jumps = checker, checker.network, jumps
        self.slicer, self.components = checker.slicer, checker.components
        self.slice_components = checker.slice_components
        self._component_of = index_components(self.components)
        self._searches: dict[tuple[int, frozenset[str]], SharedForwardSearch] = {}

    @cached_property
    def intersection_solver(self) -> IntersectionSolver:
        return make_intersection_solver(self.network)

    @cached_property
    def _controlling_automata(self) -> dict[str, set[int]]:
        """The automata that constrain each variable's rate or write it."""
        controlling = {name: {index for index, _ in writers} for name, writers in self.slicer.writers.items()}
        for index, automaton in enumerate(self.network.automata):
            for name in compute_support(constraint for mode in automaton.modes for constraint in mode.flow).variables:
                controlling.setdefault(name, set()).add(index)
        return controlling

    def find_components_of(self, formula: Formula) -> tuple[Component, ...]:
        """Return the components that `formula` refers to, in a deterministic order."""
        support = compute_support([formula])
        keys: list[int | str] = [*sorted(support.automata), *sorted(support.variables)]
        return tuple(sorted({self._component_of[key]: None for key in keys}, key=lambda component: component.automata))

    def find_referenced_automata(self, formula: Formula) -> set[int]:
        """Return the automata whose modes `formula` tests, or that control its variables."""
        return self._get_automata_for_support(compute_support([formula]))

    def add_neighbours(self, automata: Set[int]) -> set[int]:
        """Return `automata` with the automata that they synchronize with, test or read."""
        network = self.network
        labels = {label for index in automata for label in network.automata[index].labels}
        synchronizing = set(automata).union(*(network.automata_by_label[label] for label in labels))
        return synchronizing.union(*(self._get_automata_for_support(self.slicer.supports[index]) for index in automata))

    def _get_automata_for_support(self, support: Support) -> set[int]:
        return set(support.automata).union(*(self._controlling_automata.get(name, ()) for name in support.variables))

    def slice_subset(self, component: Component, automata: Set[int]) -> Slice:
        """Slice `component` to `automata`, hiding the continuous variables that only others control."""
        retained = tuple([index for index in sorted(automata) if self._component_of[index] is component])
        if retained == component.automata:
            return self.slice_components([component])
        read_variables = component.constants.union(*(self.slicer.supports[index].variables for index in retained))
        continuous = read_variables - self.network.discrete
        hidden = frozenset(
            name for name in continuous if automata.isdisjoint(self._controlling_automata.get(name, retained))
        )
        return self.checker.get_slice(retained, read_variables, hidden)

    def get_forward_search(
        self, network_slice: Slice, observed: Sequence[Formula] = (), exact_variables: Iterable[str] = ()
    ) -> SharedForwardSearch:
        """Return a shared forward search of `network_slice`. `observed` are formulas of that slice."""
        requested_exact = set(exact_variables)
        tracked = requested_exact.union(*map(get_variables, observed))
        # Variables tracked for one query can prevent another's search from converging; with a horizon, only TIME can.
        key_variables = tracked if self.network.horizon is None else tracked & {TIME}
        key = (
            id(network_slice),
            frozenset(key_variables if any(map(_has_cycle, network_slice.network.automata)) else ()),
        )
        search = self._searches.get(key)
        if search is None or (search.is_started and (observed or not requested_exact <= search.exact_variables)):
            search = self._searches[key] = SharedForwardSearch(network_slice, self.jumps)
        search.observed += observed
        search.exact_variables |= requested_exact
        return search

    def prove_reachable_set(self, search: SharedForwardSearch, budget: Budget) -> Proof | None:
        """Return the kernel's proof of a finished `search`'s states, or None if it stopped at the jump bound."""
        if search.proof is None and search.reachability.is_complete:
            states = search.reachability.build_invariant()
            search.proof = self.checker.check_reachable_set(search.slice, states, budget.create_child())
        return search.proof

    def define_reachable_set(self, search: SharedForwardSearch) -> str:
        """Return the symbol of a finished `search`'s states in `intersection_solver`."""
        if not search.state_set_symbol:
            states = search.slice.lift_formula(search.reachability.build_invariant())
            search.state_set_symbol = self.intersection_solver.define_set(states)
        return search.state_set_symbol

    def split_by_components(self, bad: Formula) -> list[Formula]:
        """Return the disjuncts of `bad`, grouped by the components that they refer to."""
        if len(self.components) == 1 or bad == FALSE:
            return [bad]
        groups: dict[object, list[Formula]] = {}
        for disjunct in get_disjuncts(bad):
            groups.setdefault(self.find_components_of(disjunct), []).append(disjunct)
        return list(map(make_or, groups.values()))
