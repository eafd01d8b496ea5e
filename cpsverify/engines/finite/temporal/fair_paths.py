"""Fair paths: infinite paths that satisfy each fairness condition infinitely often.

The states that start one are a greatest fixpoint: each can reach, within the set, a step that satisfies
each condition and stays in the set (Emerson and Lei, LICS 1986). Lasso construction visits the conditions
in order and tries to close the cycle; on failure it restarts from a later state (Clarke, Grumberg,
McMillan and Zhao, DAC 1995).
"""

from itertools import count

from cpsverify.engines.finite.state_space import (
    StatePath,
    StateSet,
    StateSpace,
    compute_reachable_states,
    search_breadth_first,
    trace_back_path,
)
from cpsverify.model.terms import TRUE, Term, get_variables


def compute_eu[S: StateSet](space: StateSpace[S], goal: S, within: S) -> S:
    """Return E[within U goal]: `goal` and the states that reach it through `within`."""
    return compute_reachable_states(space, goal, within, backwards=True)


def compute_fair_eg[S: StateSet](space: StateSpace[S], states: S) -> S:
    """Return the states that start a fair path which never leaves `states`."""
    conditions = list(space.system.fairness)
    states = space.prune_finite_paths(states)
    stable_conditions: set[Term] = set()
    while states != space.empty and not stable_conditions.issuperset(conditions):
        for condition in conditions:
            if condition not in stable_conditions and states != space.empty:
                remaining = compute_eu(space, space.compute_predecessors(states, states, condition), states)
                stable_conditions.add(condition)
                if remaining != states:
                    states, stable_conditions = space.prune_finite_paths(remaining), set()
        # Removals propagate along a chain of components in either direction, so alternate the order.
        conditions.reverse()
    return states


def find_fair_lasso[S: StateSet](space: StateSpace[S], start: S, region: S) -> StatePath[S]:
    """A fair lasso from one of the `start` states, in a region where each state starts a fair path."""
    conditions = space.system.fairness or (TRUE,)
    sources_by_condition = {
        condition: space.compute_predecessors(region, region, condition) for condition in conditions
    }
    head = space.pick_state(search_breadth_first(space, start, sources_by_condition[conditions[0]], region)[1])
    for attempt in count():
        steps, last_successors = _visit_fairness_conditions(space, head, sources_by_condition, region)
        frontiers, closing = search_breadth_first(space, last_successors, head, region)
        if closing != space.empty:
            break
        head = space.pick_state(frontiers[min(2**attempt, len(frontiers)) - 1])
    steps += [(state, TRUE) for state in trace_back_path(space, frontiers, head)]
    loop_states = space.empty | space.empty
    for state, _ in steps:
        loop_states |= state
    frontiers, entry_states = search_breadth_first(space, start, loop_states, region)
    entry = [state for state, _ in steps].index(space.pick_state(entry_states))
    loop = StatePath(steps[entry:] + steps[:entry], 0)
    return loop.prepend_states(trace_back_path(space, frontiers, loop.first_state))


def _visit_fairness_conditions[S: StateSet](
    space: StateSpace[S], head: S, sources_by_condition: dict[Term, S], region: S
) -> tuple[list[tuple[S, Term]], S]:
    """Return steps from `head` that satisfy every fairness condition, and the last step's successors."""
    steps: list[tuple[S, Term]] = []
    last_successors, inputs = head, set(space.system.inputs)
    for condition, sources in sources_by_condition.items():
        is_state_condition = inputs.isdisjoint(get_variables([condition]))
        if is_state_condition and any(state & sources != space.empty for state, _ in steps):
            continue
        frontiers, goal_states = search_breadth_first(space, last_successors, sources, region)
        last = space.pick_state(goal_states)
        steps += [*((state, TRUE) for state in trace_back_path(space, frontiers, last)), (last, condition)]
        last_successors = space.compute_successors(last, condition) & region
    return steps, last_successors
