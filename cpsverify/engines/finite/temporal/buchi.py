"""Translates an LTL formula to an explicit Buchi automaton.

The tableau is explored with only the minimal successors for each letter, and states with equal
successors are merged (Couvreur, FM 1999). States with an empty language are dropped. Each strongly
connected component is then degeneralized with a counter, and bisimilar states are merged.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from cpsverify.engines.finite.temporal.tableau import Observer, build_tableau
from cpsverify.model.temporal import TemporalFormula, get_atoms
from cpsverify.model.terms import Term, get_variables, make_next, not_, var
from cpsverify.solvers.bdd.encoding import BddEncoding
from cpsverify.solvers.bdd.manager import Bdd, and_exists, compute_isop, pick_solution
from cpsverify.util.budget import Budget
from cpsverify.util.graphs import find_sccs

EdgeLabel = Sequence[Mapping[int, bool]]
"""A formula in DNF: each cube maps the indices of propositions to their signs."""

_WORK_PER_EDGE = 40


@dataclass(frozen=True, slots=True)
class BuchiAutomaton:
    """State 0 is initial. `edges` has, for each state, the guard that leads to each of its targets."""

    propositions: Sequence[Term]
    edges: Sequence[Mapping[int, EdgeLabel]]
    accepting: frozenset[int]


class _Edge(NamedTuple):
    guard: Bdd
    target: int
    postponed: frozenset[Term]


class _TableauExplorer:
    def __init__(self, observer: Observer, propositions: Sequence[Term], budget: Budget) -> None:
        used_variables = [var(leaf.value) for leaf in get_variables(observer.transitions)]
        order = [[variable] for variable in dict.fromkeys([*used_variables, *propositions, *observer.state])]
        self.encoding = encoding = BddEncoding(order, set(observer.state), {}, budget)
        self._manager = manager = encoding.manager
        self._untils = {not_(condition) for condition in observer.fairness}
        self._constraints = [encoding.to_bdd(constraint) for constraint in observer.transitions]
        self._obligation_bits = {obligation: encoding.bits[make_next(obligation)][0] for obligation in observer.state}
        self._state_cube = manager.make_cube(encoding.get_bits(observer.state))
        self._next_state_cube = manager.make_cube(self._obligation_bits.values())
        self._proposition_cube = manager.make_cube(encoding.get_bits(propositions))
        self._relation_ids: dict[Bdd, int] = {}
        self._relations: list[Bdd] = []
        self._state_ids: dict[Bdd, int] = {}
        self._intern_state(encoding.to_bdd(observer.init))

    def _intern_state(self, state: Bdd) -> int:
        if state not in self._state_ids:
            relation = self._manager.make_and(
                and_exists(constraint, state, self._state_cube) for constraint in self._constraints
            )
            if relation not in self._relation_ids:
                self._relation_ids[relation] = len(self._relations)
                self._relations.append(relation)
            self._state_ids[state] = self._relation_ids[relation]
        return self._state_ids[state]

    def _generate_edges(self, relation: Bdd) -> Iterator[_Edge]:
        manager, minimal_successors = self._manager, relation
        for bit in self._obligation_bits.values():
            obligation = manager.variables[bit]
            minimal_successors &= ~(obligation & and_exists(relation, ~obligation, obligation))
        targets = minimal_successors.exists(self._proposition_cube)
        while targets.satisfiable():
            manager.poll_budget(_WORK_PER_EDGE + len(self._obligation_bits))
            solution = pick_solution(targets)
            target = manager.make_minterm({bit: solution[bit] for bit in self._obligation_bits.values()})
            targets &= ~target
            values = {obligation: solution[bit] for obligation, bit in self._obligation_bits.items()}
            postponed = frozenset(until for until in self._untils if values[until])
            yield _Edge(
                and_exists(minimal_successors, target, self._next_state_cube),
                self._intern_state(self.encoding.encode_values(values)),
                postponed,
            )

    def build_graph(self) -> list[list[_Edge]]:
        return [list(self._generate_edges(relation)) for relation in self._relations]


class _Component(NamedTuple):
    """`untils` are postponed by some internal edge; None if the component has no accepting cycle."""

    root: int
    untils: list[Term] | None


def _find_live_components(graph: Sequence[Sequence[_Edge]]) -> dict[int, _Component]:
    """Map each state with a nonempty language to its strongly connected component."""
    live_components: dict[int, _Component] = {}
    for states in find_sccs([0], lambda state: [edge.target for edge in graph[state]]):
        edges, members = [edge for state in states for edge in graph[state]], set(states)
        postponed_sets = [edge.postponed for edge in edges if edge.target in members]
        if postponed_sets and not frozenset.intersection(*postponed_sets):
            untils = sorted(frozenset.union(*postponed_sets), key=lambda until: until.value)
            live_components.update(dict.fromkeys(states, _Component(states[0], untils)))
        elif any(edge.target in live_components for edge in edges):
            live_components.update(dict.fromkeys(states, _Component(states[0], None)))
    return live_components


def _degeneralize_graph(graph: Sequence[Sequence[_Edge]], budget: Budget) -> tuple[list[dict[int, Bdd]], set[int]]:
    live_components = _find_live_components(graph)
    if not live_components:
        return [{}], set()
    pairs = [(0, len(live_components[0].untils or ()))]
    state_ids = {pairs[0]: 0}
    edges: list[dict[int, Bdd]] = []
    accepting = set()
    for state, source_level in pairs:
        if (source_untils := live_components[state].untils) is not None and source_level == len(source_untils):
            accepting.add(len(edges))
            source_level = 0
        outgoing: dict[int, Bdd] = {}
        edges.append(outgoing)
        for guard, target, postponed in (edge for edge in graph[state] if edge.target in live_components):
            budget.charge_work(3)
            untils = live_components[target].untils or ()
            level = source_level if live_components[target].root == live_components[state].root else 0
            while level < len(untils) and untils[level] not in postponed:
                level += 1
            if (target_id := state_ids.setdefault((target, level), len(pairs))) == len(pairs):
                pairs.append((target, level))
            outgoing[target_id] = outgoing[target_id] | guard if target_id in outgoing else guard
    return edges, accepting


def _merge_bisimilar_states(
    edges: Sequence[Mapping[int, Bdd]], accepting: set[int], budget: Budget
) -> tuple[list[dict[int, Bdd]], set[int]]:
    block = [0] * len(edges)
    while True:
        signatures: dict[tuple[bool, frozenset[tuple[int, Bdd]]], int] = {}
        refined = []
        for state, outgoing in enumerate(edges):
            budget.charge_work(1 + len(outgoing))
            guards: dict[int, Bdd] = {}
            for target, guard in outgoing.items():
                guards[block[target]] = guards.get(block[target], guard) | guard
            refined.append(signatures.setdefault((state in accepting, frozenset(guards.items())), len(signatures)))
        if refined == block:
            merged = [dict(sorted(guards, key=lambda edge: edge[0])) for _, guards in signatures]
            return merged, {block[state] for state in accepting}
        block = refined


def build_buchi_automaton(ltl_formula: TemporalFormula, budget: Budget) -> BuchiAutomaton:
    """The atoms of the formula may only read Boolean variables, which become the propositions."""
    propositions = get_variables(get_atoms(ltl_formula))
    explorer = _TableauExplorer(build_tableau(ltl_formula), propositions, budget)
    edges, accepting = _merge_bisimilar_states(*_degeneralize_graph(explorer.build_graph(), budget), budget)
    proposition_indices = {
        explorer.encoding.bits[proposition][0]: index for index, proposition in enumerate(propositions)
    }
    guards = {
        guard: [{proposition_indices[bit]: sign for bit, sign in cube.items()} for cube in compute_isop(guard, budget)]
        for guard in {guard for outgoing in edges for guard in outgoing.values()}
    }
    labelled_edges = [{target: guards[guard] for target, guard in outgoing.items()} for outgoing in edges]
    return BuchiAutomaton(propositions, labelled_edges, frozenset(accepting))
