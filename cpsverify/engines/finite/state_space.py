"""The state space interface, for BDDs and explicit sets alike, and the searches built on it.

A state assigns each state variable. An instant is a state with inputs that satisfy the constraints; the
space contains only states that have an instant. Steps are labelled by inputs.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol, Self

from cpsverify.model.system import TransitionSystem
from cpsverify.model.terms import TRUE, Term, Value, and_, eq, get_conjuncts, get_variables, make_next


class StateSet(Protocol):
    def __and__(self, other: Self, /) -> Self: ...
    def __or__(self, other: Self, /) -> Self: ...
    def __xor__(self, other: Self, /) -> Self: ...


_MAX_SATURATION_STEPS = 16
_CHAINING_EFFORT_SHARE = 0.8
Run = list[dict[Term, Value]]


class PartialRelation[S: StateSet](Protocol):
    """A subset of a state space's transition relation."""

    def compute_image(self, states: S, /) -> S: ...
    def compute_preimage(self, states: S, /) -> S: ...


class StateSpace[S: StateSet](Protocol):
    """A `condition` is a term that the instant must satisfy. `effort` is the work done so far."""

    system: TransitionSystem
    empty: S
    initial: S

    @property
    def effort(self) -> float: ...

    def subtract_states(self, states: S, others: S) -> S: ...

    def compute_successors(self, states: S, condition: Term = TRUE) -> S: ...

    def compute_predecessors(self, states: S, within: S, condition: Term = TRUE) -> S:
        """The states of `within` that have a step into `states`."""

    def get_partial_relations(self, sample: S) -> Sequence[PartialRelation[S]]:
        """Return cheap partial relations for chaining, if any. `sample` is a set of the system's states."""

    def find_deadlocks(self, reached: S) -> S:
        """Return the states of `reached`, the set of all reachable states, that have no successor."""

    def prune_finite_paths(self, states: S) -> S:
        """The states that start an infinite path within the set."""

    def filter_states(self, states: S, condition: Term) -> S: ...

    def pick_state(self, states: S) -> S:
        """Return a singleton subset of `states`, deterministically."""

    def count_states(self, states: S, ignored_variables: Collection[Term] = ()) -> int:
        """States that differ only in `ignored_variables` count as one."""

    def decode_instant(self, state: S, condition: Term, successor: S | None) -> dict[Term, Value]:
        """Return the values of all variables in an instant of `state` that steps to `successor`."""


@dataclass(frozen=True, slots=True)
class StatePath[S: StateSet]:
    """Single states, each with the condition that its instant meets. The last leads to the one at `loop`."""

    steps: Sequence[tuple[S, Term]]
    loop: int | None = None

    @property
    def first_state(self) -> S:
        return self.steps[0][0]

    def prepend_states(self, states: Sequence[S]) -> StatePath[S]:
        steps = [*((state, TRUE) for state in states), *self.steps]
        return StatePath(steps, None if self.loop is None else self.loop + len(states))

    def to_run(self, space: StateSpace[S]) -> Run:
        successors = [state for state, _ in self.steps[1:]]
        loop_state = None if self.loop is None else self.steps[self.loop][0]
        return [
            space.decode_instant(state, condition, successor)
            for (state, condition), successor in zip(self.steps, [*successors, loop_state], strict=True)
        ]


def build_transition_conjuncts(system: TransitionSystem) -> list[Term]:
    """Return the conjuncts of the transition relation."""
    updates = [eq(make_next(variable), term) for variable, term in system.updates.items()]
    return get_conjuncts(and_(*updates, *system.transitions))


def move_inputs_to_state(system: TransitionSystem, inputs: Collection[Term] = ()) -> TransitionSystem:
    """The same runs, with these inputs and those that `init` reads turned into free state variables."""
    moved = {*inputs, *get_variables([system.init])}.intersection(system.inputs)
    if not moved:
        return system
    return replace(
        system,
        state=system.state + tuple(variable for variable in system.inputs if variable in moved),
        inputs=tuple(variable for variable in system.inputs if variable not in moved),
    )


def generate_frontiers[S: StateSet](space: StateSpace[S], start: S, within: S | None = None) -> Iterator[tuple[S, S]]:
    """Breadth-first search: yield (frontier, reached states) for each distance from `start`.

    The second set may be mutated as the search continues.
    """
    frontier, reached = start, start | space.empty
    while frontier != space.empty:
        yield frontier, reached
        frontier = space.subtract_states(space.compute_successors(frontier), reached)
        if within is not None:
            frontier &= within
        reached |= frontier


def generate_reached_sets[S: StateSet](
    space: StateSpace[S], start: S, within: S | None = None, backwards: bool = False
) -> Iterator[S]:
    """Yield increasing sets, each at least one step further, up to the states reachable from `start` in `within`.

    It tracks no distances, so it can use chaining. A yielded set may be mutated later.
    """
    frontier, reached, is_reversed = start, start | space.empty, True
    while frontier != space.empty:
        yield reached
        if relations := space.get_partial_relations(reached if within is None else within):
            previous, is_reversed = reached | space.empty, not is_reversed
            for relation in reversed(relations) if is_reversed else relations:
                reached = _saturate_states(
                    relation.compute_preimage if backwards else relation.compute_image, reached, within
                )
            if reached != previous:
                frontier = reached
                continue
        if within is None:
            frontier = space.compute_successors(frontier)
        else:
            frontier = (
                space.compute_predecessors(frontier, within)
                if backwards
                else within & space.compute_successors(frontier)
            )
        frontier = space.subtract_states(frontier, reached)
        reached |= frontier


def _saturate_states[S: StateSet](compute_image: Callable[[S], S], states: S, within: S | None) -> S:
    for _ in range(_MAX_SATURATION_STEPS):
        extended = states | (compute_image(states) if within is None else compute_image(states) & within)
        if extended == states:
            break
        states = extended
    return states


def compute_reachable_states[S: StateSet](
    space: StateSpace[S], start: S, within: S | None = None, backwards: bool = False
) -> S:
    reached = start
    for iterate in generate_reached_sets(space, start, within, backwards):
        reached = iterate
    return reached


class LazyReachability[S: StateSet]:
    """An on-demand search from the initial states.

    `frontiers` grows breadth first as requested. With chaining, `reached` can be ahead of it. `is_complete`
    is True once `reached` has every reachable state.
    """

    def __init__(self, space: StateSpace[S]) -> None:
        self._space = space
        self._frontier_iterator = generate_frontiers(space, space.initial)
        self._chaining_iterator: Iterator[S] | None = None
        self._chaining_effort = 0.0
        self.frontiers: list[S] = []
        self.reached = self._breadth_first_reached = space.initial
        self.iteration_count = 0
        self.is_complete = False

    def has_frontier(self, depth: int) -> bool:
        """Whether some state has distance `depth` from the initial states."""
        while len(self.frontiers) <= depth:
            if (layer := next(self._frontier_iterator, None)) is None:
                if not self.is_complete:
                    self.reached, self.is_complete = self._breadth_first_reached, True
                return False
            self.frontiers.append(layer[0])
            self._breadth_first_reached = layer[1]
            if self._chaining_iterator is None:
                self.reached = layer[1]
        return True

    def advance_search(self) -> bool:
        """Extend `reached`. Return False if the search is complete."""
        self.iteration_count += 1
        if self.is_complete:
            return False
        if self._chaining_iterator is None and self._space.get_partial_relations(self.reached):
            self._chaining_iterator = generate_reached_sets(self._space, self.reached)
        if self._chaining_iterator is None:
            return self.has_frontier(len(self.frontiers))
        initial_effort = self._space.effort
        if (reached := next(self._chaining_iterator, None)) is None:
            self.is_complete = True
        else:
            self.reached = reached
        self._chaining_effort += self._space.effort - initial_effort
        return not self.is_complete

    def run_chaining(self) -> None:
        """Advance until chaining, if available, has had its share of the effort."""
        space = self._space
        while (
            not self.is_complete
            and space.get_partial_relations(self.reached)
            and self._chaining_effort < _CHAINING_EFFORT_SHARE * space.effort
        ):
            self.advance_search()

    def complete_search(self, max_iterations: int | None = None) -> bool:
        """Search for up to `max_iterations`, each at least one step, and return `is_complete`."""
        while not self.is_complete and (max_iterations is None or self.iteration_count <= max_iterations):
            self.advance_search()
        return self.is_complete


def trace_back_path[S: StateSet](space: StateSpace[S], frontiers: Sequence[S], goal: S) -> list[S]:
    """A single state from each frontier, each leading to the next and the last to the single state `goal`."""
    path = [goal]
    for frontier in reversed(frontiers):
        path.append(space.pick_state(space.compute_predecessors(path[-1], frontier)))
    return path[:0:-1]


def search_breadth_first[S: StateSet](
    space: StateSpace[S], start: S, goal: S, within: S | None = None
) -> tuple[list[S], S]:
    """Return the frontiers before the first that intersects `goal`, and that intersection (empty if none)."""
    frontiers: list[S] = []
    for frontier, _ in generate_frontiers(space, start, within):
        if (goal_states := frontier & goal) != space.empty:
            return frontiers, goal_states
        frontiers.append(frontier)
    return frontiers, space.empty


def build_run_to(space: StateSpace[Any], frontiers: Sequence[Any], goal: Any, condition: Term = TRUE) -> Run:
    """A run through the frontiers and on to a `goal` state, whose instant meets the condition."""
    last = space.pick_state(goal)
    return StatePath([(last, condition)]).prepend_states(trace_back_path(space, frontiers, last)).to_run(space)
