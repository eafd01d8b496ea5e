"""The minimal Mealy machine of a deterministic controller.

States are merged by partition refinement. Two stay equivalent while their outputs are the same functions
of the inputs, and the same inputs lead them to each class. When a class splits, its largest block keeps
its id and only the predecessors of the other blocks are re-examined, so a state changes class at most
log n times (Hopcroft, 1971).
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from cpsverify.engines.finite.determinism import get_input_signals, get_output_signals
from cpsverify.engines.finite.explicit.incremental_evaluation import SymbolicValue
from cpsverify.engines.finite.explicit.state_graph import StateGraph
from cpsverify.model.system import TransitionSystem
from cpsverify.model.terms import Sort, Value
from cpsverify.solvers.bdd.manager import Bdd
from cpsverify.util.budget import Budget, BudgetExceededError

MAX_TRANSITIONS = 1_000_000

Edges = list[tuple[Bdd, int]]
Outputs = tuple[Value, ...]


class MealyTransition(NamedTuple):
    """`guard` has all inputs that give `outputs` and `target`. `outputs` is ordered as `MealyMachine.outputs`."""

    source: int
    guard: Bdd
    outputs: Outputs
    target: int


class MealyMachine:
    """`edges` and `termination_guards` describe the unminimized states; `classes` maps them to minimal states.

    Minimal states are numbered breadth first from 0. A terminated Esterel program emits nothing.
    """

    def __init__(self, system: TransitionSystem, budget: Budget) -> None:
        self.system, self._budget = system, budget
        self.outputs = get_output_signals(system)
        self.inputs = get_input_signals(system)
        terminated = system.terminated
        self.graph = graph = StateGraph(
            system, [terminated, *(signal.term for signal in self.outputs.values())], budget
        )
        self.edges: list[Edges] = []
        self.termination_guards: list[Bdd] = []
        self._reaction_ids: list[int] = []
        reaction_ids: dict[Hashable, int] = {}
        self._output_functions: list[tuple[Bdd, list[SymbolicValue]]] = []
        edge_count = 0
        for expansion in graph.generate_expansions():
            termination, *outputs = expansion.tracked_values
            self.termination_guards.append(graph.to_bdd(termination))
            key = expansion.allowed, *[self._canonicalize_output(value, expansion.allowed) for value in outputs]
            self._reaction_ids.append(reaction_ids.setdefault(key, len(reaction_ids)))
            if len(reaction_ids) > len(self._output_functions):
                self._output_functions.append((expansion.allowed, outputs))
            self.edges.append(graph.compute_edges(expansion))
            edge_count = _check_transition_count(edge_count + len(self.edges[-1]))
        self.classes = _refine_partition(self._reaction_ids, self.edges, budget)
        self.state_count = max(self.classes) + 1

    @cached_property
    def transitions(self) -> list[MealyTransition]:
        """In order of their source."""
        transitions: list[MealyTransition] = []
        next_source = 0
        for state, source in enumerate(self.classes):
            if source == next_source:
                next_source += 1
                for target, guard in _group_edges_by_class(self.edges[state], self.classes).items():
                    transitions += [
                        MealyTransition(source, *case, target) for case in self._split_by_outputs(state, guard)
                    ]
                _check_transition_count(len(transitions))
        return transitions

    def find_never_emitted(self) -> list[str]:
        return [
            name
            for index, (name, signal) in enumerate(self.outputs.items())
            if signal.term.sort is Sort.BOOL
            and not any(
                (self.graph.to_bdd(outputs[index]) & allowed).satisfiable()
                for allowed, outputs in self._output_functions
            )
        ]

    def _canonicalize_output(self, value: SymbolicValue, allowed: Bdd) -> Hashable:
        """Return a key that is equal for two values if and only if they agree on the `allowed` inputs."""
        if value is True or value is False:
            return value
        cases = self.graph.get_cases(value).items()
        feasible_cases = {
            case: intersection for case, guard in cases if (intersection := guard & allowed).satisfiable()
        }
        return next(iter(feasible_cases)) if len(feasible_cases) == 1 else frozenset(feasible_cases.items())

    def _split_by_outputs(self, state: int, guard: Bdd) -> Iterator[tuple[Bdd, Outputs]]:
        outputs = self._output_functions[self._reaction_ids[state]][1]
        varying = [index for index, value in enumerate(outputs) if isinstance(value, Bdd | dict)]
        partition: list[tuple[Bdd, Outputs]] = [(guard, ())]
        for index in varying:
            cases = self.graph.get_cases(outputs[index]).items()
            self._budget.charge_work(_check_transition_count(len(partition)) * len(cases))
            partition = [
                (intersection, (*values, case))
                for inputs, values in partition
                for case, case_guard in cases
                if (intersection := inputs & case_guard).satisfiable()
            ]
        for inputs, values in partition:
            reaction: list[Any] = outputs.copy()
            for index, value in zip(varying, values, strict=True):
                reaction[index] = value
            yield inputs, tuple(reaction)


def _check_transition_count(transition_count: int) -> int:
    if transition_count > MAX_TRANSITIONS:
        raise BudgetExceededError(f"the machine has more than the limit of {MAX_TRANSITIONS:,} transitions")
    return transition_count


def _group_edges_by_class(edges: Edges, classes: Sequence[int]) -> dict[int, Bdd]:
    guards: dict[int, Bdd] = {}
    for guard, target in edges:
        target_class = classes[target]
        guards[target_class] = guards[target_class] | guard if target_class in guards else guard
    return guards


def _refine_partition(initial_classes: Sequence[int], edges: Sequence[Edges], budget: Budget) -> list[int]:
    """Return the coarsest stable refinement of `initial_classes`, with ids in order of first appearance."""
    classes = list(initial_classes)
    members: list[set[int]] = [set() for _ in range(max(classes) + 1)]
    predecessors: list[list[int]] = [[] for _ in classes]
    for state, outgoing in enumerate(edges):
        members[classes[state]].add(state)
        for _, target in outgoing:
            predecessors[target].append(state)
    worklist = set(range(len(classes)))
    while worklist:
        splits: dict[int, dict[Hashable, set[int]]] = defaultdict(lambda: defaultdict(set))
        for state in worklist:
            if len(members[classes[state]]) > 1:
                budget.charge_work(len(edges[state]))
                splits[classes[state]][frozenset(_group_edges_by_class(edges[state], classes).items())].add(state)
        worklist = set()
        for class_id, by_signature in splits.items():
            # A worklist state leads to a class created in the last iteration, so it differs from the others.
            members[class_id].difference_update(*by_signature.values())
            *smaller, members[class_id] = sorted([members[class_id], *by_signature.values()], key=len)
            for block in filter(None, smaller):
                for state in block:
                    classes[state] = len(members)
                    worklist.update(predecessors[state])
                members.append(block)
    new_ids: dict[int, int] = {}
    return [new_ids.setdefault(class_id, len(new_ids)) for class_id in classes]
