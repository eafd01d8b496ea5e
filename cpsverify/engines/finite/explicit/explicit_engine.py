"""The explicit engine: on-the-fly search that stops at the first violation.

Fair cycles are found by depth-first search. A stack holds the roots of the open strongly connected
components, each with the fairness conditions satisfied inside it; a back edge merges them (Couvreur,
"On-the-fly verification of linear temporal logic", FM 1999). Iterative deepening keeps one long path
from hiding a cycle near the initial states.
"""

from collections.abc import Iterable, Iterator, Sequence

from cpsverify.engines.finite.explicit.certification import certify_states
from cpsverify.engines.finite.explicit.explicit_space import ExplicitStateSpace, StateIds
from cpsverify.engines.finite.model_checker import ModelChecker
from cpsverify.engines.finite.state_space import StateSpace
from cpsverify.engines.finite.temporal.fair_paths import compute_eu
from cpsverify.model.results import PropertyResult
from cpsverify.model.system import TransitionSystem
from cpsverify.model.terms import Term
from cpsverify.util.budget import Budget

_INITIAL_DEPTH, _DEPTH_GROWTH_FACTOR = 64, 8


def find_fair_component(space: ExplicitStateSpace, start: StateIds) -> StateIds:
    """Strongly connected states, reachable from `start`, whose edges meet all fairness terms; or none."""
    depth = _INITIAL_DEPTH
    while (component := _search_fair_component(space, start, depth)) is None:
        depth *= _DEPTH_GROWTH_FACTOR
    return component


def _search_fair_component(space: ExplicitStateSpace, start: StateIds, max_depth: int) -> StateIds | None:
    """Return a fair component or the empty set; None if none was found but `max_depth` cut off an edge."""
    is_complete = True
    full_mask = (1 << len(space.system.fairness)) - 1
    finished: StateIds = set()
    stack_index: dict[int, int] = {}
    open_states: list[int] = []
    roots: list[tuple[int, int, int]] = []  # (stack index, entry edge's mask, internal mask)
    path = [(-1, iter(dict.fromkeys(sorted(start), 0).items()))]
    while path:
        for target, fairness_mask in path[-1][1]:
            if target in finished:
                continue
            if target not in stack_index:
                if len(path) > max_depth:
                    is_complete = False
                    continue
                stack_index[target] = len(open_states)
                open_states.append(target)
                roots.append((stack_index[target], fairness_mask, 0))
                # Newest states first: in a product, those in which the automaton has advanced.
                path.append((target, iter(reversed(space.get_edges(target).items()))))
                break
            while roots[-1][0] > stack_index[target]:
                _, entry_mask, internal_mask = roots.pop()
                fairness_mask |= entry_mask | internal_mask
            root, entry_mask, internal_mask = roots[-1]
            roots[-1] = root, entry_mask, internal_mask | fairness_mask
            if internal_mask | fairness_mask == full_mask:
                return set(open_states[root:])
        else:
            state = path.pop()[0]
            if roots and roots[-1][0] == stack_index[state]:
                finished.update(open_states[stack_index[state] :])
                del open_states[roots.pop()[0] :]
    return set() if is_complete else None


class _ExplicitModelChecker(ModelChecker[StateIds]):
    name = "explicit"

    def build_space(self, system: TransitionSystem, tracked_terms: Iterable[Term]) -> StateSpace[StateIds]:
        return ExplicitStateSpace(system, self.budget)

    def certify_fixed_point(self, states: StateIds, invariants: Sequence[Term]) -> None:
        assert isinstance(self.space, ExplicitStateSpace)
        certify_states(self.space.system, self.space.build_state_formula(states), invariants, self.budget)

    def find_fair_region(self, space: StateSpace[StateIds]) -> StateIds:
        return self._find_region_from(space, space.initial)

    def filter_known_fair(self, states: StateIds) -> StateIds:
        return states if self.is_always_fair else states & self._find_region_from(self.space, states)

    def _find_region_from(self, space: StateSpace[StateIds], start: StateIds) -> StateIds:
        assert isinstance(space, ExplicitStateSpace)
        return compute_eu(space, find_fair_component(space, start), space.get_expanded_states())


def check_specifications(
    system: TransitionSystem, budget: Budget, bound: int | None = None
) -> Iterator[PropertyResult]:
    """Yield a result for each of the system's specifications. Raises BudgetExceededError."""
    return _ExplicitModelChecker(system, budget, bound).generate_results()
