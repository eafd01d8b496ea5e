"""The bounded search for one set of bad states, which interleaves path search and forward searches.

Forward searches go from coarse to exact: each automaton that the bad states refer to, those together, those
with their neighbours, their components joined only at the final time, and last the components' product. Only
a forward search that reaches a fixpoint gives `safe`, and only a replayed run gives `unsafe`.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from operator import is_

from cpsverify.engines.hybrid.bmc.path_search import PathSearch
from cpsverify.engines.hybrid.decomposition import SharedForwardSearch
from cpsverify.engines.hybrid.forward.reachability import ReachabilityNode, has_bad_state
from cpsverify.engines.hybrid.subgoals import OPEN, Outcome, Subgoals
from cpsverify.engines.hybrid.trace.completion import BlockingComponent, complete_run, merge_paths
from cpsverify.engines.interface import Resumable, retry_until_complete
from cpsverify.engines.scheduler import Coroutine, Failure, Scheduler, Task
from cpsverify.kernel.errors import CertificateError
from cpsverify.kernel.offline.hybrid_trace import Run
from cpsverify.kernel.offline.proof import Proof
from cpsverify.model.linear import FALSE, Formula, get_variables, make_and
from cpsverify.model.network import TIME, Path
from cpsverify.semantics.slicing import Slice
from cpsverify.util.budget import Budget

FORWARD, PATHS = "forward", "paths"

# The work allowed for reaching a fixpoint after the jump bound is covered.
_FIXPOINT_WORK = 8000
_FIRST_WORK = 400
_WORK_DIVISOR = 4
TARGET_WORK = 800

type _Result = Outcome | BlockingComponent


@dataclass(eq=False)
class _Abstraction:
    """Forward searches to intersect at the final time. If `is_exact`, their slices are full components."""

    searches: Sequence[SharedForwardSearch]
    is_exact: bool
    checked_node_count: int = 0

    @property
    def is_finished(self) -> bool:
        """Whether all searches have finished, possibly for another target."""
        return all(search.is_started and search.reachability.is_finished for search in self.searches)


class TargetSearch:
    """The search for the subgoal at `index`, within the decomposition's jump bound. `engine` selects one search."""

    def __init__(self, subgoals: Subgoals, index: int, engine: str | None = None) -> None:
        self._subgoals, self._index, self._decomposition = subgoals, index, subgoals.decomposition
        self._selected_engine = engine
        # For each component that has blocked a run, the proof of its states; None if it stopped at the bound.
        self._lemmas: list[Proof | None] = []
        self._set_target(subgoals.bad[index])

    def _set_target(self, bad: Formula) -> None:
        decomposition = self._decomposition
        self._bad = bad
        self._covering_engine = ""
        self._fixpoint_work: float = _FIXPOINT_WORK
        self._components = decomposition.find_components_of(bad)
        self._core_slice = decomposition.slice_components(self._components)
        self._abstractions = [*self._iter_coarse_abstractions(), self._make_abstraction([self._core_slice], True)]

    def _iter_coarse_abstractions(self) -> Iterator[_Abstraction]:
        decomposition, components = self._decomposition, self._components
        referenced = decomposition.find_referenced_automata(self._bad)
        if len(referenced) > len(components):
            single_slices = [
                decomposition.slice_subset(component, {i})
                for component in components
                for i in component.automata
                if i in referenced
            ]
            yield self._make_abstraction(single_slices, False, is_timed=False)
        component_slices = [decomposition.slice_components([component]) for component in components]
        tried = [component_slices]
        for automata in (referenced, decomposition.add_neighbours(referenced)):
            slices = [decomposition.slice_subset(component, automata) for component in components]
            if not any(all(map(is_, slices, earlier, strict=True)) for earlier in tried):
                tried.append(slices)
                yield self._make_abstraction(slices, False)
        if len(component_slices) > 1:
            yield self._make_abstraction(component_slices, True)

    def _make_abstraction(self, slices: Sequence[Slice], is_exact: bool, is_timed: bool = True) -> _Abstraction:
        get_search = self._decomposition.get_forward_search
        if len(slices) == 1:
            return _Abstraction([get_search(slices[0], [slices[0].weaken_formula(self._bad)])], is_exact)
        exact_variables = get_variables(self._bad).union(*(component.constants for component in self._components))
        has_horizon = self._decomposition.network.horizon is not None
        time_variables = [TIME] if TIME in exact_variables or (is_timed and has_horizon) else []
        return _Abstraction(
            [
                get_search(
                    network_slice,
                    exact_variables=[*time_variables, *exact_variables.intersection(network_slice.network.variables)],
                )
                for network_slice in slices
            ],
            is_exact,
        )

    def decide_subgoal(self, budget: Budget) -> Coroutine[Outcome]:
        """Return the outcome, if there is one. Rejected evidence leaves the subgoal open for the other engines."""
        try:
            return (yield from self._narrow_target(budget))
        except CertificateError as error:
            return Outcome([self._index], "bmc", Failure(f"the evidence of bmc did not check: {error}"))

    def _narrow_target(self, budget: Budget) -> Coroutine[Outcome]:
        """Search for the target, and narrow it whenever another component blocks a run."""
        while self._bad != FALSE:
            result = yield from self._search_target(budget)
            if not isinstance(result, BlockingComponent):
                return result and self._subgoals.close_subgoals(result)
            self._lemmas.append(result.proof)
            self._set_target(make_and([self._bad, result.reached]))
        proof = yield from retry_until_complete(partial(self._prove_subgoal, [], budget))
        return self._subgoals.close_subgoals(self._make_outcome(FORWARD if self._lemmas else "", proof))

    def _make_outcome(self, engine: str, evidence: Proof | Run | None) -> Outcome:
        return Outcome([self._index], engine, evidence)

    def _search_target(self, budget: Budget) -> Resumable[_Result | None]:
        self._scheduler = scheduler = Scheduler[_Result]()
        if self._selected_engine != PATHS:
            self._add_forward_tasks()
        if self._selected_engine != FORWARD:
            scheduler.add_task(
                Task(PATHS, self._search_paths, _FIRST_WORK / 2, is_needed=lambda: not self._covering_engine)
            )
        granted = budget.work
        for result in scheduler.run_tasks(budget):
            if result is not None:
                return result
            if self._covering_engine:
                self._fixpoint_work -= granted - budget.work
                if self._fixpoint_work < 0:
                    break
            yield None
            granted = budget.work
        return self._make_outcome(self._covering_engine, None) if self._covering_engine else None

    def _add_forward_tasks(self) -> None:
        """The coarsest remaining abstraction gets the largest share, unless another target has finished a finer one."""
        self._abstractions.sort(key=lambda abstraction: not abstraction.is_finished)
        self._tasks = {
            abstraction: Task(
                FORWARD, partial(self._search_abstraction, abstraction), _FIRST_WORK / _WORK_DIVISOR**rank
            )
            for rank, abstraction in enumerate(self._abstractions)
        }
        for task in self._tasks.values():
            self._scheduler.add_task(task)

    def _search_paths(self, budget: Budget) -> Coroutine[_Result]:
        core = self._core_slice
        search = PathSearch(core.network, core.weaken_formula(self._bad), self._decomposition.jumps)
        while path := (yield from search.resume_search(budget)):
            if result := (yield from self._complete_path(path, PATHS, budget)):
                return result
        self._covering_engine = PATHS
        if not search.is_truncated:
            self._fixpoint_work = math.inf
        if self._selected_engine == PATHS:
            self._add_forward_tasks()
        return None

    def _search_abstraction(self, abstraction: _Abstraction, budget: Budget) -> Coroutine[_Result]:
        result = yield from self._check_abstraction(abstraction, budget)
        rank = self._abstractions.index(abstraction)
        del self._abstractions[rank]
        for finer in self._abstractions[rank:]:
            self._tasks[finer].work *= _WORK_DIVISOR
        return result

    def _check_abstraction(self, abstraction: _Abstraction, budget: Budget) -> Resumable[_Result | None]:
        searches = abstraction.searches
        if len(searches) == 1:
            while node := (yield from retry_until_complete(partial(self._find_bad_node, abstraction, budget))):
                if not abstraction.is_exact:
                    return None
                if result := (yield from self._complete_path(node.build_path(), FORWARD, budget)):
                    return result
        for search in searches:
            while (yield from retry_until_complete(partial(search.reachability.advance_search, budget))):
                pass
        if proof := (yield from retry_until_complete(partial(self._prove_subgoal, searches, budget))):
            return self._make_outcome(FORWARD, proof)
        state = yield from retry_until_complete(partial(self._find_common_state, searches, budget))
        if state is None:
            self._covering_engine = FORWARD
            if len(self._abstractions) == 1 or all(search.reachability.is_complete for search in searches):
                return self._make_outcome(FORWARD, None)
        elif abstraction.is_exact and len(searches) > 1:
            paths = [(search.slice, _find_path_to_state(search, state)) for search in searches]
            return (yield from self._complete_path(merge_paths(paths, self._core_slice), FORWARD, budget))
        return None

    def _find_bad_node(self, abstraction: _Abstraction, budget: Budget) -> ReachabilityNode | None:
        search = abstraction.searches[0]
        bad = search.slice.weaken_formula(self._bad)
        for node in search.reachability.iter_nodes(budget, abstraction.checked_node_count):
            is_bad = has_bad_state(node.location, node.region, bad, budget)
            abstraction.checked_node_count += 1
            if is_bad:
                return node
        return None

    def _prove_subgoal(self, searches: Sequence[SharedForwardSearch], budget: Budget) -> Proof | None:
        """Return a proof of the subgoal, if the finished `searches` have reached fixpoints that exclude it."""
        decomposition, bad = self._decomposition, self._subgoals.bad[self._index]
        proofs = [*self._lemmas, *(decomposition.prove_reachable_set(search, budget) for search in searches)]
        if None in proofs:
            return None
        return decomposition.checker.check_exclusion(list(filter(None, proofs)), bad, budget.create_child())

    def _find_common_state(
        self, searches: Sequence[SharedForwardSearch], budget: Budget
    ) -> Mapping[int | str, Fraction] | None:
        sets = list(map(self._decomposition.define_reachable_set, searches))
        requested: list[int | str] = [TIME, *(index for search in searches for index in search.slice.retained)]
        requested += [name for search in searches for name in search.slice.network.variables]
        solver = self._decomposition.intersection_solver
        return solver.find_common_state(sets, self._bad, budget.create_child(), requested)

    def _complete_path(self, path: Path, engine: str, budget: Budget) -> Resumable[_Result | None]:
        completion = yield from retry_until_complete(
            partial(complete_run, self._decomposition, self._components, path, self._bad, budget)
        )
        return self._make_outcome(engine, completion) if isinstance(completion, Run) else completion


def schedule_targets(subgoals: Subgoals, engine: str | None = None) -> Scheduler[Outcome]:
    """Return a scheduler with a search for each subgoal. All are set up first, so that they share forward searches."""
    scheduler = Scheduler[Outcome]()
    for index in range(len(subgoals.bad)):
        is_open = partial(lambda index: subgoals.states[index] == OPEN, index)
        scheduler.add_task(
            Task("bmc", TargetSearch(subgoals, index, engine).decide_subgoal, TARGET_WORK, is_needed=is_open)
        )
    return scheduler


def _find_path_to_state(search: SharedForwardSearch, state: Mapping[int | str, Fraction]) -> Path:
    location = tuple([int(state[index]) for index in search.slice.retained])
    values = {name: value for name, value in state.items() if isinstance(name, str)}
    return next(
        node.build_path()
        for node in search.reachability.nodes
        if node.location == location
        and all(constraint.is_satisfied_by(values) for constraint in node.region.constraints)
    )
