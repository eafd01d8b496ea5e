"""An explicit state space, in which states get ids in order of discovery and successors are computed lazily."""

from collections.abc import Collection, Sequence
from typing import Any

from cpsverify.engines.finite.explicit.all_sat import ModelEnumerator
from cpsverify.engines.finite.explicit.certification import StateField, build_state_formula
from cpsverify.engines.finite.state_space import PartialRelation, build_transition_conjuncts, move_inputs_to_state
from cpsverify.model.system import TransitionSystem
from cpsverify.model.terms import (
    TRUE,
    Term,
    Value,
    and_,
    eq,
    get_conjuncts,
    get_variables,
    make_next,
    substitute_terms,
    var,
)
from cpsverify.util.budget import Budget

StateIds = set[int]


def get_state_constraints(system: TransitionSystem) -> list[Term]:
    """Return the system's constraints that read no input."""
    inputs = set(system.inputs)
    return [
        constraint
        for constraint in get_conjuncts(and_(*system.constraints))
        if inputs.isdisjoint(get_variables([constraint]))
    ]


def build_step_constraints(system: TransitionSystem) -> list[Term]:
    """Return the constraints that relate a state and its inputs to the next state."""
    next_state_constraints = substitute_terms(
        get_state_constraints(system), {variable: make_next(variable) for variable in system.state}
    )
    return [*system.constraints, *build_transition_conjuncts(system), *next_state_constraints]


class ExplicitStateSpace:
    """A `StateSpace` of sets of ids. A step's `condition` is TRUE or one of the system's fairness terms."""

    def __init__(self, system: TransitionSystem, budget: Budget) -> None:
        self.system = system = move_inputs_to_state(system)
        self._budget = budget
        self.effort = 0.0
        self._states: list[tuple[Value, ...]] = []
        self._state_ids: dict[tuple[Value, ...], int | None] = {}
        self._edges: dict[int, dict[int, int]] = {}
        self._predecessors: list[list[int]] = []
        self._input_enumerators: dict[Term, ModelEnumerator] = {}
        self._fairness_masks = {TRUE: 0} | {condition: 1 << index for index, condition in enumerate(system.fairness)}
        fairness_flags = [var(f"fair {index}") for index in range(len(system.fairness))]
        free = [*system.inputs, *fairness_flags, *map(make_next, system.state)]
        constraints = [*build_step_constraints(system), *map(eq, fairness_flags, system.fairness, strict=True)]
        self._step_enumerator = ModelEnumerator(system.state, free, constraints, system.domains, budget)
        self._fairness_slice = slice(len(system.variables), len(system.variables) + len(fairness_flags))
        input_free_constraints = get_state_constraints(system)
        self._needs_inputs = len(input_free_constraints) < len(get_conjuncts(and_(*system.constraints)))
        initial_enumerator = ModelEnumerator(
            (), system.state, [system.init, *input_free_constraints], system.domains, budget
        )
        self.empty: StateIds = set()
        self.initial = {
            state_id for values in initial_enumerator(()) if (state_id := self._intern_state(tuple(values))) is not None
        }

    def _intern_state(self, values: tuple[Value, ...]) -> int | None:
        """Return the id of the state `values`, or None if no input satisfies the constraints there."""
        if values not in self._state_ids:
            if self._needs_inputs and next(self._get_input_enumerator(TRUE)(values), None) is None:
                self._state_ids[values] = None
            else:
                self._state_ids[values] = len(self._states)
                self._states.append(values)
                self._predecessors.append([])
        return self._state_ids[values]

    def _get_input_enumerator(self, condition: Term) -> ModelEnumerator:
        """Return an enumerator of the inputs that satisfy `condition`, ordered as by `_get_relevant_inputs`."""
        if condition not in self._input_enumerators:
            constraints = [condition, *self.system.constraints]
            free = self._get_relevant_inputs(condition)
            self._input_enumerators[condition] = ModelEnumerator(
                self.system.state, free, constraints, self.system.domains, self._budget
            )
        return self._input_enumerators[condition]

    def _get_relevant_inputs(self, condition: Term) -> list[Term]:
        support = set(get_variables([condition, *self.system.constraints]))
        return [variable for variable in self.system.inputs if variable in support]

    def _compute_fairness_mask(self, assignment: Sequence[Any]) -> int:
        return sum(is_satisfied << index for index, is_satisfied in enumerate(assignment[self._fairness_slice]))

    def get_edges(self, state: int) -> dict[int, int]:
        """Map each successor of `state` to a bitmask of the fairness terms that some step to it satisfies."""
        if (edges := self._edges.get(state)) is None:
            edges, state_ids, successor_offset = {}, self._state_ids, self._fairness_slice.stop
            for assignment in self._step_enumerator(self._states[state]):
                values = tuple(assignment[successor_offset:])
                if (target := state_ids.get(values) or self._intern_state(values)) is not None:
                    edges[target] = (
                        edges.get(target, 0) | self._compute_fairness_mask(assignment) if self.system.fairness else 0
                    )
            for target in edges:
                self._predecessors[target].append(state)
            self._edges[state] = edges
            self._spend_work(5 + len(edges) * (2 + len(self.system.state) / 4))
        return edges

    def _spend_work(self, work: float) -> None:
        self.effort += work
        self._budget.charge_work(work)

    def get_expanded_states(self) -> StateIds:
        return set(self._edges)

    def subtract_states(self, states: StateIds, others: StateIds) -> StateIds:
        return states - others

    def compute_successors(self, states: StateIds, condition: Term = TRUE) -> StateIds:
        mask = self._fairness_masks[condition]
        return {
            target
            for state in sorted(states)
            for target, edge_mask in self.get_edges(state).items()
            if edge_mask & mask == mask
        }

    def compute_predecessors(self, states: StateIds, within: StateIds, condition: Term = TRUE) -> StateIds:
        """Return only predecessors that have already been expanded."""
        mask, edges = self._fairness_masks[condition], self._edges
        self._spend_work(1 + len(states))
        return {
            source
            for target in states
            for source in self._predecessors[target]
            if source in within and edges[source][target] & mask == mask
        }

    def get_partial_relations(self, sample: StateIds) -> Sequence[PartialRelation[StateIds]]:
        return ()

    def find_deadlocks(self, reached: StateIds) -> StateIds:
        return {state for state in reached if not self.get_edges(state)}

    def prune_finite_paths(self, states: StateIds) -> StateIds:
        self._spend_work(1 + len(states))
        out_degrees = {state: len(self.get_edges(state).keys() & states) for state in states}
        pruned = [state for state, degree in out_degrees.items() if not degree]
        for state in pruned:
            for source in self._predecessors[state]:
                if source in out_degrees:
                    out_degrees[source] -= 1
                    if not out_degrees[source]:
                        pruned.append(source)
        return states.difference(pruned)

    def filter_states(self, states: StateIds, condition: Term) -> StateIds:
        enumerator = self._get_input_enumerator(condition)
        self._spend_work(5 * len(states))
        return {state for state in states if next(enumerator(self._states[state]), None) is not None}

    def build_state_formula(self, states: StateIds) -> Term:
        fields: list[StateField] = []
        valuations = [self._states[state] for state in states]
        packed_states, offset = [0] * len(valuations), 0
        for variable, column in zip(self.system.state, zip(*valuations, strict=True), strict=True):
            codes = {value: code for code, value in enumerate(dict.fromkeys(column))}
            packed_states = [state | codes[value] << offset for state, value in zip(packed_states, column, strict=True)]
            fields.append((variable, len(codes).bit_length(), list(codes)))
            offset += len(codes).bit_length()
        return build_state_formula(fields, packed_states)

    def pick_state(self, states: StateIds) -> StateIds:
        return {min(states)}

    def count_states(self, states: StateIds, ignored_variables: Collection[Term] = ()) -> int:
        indices = [index for index, variable in enumerate(self.system.state) if variable not in ignored_variables]
        return len({tuple(self._states[state][index] for index in indices) for state in states})

    def decode_instant(self, state: StateIds, condition: Term, successor: StateIds | None) -> dict[Term, Value]:
        values = self._states[min(state)]
        if successor is None:
            assignment = next(self._get_input_enumerator(condition)(values))
            return dict(zip([*self.system.state, *self._get_relevant_inputs(condition)], assignment, strict=True))
        target, mask = list(self._states[min(successor)]), self._fairness_masks[condition]
        steps = (
            step
            for step in self._step_enumerator(values)
            if step[self._fairness_slice.stop :] == target and self._compute_fairness_mask(step) & mask == mask
        )
        return dict(zip(self.system.variables, next(steps), strict=False))
