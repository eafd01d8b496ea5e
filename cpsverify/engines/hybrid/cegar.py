"""CEGAR with an abstraction that removes automata (Clarke et al., 2000; Jha et al., 2007).

Each disjunct of the bad states is checked on several small slices, interleaved. A slice over-approximates the
network, so its invariant holds in the full network. A spurious counterexample refines the slice with the
removed automaton that is most involved in its path.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

from cpsverify.engines.hybrid.backward.engine import run_backward
from cpsverify.engines.hybrid.forward.engine import explore_states, run_path_search
from cpsverify.engines.hybrid.invariants.houdini import run_template_polyhedra
from cpsverify.engines.hybrid.query import EngineRun, Evidence, ReachabilityQuery, extract_path, lift_invariant
from cpsverify.engines.interface import Resumable, wait_for_budget
from cpsverify.engines.scheduler import Coroutine, Scheduler, Task
from cpsverify.kernel.offline.hybrid_invariant import ClosedSet, InductionCertificate
from cpsverify.kernel.offline.hybrid_trace import Run
from cpsverify.model.linear import Formula, get_conjuncts, get_disjuncts, make_and, negate_formula
from cpsverify.model.network import Path
from cpsverify.semantics.slicing import Slice, Slicer, compute_support
from cpsverify.util.budget import Budget

_INITIAL_WORK = 80
_SLICE_GROWTH = 0.5
_WORK_PER_STEP = 50
_CONCRETIZATION_SECONDS = 10

type _SliceEngine = Callable[[ReachabilityQuery, Budget], Resumable[Evidence | Path | None]]
type _SliceResult = tuple[_Abstraction, Formula | Path]

_SLICE_ENGINES: tuple[_SliceEngine, ...] = explore_states, run_template_polyhedra, run_backward, run_path_search


class _Refiner:
    def __init__(self, query: ReachabilityQuery) -> None:
        self.slicer = query.slicer
        self._network = query.network
        self._owners: dict[str, set[int]] = {name: set() for name in query.network.variables}
        for index, automaton in enumerate(query.network.automata):
            for name in compute_support(constraint for mode in automaton.modes for constraint in mode.flow).variables:
                self._owners[name].add(index)

    def find_relevant_automata(self, formula: Formula) -> frozenset[int]:
        """Return the automata that `formula` tests, or that control its variables."""
        support = compute_support([formula])
        controlling = (self._owners[name] or self._get_writers(name) for name in support.variables)
        return support.automata.union(*controlling)

    def _get_writers(self, name: str) -> set[int]:
        return {index for index, _ in self.slicer.writers.get(name, ())}

    def refine_automata(self, network_slice: Slice, path: Path, disjunct: Formula) -> frozenset[int]:
        """Return the automata of `network_slice` and the removed automaton most involved in `path`."""
        scores = Counter(self.find_relevant_automata(disjunct))
        for name in network_slice.network.variables:
            scores.update(self._owners[name])
        for step in path.steps:
            for slice_index, jump in step:
                if slice_index < len(network_slice.retained):
                    scores.update(self.slicer.supports[network_slice.retained[slice_index]].automata)
                else:
                    scores.update(index for name in jump.writes for index in self._get_writers(name))
            scores.update(self._network.automata_by_label.get(step[0][1].label or "", ()))
        candidates = sorted(scores.keys() - network_slice.retained, key=lambda index: (-scores[index], index))
        return frozenset([*network_slice.retained, *candidates[:1]])


@dataclass(eq=False)
class _Abstraction:
    """One slice to check. Those of a seed with a higher `rank` get a smaller share of the time."""

    slicer: Slicer
    automata: frozenset[int]
    disjunct: Formula
    rank: int
    is_open: bool = True

    @cached_property
    def slice(self) -> Slice:
        return self.slicer.compute_slice(self.automata, compute_support([self.disjunct]).variables)

    @cached_property
    def query(self) -> ReachabilityQuery:
        return ReachabilityQuery(self.slice.network, self.slice.weaken_formula(self.disjunct))

    def run_engine(self, engine: _SliceEngine, budget: Budget) -> Coroutine[_SliceResult]:
        result = yield from engine(self.query, budget)
        assert not isinstance(result, ClosedSet | InductionCertificate)
        if result is None:
            return None
        self.is_open = False
        return self, extract_path(self.query.network, result) if isinstance(result, Run) else result


def _concretize_counterexample(
    query: ReachabilityQuery, network_slice: Slice, path: Path, budget: Budget
) -> Resumable[Run | None]:
    """Search briefly for a full run in which the slice's automata use only the jumps of `path`."""
    visible_steps = (
        tuple([indexed_jump for indexed_jump in step if indexed_jump[0] < len(network_slice.retained)])
        for step in path.steps
    )
    used = {id(jump) for step in visible_steps for _, jump in network_slice.lift_step(step)}
    automata = list(query.network.automata)
    for index in network_slice.retained:
        automata[index] = replace(automata[index], jumps=tuple([j for j in automata[index].jumps if id(j) in used]))
    restricted_query = ReachabilityQuery(replace(query.network, automata=tuple(automata)), query.bad)
    work = restricted_query.size / 10 + _WORK_PER_STEP * (1 + len(path.steps))
    yield from wait_for_budget(budget, work)
    try:
        # There is no second try, so the end of the time slice must not cut this one short.
        next(run_path_search(restricted_query, Budget(_CONCRETIZATION_SECONDS, work)))
    except StopIteration as stop:
        run: Run | None = stop.value
        return run
    return None


def _decide_disjunct(
    query: ReachabilityQuery, refiner: _Refiner, disjunct: Formula, budget: Budget
) -> Resumable[Formula | Run | None]:
    scheduler, seen = Scheduler[_SliceResult](_SLICE_GROWTH), set[frozenset[int]]()

    def add_abstraction(automata: frozenset[int], rank: int, start_time: float) -> None:
        if automata not in seen and len(automata) < len(query.network.automata):
            seen.add(automata)
            abstraction = _Abstraction(refiner.slicer, automata, disjunct, rank)
            for index, engine in enumerate(_SLICE_ENGINES):
                start, time = partial(abstraction.run_engine, engine), start_time + rank * index
                scheduler.add_task(Task("", start, _INITIAL_WORK, time, None, lambda: abstraction.is_open, 3 * rank))

    for rank, seed in enumerate(dict.fromkeys(map(refiner.find_relevant_automata, get_conjuncts(disjunct))), 1):
        add_abstraction(seed, rank, rank)
    for message in scheduler.run_tasks(budget):
        if message is None:
            yield None
            continue
        abstraction, result = message
        if not isinstance(result, Path):
            return lift_invariant(abstraction.slice, make_and([result, negate_formula(abstraction.query.bad)]))
        if run := (yield from _concretize_counterexample(query, abstraction.slice, result, budget)):
            return run
        add_abstraction(refiner.refine_automata(abstraction.slice, result, disjunct), abstraction.rank, scheduler.time)
    return None


def run_cegar(query: ReachabilityQuery, budget: Budget) -> EngineRun:
    if len(query.network.automata) < 2:
        return None
    refiner, invariants = _Refiner(query), []
    for disjunct in get_disjuncts(query.bad):
        result = yield from _decide_disjunct(query, refiner, disjunct, budget)
        if result is None or isinstance(result, Run):
            return result
        invariants.append(result)
    return make_and(invariants)
