"""Forward reachability and path search as resumable engines, with no bound on jumps."""

from functools import partial

from cpsverify.engines.hybrid.bmc.path_search import PathSearch
from cpsverify.engines.hybrid.forward.reachability import ForwardReachability, has_bad_state
from cpsverify.engines.hybrid.query import EngineRun, ReachabilityQuery, concretize_and_charge
from cpsverify.engines.interface import Resumable, retry_until_complete, wait_for_budget
from cpsverify.kernel.offline.hybrid_invariant import ClosedSet
from cpsverify.kernel.offline.hybrid_trace import Run
from cpsverify.model.linear import EQ, Formula
from cpsverify.model.network import Path
from cpsverify.semantics.polyhedral import get_constraint_variables
from cpsverify.util.budget import Budget


def wait_for_polyhedra_budget(query: ReachabilityQuery, budget: Budget) -> Resumable[None]:
    """Yield until `budget` covers one delay image, whose cost grows steeply with interval-valued rates."""
    modes = (mode for automaton in query.network.automata for mode in automaton.modes)
    interval_rates = get_constraint_variables(
        constraint for flow in {mode.flow for mode in modes} for constraint in flow if constraint.relation is not EQ
    )
    while budget.work < len(interval_rates) ** 4 / 8:
        yield None
    yield from wait_for_budget(budget, query.size / 5)


def explore_states(query: ReachabilityQuery, budget: Budget) -> Resumable[Formula | Path]:
    """Return the reachable states, or a path to the first bad state."""
    yield from wait_for_polyhedra_budget(query, budget)
    reachability, checked_count = ForwardReachability(query.network, [query.bad]), 0
    while (yield from retry_until_complete(partial(reachability.advance_search, budget))):
        for node in reachability.nodes[checked_count:]:
            if (yield from retry_until_complete(partial(has_bad_state, node.location, node.region, query.bad, budget))):
                return node.build_path()
        checked_count = len(reachability.nodes)
    return reachability.build_invariant()


def run_forward(query: ReachabilityQuery, budget: Budget) -> EngineRun:
    result = yield from explore_states(query, budget)
    if not isinstance(result, Path):
        return ClosedSet(result)
    return (yield from retry_until_complete(partial(concretize_and_charge, query.network, result, query.bad, budget)))


def run_path_search(query: ReachabilityQuery, budget: Budget) -> Resumable[Run | None]:
    yield from wait_for_budget(budget, query.size / 10)
    search = PathSearch(query.network, query.bad)
    if path := (yield from search.resume_search(budget)):
        return (yield from retry_until_complete(partial(concretize_and_charge, query.network, path, query.bad, budget)))
    return None
