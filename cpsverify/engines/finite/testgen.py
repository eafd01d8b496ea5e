"""Generates input sequences that cover every state, transition or output signal of a controller.

Goals are those of the minimal Mealy machine, but tests traverse the unminimized state graph, which records
when an Esterel program terminates. A test continues to the nearest uncovered goal, unless starting a new
test is shorter.

To detect more faults, don't-care inputs are random, and each test has a short suffix that exposes a wrong
final target state.
"""

import random
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from cpsverify.engines.finite.determinism import add_initial_state, get_input_signals, get_output_signals
from cpsverify.engines.finite.mealy import MealyMachine
from cpsverify.engines.finite.state_space import Run
from cpsverify.engines.finite.target_search import find_shortest_runs
from cpsverify.kernel.offline.discrete_trace import evaluate_run
from cpsverify.model.system import TransitionSystem
from cpsverify.model.terms import Sort, Term, Value
from cpsverify.solvers.bdd.manager import Bdd, pick_solution_near
from cpsverify.util.budget import Budget

CoverageCriterion = Literal["states", "transitions", "signals"]
CoverageGoal = int | str
"""The index of a state or transition of the machine, or the name of an output."""

_SUFFIX_LENGTH = 8


class GeneratedTest(NamedTuple):
    """`covers` has the goals that no earlier test meets."""

    inputs: Run
    covers: list[CoverageGoal]


@dataclass(frozen=True)
class GeneratedSuite:
    """Each goal is either covered by a test or `unreachable`. `never_emitted` is proved for all inputs."""

    tests: list[GeneratedTest]
    unreachable: list[CoverageGoal]
    never_emitted: list[str]

    @property
    def covered_count(self) -> int:
        return sum(len(test.covers) for test in self.tests)


def generate_suite(system: TransitionSystem, criterion: CoverageCriterion, budget: Budget) -> GeneratedSuite:
    if criterion == "signals":
        return _cover_signals(system, budget)
    machine = MealyMachine(system, budget)
    tour = _TransitionTour(machine, criterion, budget)
    tests = list(tour.generate_tests())
    return GeneratedSuite(tests, sorted(tour.uncovered), machine.find_never_emitted())


def _cover_signals(system: TransitionSystem, budget: Budget) -> GeneratedSuite:
    """Cover the outputs by reachability queries, which also works when the machine is too large to build."""
    get_input_signals(system)  # Rejects a model with a free variable that a test cannot set.
    goals = {name: signal.term for name, signal in get_output_signals(system).items() if signal.term.sort is Sort.BOOL}
    runs = find_shortest_runs(system, list(dict.fromkeys(goals.values())), budget)
    never_emitted = [name for name, term in goals.items() if runs[term] is None]
    tests = []
    for run in sorted(filter(None, runs.values()), key=len, reverse=True):
        if any(runs[term] is run for term in goals.values()):
            valuations = list(evaluate_run(system, add_initial_state(system, run)))
            covered = [name for name, term in goals.items() if any(values[term] for values in valuations)]
            tests.append(GeneratedTest(run, list(covered)))
            goals = {name: term for name, term in goals.items() if name not in covered}
    return GeneratedSuite(tests, list(never_emitted), never_emitted)


class _TourEdge(NamedTuple):
    """`target` is None if the program ends."""

    guard: Bdd
    goals: tuple[int, ...]
    target: int | None


class _TransitionTour:
    """A state is covered when a test reacts in it, or enters it and the program terminates there."""

    def __init__(self, machine: MealyMachine, criterion: CoverageCriterion, budget: Budget) -> None:
        self._machine, self._covers_states, self._budget = machine, criterion == "states", budget
        self._random = random.Random(0)
        self.uncovered = set(range(machine.state_count if self._covers_states else len(machine.transitions)))
        self._transitions_by_endpoints: dict[tuple[int, int], list[tuple[int, Bdd]]] = {}
        for index, transition in enumerate([] if self._covers_states else machine.transitions):
            self._transitions_by_endpoints.setdefault((transition.source, transition.target), []).append(
                (index, transition.guard)
            )
        self._untried_edges = [list(self._generate_edges(state)) for state in range(len(machine.edges))]
        self._edges_by_target = [
            {edge.target: edge for edge in edges if edge.target is not None} for edges in self._untried_edges
        ]

    def generate_tests(self) -> Iterator[GeneratedTest]:
        initial_paths = self._generate_paths(0, len(self._edges_by_target))
        shortest_path = next(initial_paths, None)
        while path := shortest_path:
            test = GeneratedTest([], [])
            while path:
                for edge in path:
                    test.inputs.append(self._sample_inputs(edge.guard))
                    test.covers.extend(self.uncovered.intersection(edge.goals))
                    self.uncovered.difference_update(edge.goals)
                if shortest_path and self.uncovered.isdisjoint(shortest_path[-1].goals):
                    shortest_path = next(initial_paths, None)
                state = path[-1].target
                continuations = (
                    self._generate_paths(state, len(shortest_path) + _SUFFIX_LENGTH)
                    if shortest_path and state is not None
                    else iter(())
                )
                path = next(continuations, None)
            test.inputs.extend(self._generate_suffix(state))
            yield test

    def _sample_inputs(self, guard: Bdd) -> dict[Term, Value]:
        graph = self._machine.graph
        preferred_bits = [self._random.random() < 0.5 for _ in graph.manager.variables]
        return graph.encoding.decode_values(pick_solution_near(guard, preferred_bits), graph.inputs)

    def _generate_suffix(self, state: int | None) -> Iterator[dict[Term, Value]]:
        visited = {state}
        while state is not None and len(visited) <= _SUFFIX_LENGTH:
            edges = self._edges_by_target[state]
            if (state := next((target for target in edges if target not in visited), None)) is not None:
                visited.add(state)
                yield self._sample_inputs(edges[state].guard)

    def _generate_edges(self, state: int) -> Iterator[_TourEdge]:
        machine = self._machine
        for guard, target in machine.edges[state]:
            terminates = not machine.edges[target] or (guard & machine.termination_guards[state]).satisfiable()
            classes, successor = (machine.classes[state], machine.classes[target]), None if terminates else target
            if self._covers_states:
                yield _TourEdge(guard, classes if terminates else classes[:1], successor)
            for index, transition_guard in self._transitions_by_endpoints.get(classes, ()):
                if (intersection := guard & transition_guard).satisfiable():
                    yield _TourEdge(intersection, (index,), successor)

    def _generate_paths(self, start: int, max_length: int) -> Iterator[list[_TourEdge]]:
        """Lazily yield paths whose last edge covers a goal that is still uncovered, shortest first."""
        parents: dict[int, int] = {start: start}
        frontier = [start]
        for _ in range(max_length):
            self._budget.charge_work(len(frontier))
            for state in frontier:
                untried = self._untried_edges[state]
                while untried:
                    if self.uncovered.isdisjoint(untried[-1].goals):
                        untried.pop()
                    else:
                        yield self._reconstruct_path(state, self._select_edge(untried), parents)
            discovered = {
                target: state for state in frontier for target in self._edges_by_target[state] if target not in parents
            }
            if not discovered:
                return
            parents.update(discovered)
            frontier = list(discovered)

    def _select_edge(self, untried: list[_TourEdge]) -> _TourEdge:
        """For state coverage, prefer an edge that leads to another uncovered state."""
        for edge in reversed(untried) if self._covers_states else ():
            target_class = None if edge.target is None else self._machine.classes[edge.target]
            if target_class in self.uncovered and target_class not in edge.goals and edge.goals[0] in self.uncovered:
                return edge
        return untried[-1]

    def _reconstruct_path(self, state: int, last_edge: _TourEdge, parents: dict[int, int]) -> list[_TourEdge]:
        edges = [last_edge]
        while (parent := parents[state]) != state:
            edges.append(self._edges_by_target[parent][state])
            state = parent
        return edges[::-1]
