"""Builds the graph of a subnetwork and its bad states.

A path takes the steps of each independent component in turn. Its bad edge requires that the components' times are
equal, and that the state is bad. For time progress, one component goes on from there toward the horizon.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from cpsverify.arithmetic.polynomial import Coefficient, make_parametric_constraint
from cpsverify.kernel.parametric.reachability import BadStates, merge_locations
from cpsverify.kernel.parametric.subnetwork import Disjunct, IndependentComponent, ModeMap, SymbolicStep
from cpsverify.kernel.paths.graphs import MAX_ROWS, MAX_SLOTS, Edge, EdgeKind, Graph, Row, Step, Term, Update
from cpsverify.model.linear import LE, LT, LinearConstraint
from cpsverify.model.network import TIME, Location
from cpsverify.semantics.delays import DURATION
from cpsverify.util.budget import Budget, BudgetExceededError


class Continuation(NamedTuple):
    """After a bad state, the component with the automaton `automaton` runs on, at most until `horizon`."""

    automaton: int
    horizon: Coefficient


class _Node(NamedTuple):
    """Before a bad edge, `locations` has one for each component that has started, and only the last one takes steps.

    After it, they have that of the continuing component, if there is one. That first lets time pass.
    """

    locations: tuple[Location, ...] = ()
    is_continued: bool = False
    has_delayed: bool = True


_END = _Node((), True)

type _Form = tuple[dict[str, Any], Coefficient]
"""The weight of each variable, and a constant."""


class GraphBuilder:
    """`get_start_constraints` has conditions on the parameters under which a component starts in the given modes.

    An equation is substituted only if its bound `is_rational`. Each node and step costs one unit of `budget`.
    """

    def __init__(
        self,
        components: Sequence[IndependentComponent],
        get_bad_states: BadStates,
        get_start_constraints: Callable[[ModeMap], Iterable[LinearConstraint]],
        is_rational: Callable[[Coefficient], bool],
        continuation: Continuation | None,
        budget: Budget,
    ) -> None:
        self._continuation = continuation
        self._components, self._budget, self._is_rational = components, budget, is_rational
        self._get_bad_states, self._get_start_constraints = get_bad_states, get_start_constraints
        self._state_slots: list[dict[str, int]] = []
        self._state_count = 0
        for component in components:
            self._state_slots.append({name: slot for slot, name in enumerate(component.variables, self._state_count)})
            self._state_count += len(component.variables)
        self.coefficients: dict[Coefficient, int] = {}
        self._slot_count = self._state_count
        self._rows: dict[tuple[object, ...], Row] = {}
        self._successors: dict[tuple[int, Location | None], list[tuple[Step, Location]]] = {}
        self._steps: dict[tuple[object, ...], Step] = {}

    def build_graph(self) -> Graph:
        """Each edge of the graph is BAD or HORIZON, or leads to a node from which such an edge is reachable."""
        successors: dict[_Node, list[tuple[Step, _Node, EdgeKind]]] = {}
        predecessors: dict[_Node, list[_Node]] = {_Node(): []}
        pending = [_Node()]
        while pending:
            self._budget.charge_work()
            node = pending.pop()
            successors[node] = list(self._iter_continued_edges(node) if node.is_continued else self._iter_edges(node))
            for _, target, _ in successors[node]:
                if target not in predecessors:
                    pending.append(target)
                predecessors.setdefault(target, []).append(node)
        indices = {_Node(): 0, _END: 1}
        pending = [node for node, edges in successors.items() if any(kind for _, _, kind in edges)]
        while pending:
            if (node := pending.pop()) not in indices:
                indices[node] = len(indices)
                pending += predecessors[node]
        edges = [
            [
                Edge(step, indices.get(target, indices[_END]), kind)
                for step, target, kind in successors.get(source, ())
                if kind or target in indices
            ]
            for source in indices
        ]
        return Graph(edges, self._state_count, self._slot_count)

    def _iter_edges(self, node: _Node) -> Iterator[tuple[Step, _Node, EdgeKind]]:
        locations = node.locations
        if len(locations) < len(self._components):
            for step, target in self._get_successors(len(locations), None):
                yield step, _Node((*locations, target)), EdgeKind.RUN
        else:
            continued = _Node((locations[self._get_continued_index()],), True, False) if self._continuation else _END
            for disjunct in self._get_bad_states(merge_locations(self._components, locations)):
                yield self._get_final_step(disjunct), continued, EdgeKind.BAD
        for step, target in self._get_successors(len(locations) - 1, locations[-1]) if locations else ():
            yield step, _Node((*locations[:-1], target)), EdgeKind.RUN

    def _iter_continued_edges(self, node: _Node) -> Iterator[tuple[Step, _Node, EdgeKind]]:
        if not self._continuation or node == _END:
            return
        index, (location,) = self._get_continued_index(), node.locations
        if node.has_delayed:
            at_horizon = make_parametric_constraint({TIME: -1}, LE, -self._continuation.horizon)
            yield self._get_step(index, SymbolicStep(location, ((None, at_horizon),), {})), _END, EdgeKind.HORIZON
            successors = self._get_successors(index, location)
        else:
            delays = self._components[index].append_delay(location, (), frozenset())
            successors = [(self._get_step(index, delay), location) for delay in delays]
        yield from ((step, _Node((target,), True), EdgeKind.RUN) for step, target in successors)

    def _get_continued_index(self) -> int:
        assert self._continuation
        return [self._continuation.automaton in component.automata for component in self._components].index(True)

    def _get_successors(self, index: int, location: Location | None) -> list[tuple[Step, Location]]:
        if (index, location) not in self._successors:
            steps = self._components[index].get_steps(location)
            self._successors[index, location] = [
                (self._get_step(index, step, location is None), step.target) for step in steps
            ]
        return self._successors[index, location]

    def _get_step(self, index: int, step: SymbolicStep, is_initial: bool = False) -> Step:
        slots, constraints = self._state_slots[index], [constraint for _, constraint in step.premises]
        if is_initial:
            constraints[:0] = self._get_start_constraints(self._components[index].to_mode_map(step.target))
        finals = {slots[name]: final_name for name, final_name in step.final_names.items()}
        if (key := (index, is_initial, *constraints, *finals.items())) not in self._steps:
            self._steps[key] = self.build_step(constraints, {} if is_initial else slots, finals)
        return self._steps[key]

    def _get_final_step(self, disjunct: Disjunct) -> Step:
        if (None, disjunct) not in self._steps:
            slots = {name: slot for state_slots in self._state_slots for name, slot in state_slots.items()}
            constraints = list(disjunct)
            for index, state_slots in enumerate(self._state_slots[:-1]):
                slots[name := f"{TIME}#{index}"] = state_slots[TIME]
                constraints += [LinearConstraint(((name, sign), (TIME, -sign)), LE, 0) for sign in (1, -1)]
            self._steps[None, disjunct] = self.build_step(constraints, slots, {})
        return self._steps[None, disjunct]

    def build_step(
        self, constraints: Sequence[LinearConstraint], state_slots: Mapping[str, int], finals: Mapping[int, str]
    ) -> Step:
        """`finals` has the name of each state slot's value after the step. Names outside `state_slots` are its own."""
        self._budget.charge_work()
        definitions, inequalities = self._solve_equations(constraints, state_slots)
        slots, own_slots = dict(state_slots), list[int]()

        def to_terms(weights: Mapping[str, Coefficient]) -> list[Term]:
            for name in weights:
                if name not in slots:
                    slots[name] = self._state_count + len(own_slots)
                    own_slots.append(slots[name])
            return [Term(slots[name], self._add_coefficient(weight)) for name, weight in weights.items()]

        rows: dict[Row, None] = {}
        for terms, relation, bound in inequalities:
            weights, constant = _substitute_definitions(terms, definitions)
            row = Row(to_terms(weights), self._add_coefficient(bound - constant if constant else bound), relation is LT)
            rows[self._rows.setdefault((*row.terms, row.bound, row.is_strict), row)] = None
        updates = []
        for slot, name in finals.items():
            weights, constant = definitions.get(name, ({name: 1}, 0))
            if (
                constant
                or len(weights) != 1
                or [(state_slots.get(key), weights[key]) for key in weights] != [(slot, 1)]
            ):
                updates.append(Update(slot, to_terms(weights), self._add_coefficient(constant)))
        self._slot_count = max(self._slot_count, self._state_count + len(own_slots))
        if len(rows) > MAX_ROWS or self._slot_count > MAX_SLOTS:
            raise BudgetExceededError(f"a step has over {MAX_ROWS} constraints or {MAX_SLOTS} variables")
        return Step(len(own_slots), slots.get(DURATION, -1), list(rows), updates)

    def _solve_equations(
        self, constraints: Sequence[LinearConstraint], state_slots: Mapping[str, int]
    ) -> tuple[dict[str, _Form], list[LinearConstraint]]:
        """Return definitions with integer weights, and the constraints that they do not replace.

        An equation is two consecutive constraints. No definition reads a defined name.
        """
        definitions: dict[str, _Form] = {}
        remaining: list[LinearConstraint] = []
        for constraint in constraints:
            if remaining and self._is_integer_equation(remaining[-1], constraint):
                weights, constant = _substitute_definitions(constraint.terms, definitions)
                choices = [name for name in weights if name not in state_slots and name != DURATION]
                if name := max((name for name in choices if abs(weights[name]) == 1), default=None):
                    sign = weights.pop(name)
                    solution = {key: -sign * weight for key, weight in weights.items()}
                    added = {name: (solution, sign * (constraint.bound - constant))}
                    for other, (other_weights, other_constant) in definitions.items():
                        if name in other_weights:
                            new_weights, offset = _substitute_definitions(other_weights.items(), added)
                            definitions[other] = new_weights, other_constant + offset
                    definitions |= added
                    remaining.pop()
                    continue
            remaining.append(constraint)
        return definitions, remaining

    def _is_integer_equation(self, first: LinearConstraint, second: LinearConstraint) -> bool:
        return (
            first.relation is second.relation is LE
            and all(type(weight) is int for _, weight in first.terms)
            and tuple([(name, -weight) for name, weight in first.terms]) == second.terms
            and first.bound == -second.bound
            and self._is_rational(first.bound)
        )

    def _add_coefficient(self, value: Coefficient) -> int:
        return self.coefficients.setdefault(value, len(self.coefficients))


def _substitute_definitions(terms: Iterable[tuple[str, Coefficient]], definitions: Mapping[str, _Form]) -> _Form:
    total: dict[str, Coefficient] = {}
    offset: Coefficient = 0
    for name, factor in terms:
        if name not in definitions:
            total[name] = total[name] + factor if name in total else factor
            continue
        weights, constant = definitions[name]
        offset += factor * constant
        for key, weight in weights.items():
            total[key] = total.get(key, 0) + factor * weight
    return {name: weight for name, weight in total.items() if weight}, offset
