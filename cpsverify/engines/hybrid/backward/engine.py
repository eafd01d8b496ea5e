"""Backward reachability, refined from spurious counterexamples (Clarke et al., "CEGAR", 2000).

The search initially ignores the horizon, and the invariants of automata that a cube does not constrain. When
a path is infeasible in the network, the horizon or the automaton that blocks it is tracked from then on.
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial

from cpsverify.engines.hybrid.backward.bitmask_domain import BitmaskLayout, Cube
from cpsverify.engines.hybrid.backward.mutex_analysis import MutexAnalysis
from cpsverify.engines.hybrid.backward.search import BackwardReachability
from cpsverify.engines.hybrid.backward.symmetry import Symmetry, find_symmetries
from cpsverify.engines.hybrid.backward.transitions import BitmaskTransitions
from cpsverify.engines.hybrid.invariants.template_polyhedra import TemplatePolyhedraAnalysis
from cpsverify.engines.hybrid.query import EngineRun, ReachabilityQuery, concretize_and_charge, weaken_atoms
from cpsverify.engines.interface import PROGRESS, Resumable, retry_until_complete, wait_for_budget
from cpsverify.model.linear import LE, Formula, make_constraint, negate_constraint, to_inequalities
from cpsverify.model.network import TIME, Network, Path
from cpsverify.semantics.slicing import compute_support
from cpsverify.util.budget import Budget, BudgetExceededError

# A search that exceeds this many cubes restarts with symmetries and template invariants.
_RESTART_CUBE_COUNT = 30
_MAX_MUTEX_WORK = 5000
_MAX_TEMPLATE_WORK = 300
_MAX_TEMPLATE_JUMPS = 50


def _compile_query(query: ReachabilityQuery, budget: Budget) -> Resumable[tuple[BitmaskTransitions, list[Cube]]]:
    yield from wait_for_budget(budget, query.size / 10)
    transitions = yield from retry_until_complete(lambda: BitmaskTransitions(query.network, query.bad, budget))
    return transitions, (yield from retry_until_complete(lambda: transitions.layout.to_cubes(query.bad, budget)))


def run_mutex_analysis(query: ReachabilityQuery, budget: Budget) -> EngineRun:
    transitions, goals = yield from _compile_query(query, budget)
    mutexes = yield from retry_until_complete(lambda: MutexAnalysis(transitions, budget))
    return None if any(mutexes.is_possible(goal.mask) for goal in goals) else mutexes.build_invariant()


def _compute_unreachable_cubes(
    query: ReachabilityQuery, layout: BitmaskLayout, index: int, budget: Budget
) -> list[Cube]:
    """Return cubes that automaton `index` never reaches, whatever the other automata do."""
    network_slice = query.slicer.compute_slice([index])
    analysis = TemplatePolyhedraAnalysis(network_slice.network, weaken_atoms(network_slice, query.bad), budget)
    analysis.compute_fixpoint(budget)
    regions = {layout.get_bit(index, location[0]): region for location, region in analysis.regions.items()}
    cubes = [Cube(layout.make_slot_mask(index, ~sum(regions)))]
    for constraint in dict.fromkeys(
        inequality
        for region in regions.values()
        for original in region.constraints
        for inequality in to_inequalities(original)
    ):
        modes = sum(bit for bit, region in regions.items() if region.implies_constraint(constraint))
        cubes.append(Cube(layout.make_slot_mask(index, modes), negate_constraint(constraint)))
    return [cube for cube in cubes if layout.is_satisfiable(cube.mask)]


def _run_with_work_limit[T](operation: Callable[[Budget], T], max_work: float, budget: Budget) -> Resumable[T | None]:
    """Return the result of `operation`, or None if it needs more than `max_work`."""

    def try_operation() -> T | None:
        if budget.work < max_work:
            return operation(budget)
        child_budget = budget.create_child(work=max_work)
        try:
            return operation(child_budget)
        except BudgetExceededError:
            return None
        finally:
            budget.work -= max_work - child_budget.work

    return retry_until_complete(try_operation)


def _collect_unreachable_cubes(
    query: ReachabilityQuery, layout: BitmaskLayout, budget: Budget
) -> Resumable[list[Cube]]:
    """Return unreachable cubes per automaton whose variables `bad` reads, until one exceeds its limit."""
    bad_variables, cubes = compute_support([query.bad]).variables, []
    for index, support in enumerate(query.slicer.supports):
        if (
            not bad_variables.isdisjoint(support.variables)
            and len(query.network.automata[index].jumps) <= _MAX_TEMPLATE_JUMPS
        ):
            operation = partial(_compute_unreachable_cubes, query, layout, index)
            if (new_cubes := (yield from _run_with_work_limit(operation, _MAX_TEMPLATE_WORK, budget))) is None:
                break
            cubes += new_cubes
    return cubes


def run_backward(query: ReachabilityQuery, budget: Budget, use_symmetry: bool = True) -> EngineRun:
    network, bad = query.network, query.bad
    transitions, goals = yield from _compile_query(query, budget)
    mutexes = yield from _run_with_work_limit(partial(MutexAnalysis, transitions), _MAX_MUTEX_WORK, budget)
    tracked: set[int] = set()
    ignored_horizon = network.horizon
    symmetries: list[Symmetry] = []
    unreachable: list[Cube] = []
    max_cubes: float = _RESTART_CUBE_COUNT
    while True:
        search = BackwardReachability(transitions, goals, mutexes, tracked, symmetries)
        yield from retry_until_complete(partial(search.add_unreachable, unreachable, budget))
        result = yield from search.resume_search(budget, max_cubes)
        if result is None:
            max_cubes = math.inf
            if use_symmetry and len(network.automata) > 1:
                symmetries = yield from retry_until_complete(partial(find_symmetries, transitions, goals, budget))
            unreachable = yield from _collect_unreachable_cubes(query, transitions.layout, budget)
            if symmetries:
                yield PROGRESS
            if symmetries or unreachable:
                continue
            result = yield from search.resume_search(budget)
        if not isinstance(result, Path):
            return result
        if run := (yield from retry_until_complete(partial(concretize_and_charge, network, result, bad, budget))):
            return run
        without_horizon = replace(network, horizon=None)
        if ignored_horizon is not None and (
            yield from retry_until_complete(partial(concretize_and_charge, without_horizon, result, bad, budget))
        ):
            goals = [
                Cube(mask, (*constraints, make_constraint({TIME: 1}, LE, ignored_horizon)))
                for mask, constraints in goals
            ]
            ignored_horizon = None
        elif blocking := (
            yield from retry_until_complete(partial(_find_blocking_automata, network, tracked, result, bad, budget))
        ):
            tracked.update(blocking)
        else:
            return None


def _find_blocking_automata(
    network: Network, tracked: Collection[int], path: Path, bad: Formula, budget: Budget
) -> list[int]:
    """Return one automaton whose invariants help to block `path`, or all untracked ones if none does."""
    untracked = [index for index in range(len(network.automata)) if index not in tracked]

    def is_blocked(included_count: int) -> bool:
        automata = list(network.automata)
        for index in untracked[included_count:]:
            modes = tuple([replace(mode, invariant=(), urgent=False) for mode in automata[index].modes])
            automata[index] = replace(automata[index], modes=modes)
        return concretize_and_charge(replace(network, automata=tuple(automata)), path, bad, budget) is None

    required_count = bisect_left(range(len(untracked)), True, key=is_blocked)
    return [untracked[required_count - 1]] if required_count else untracked
