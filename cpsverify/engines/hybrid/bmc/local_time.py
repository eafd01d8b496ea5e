"""Bounded model checking with a clock for each cluster of automata: a partial-order reduction.

Jumps of clusters that share no variable commute, so their order is left open. In each round every cluster
delays by its own amount and then takes at most one action. Clocks agree only where clusters meet in an
action, and at the end (Bengtsson et al., "Partial order reductions for timed systems", 1998; Bu et al.,
"Optimizing bounded reachability with shallow synchronisation", 2010). The number of rounds then depends on
the longest chain of dependent jumps, not on all the jumps of the run.
"""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise

from cpsverify.engines.hybrid.query import EngineRun, ReachabilityQuery, concretize_and_charge, use_solver_budget
from cpsverify.engines.interface import retry_until_complete, wait_for_budget
from cpsverify.engines.smt.common import UnrollingSolver
from cpsverify.kernel.offline.discrete_trace import Valuation
from cpsverify.model.linear import get_variables, make_and, to_primed
from cpsverify.model.network import TIME, Path
from cpsverify.model.terms import (
    Op,
    Sort,
    Term,
    TermEvaluator,
    and_,
    encode_at_most_one,
    eq,
    implies,
    make_next,
    make_operation,
    not_,
    or_,
    var,
)
from cpsverify.semantics.components import find_clusters
from cpsverify.semantics.slicing import Slicer, iter_formulas
from cpsverify.semantics.transition_encoding import ZERO, TransitionEncoding, make_unchanged
from cpsverify.util.budget import Budget

ClockGroup = tuple[list[int], list[str]]


def decode_path(encoding: TransitionEncoding, run: Sequence[Valuation]) -> Path:
    """Return the path of `run`, a run of a system built on `encoding`."""
    steps = []
    for current, successor in pairwise(run):
        values = {**current, **{make_next(variable): value for variable, value in successor.items()}}
        for participants in (
            participants
            for action, participants in encoding.jumps_by_action.items()
            if current[encoding.action_flags[action]]
        ):
            step = []
            for index, jumps in participants.items():
                jump_terms = encoding.encode_jumps(index, jumps)
                truth = TermEvaluator(jump_terms)(values)
                step.append((index, next(j for j, term in zip(jumps, jump_terms, strict=True) if truth[term])))
            steps.append(tuple(step))
    start = [next(mode_index for mode_index, flag in enumerate(flags) if run[0][flag]) for flags in encoding.modes]
    return Path(tuple(start), tuple(steps))


def _group_by_clock(slicer: Slicer, use_local_clocks: bool) -> list[ClockGroup]:
    """The first group's clock is TIME, so it has every cluster that reads TIME."""
    network = slicer.network
    groups: list[ClockGroup] = [([], [])]
    for cluster in find_clusters(slicer):
        formulas = make_and(formula for index in cluster.automata for formula in iter_formulas(network.automata[index]))
        if use_local_clocks and cluster.automata and get_variables(formulas).isdisjoint([TIME, to_primed(TIME)]):
            groups.append(([], []))
            automata, variables = groups[-1]
        else:
            automata, variables = groups[0]
        automata += cluster.automata
        variables += sorted(cluster.variables)
    return groups


class _LocalTimeEncoding:
    """Even steps are delays and odd steps are jumps. A cluster may stutter in either."""

    def __init__(self, encoding: TransitionEncoding, groups: list[ClockGroup]) -> None:
        network = encoding.network
        clocks = [
            encoding.values[TIME],
            *(var(f"@clock {group_index}", Sort.REAL) for group_index in range(1, len(groups))),
        ]
        group_of = {index: group_index for group_index, (automata, _) in enumerate(groups) for index in automata}
        changing = {name for _, variables in groups for name in variables}
        delays = [make_unchanged(flag) for flags in encoding.modes for flag in flags]
        delays += [make_unchanged(encoding.values[name]) for name in network.variables if name not in changing]
        for (automata, variables), clock in zip(groups, clocks, strict=True):
            delays.append(encoding.encode_delay(automata, variables, make_operation(Op.SUB, make_next(clock), clock)))
        jumps = [*encoding.jump_relation, *map(make_unchanged, clocks)]
        actions: list[list[Term]] = [[] for _ in groups]
        for action, participants in encoding.jumps_by_action.items():
            synchronizing_groups = sorted({group_of[index] for index in participants})
            jumps += [
                implies(encoding.action_flags[action], eq(clocks[a], clocks[b]))
                for a, b in pairwise(synchronizing_groups)
            ]
            for group_index in synchronizing_groups:
                actions[group_index].append(encoding.action_flags[action])
        self.delay = and_(*delays, not_(or_(*encoding.action_flags.values())))
        self.jump = and_(*jumps, *map(encode_at_most_one, actions))
        self.clocks_equal = and_(*[eq(clock, clocks[0]) for clock in clocks])
        self.system = encoding.build_system(clocks[1:], (), and_(*[eq(clock, ZERO) for clock in clocks]))


def run_local_time(query: ReachabilityQuery, budget: Budget, use_local_clocks: bool = True) -> EngineRun:
    """Without `use_local_clocks`, this is standard interleaving semantics."""
    yield from wait_for_budget(budget, 2 * query.size)
    encoding = query.encoding
    local_encoding = _LocalTimeEncoding(encoding, _group_by_clock(query.slicer, use_local_clocks))
    final_condition = and_(local_encoding.clocks_equal, encoding.encode_formula(query.bad))
    solver = UnrollingSolver(local_encoding.system, budget)
    solver.assert_terms([local_encoding.system.init], solver.add_step())

    def is_bad_reachable() -> bool:
        with use_solver_budget(budget) as solver.budget:
            return solver.check_sat([solver.format_term(final_condition, solver.length - 1)])

    depth = 1
    while True:
        while solver.length < 2 * (depth + 1):
            yield from wait_for_budget(budget, query.size / 5)
            solver.assert_terms([local_encoding.delay if solver.length % 2 else local_encoding.jump], solver.length - 1)
            solver.add_step()
        if (yield from retry_until_complete(is_bad_reachable)):
            path = decode_path(encoding, solver.get_run())
            return (
                yield from retry_until_complete(partial(concretize_and_charge, query.network, path, query.bad, budget))
            )
        # The depths just short of a violation are the hardest to refute, so most depths are skipped.
        depth += 1 + depth // 5
