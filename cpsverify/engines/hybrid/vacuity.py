"""Detects a vacuous `safe`: no bad state, or time that stops immediately."""

from cpsverify.engines.hybrid.forward.reachability import ForwardReachability
from cpsverify.engines.hybrid.trace.path_encoding import PathEncoder, PathPrefix
from cpsverify.kernel.offline.initial_states import make_intersection_solver
from cpsverify.model.linear import (
    FALSE,
    LE,
    LT,
    Formula,
    make_and,
    make_constraint,
)
from cpsverify.model.network import TIME, Network
from cpsverify.util.budget import Budget, BudgetExceededError

_MAX_PROBE_DEPTH = 2
_PROBE_WORK = 400
_DEFAULT_HORIZON = 10**30


def is_unsatisfiable(network: Network, bad: Formula, budget: Budget) -> bool:
    non_negative_time = make_constraint({TIME: -1}, LE, 0)
    return (
        bad == FALSE
        or make_intersection_solver(network).find_common_state([], make_and([bad, non_negative_time]), budget) is None
    )


def describe_early_timelock(network: Network, budget: Budget) -> str:
    """Return a note if a brief search shows that time never passes, or that all runs end in a few jumps."""
    if network.horizon == 0:
        return ""
    encoder = PathEncoder(network)
    solver, probe_budget = encoder.solver, budget.create_child(work=_PROBE_WORK)
    positive_time = make_constraint({TIME: -1}, LT, 0)
    reaches_horizon = make_constraint({TIME: -1}, LE, -(network.horizon or _DEFAULT_HORIZON))
    time_passes, max_jumps = False, 0

    def can_continue(prefix: PathPrefix, depth: int) -> bool:
        nonlocal time_passes, max_jumps
        with solver.open_scope(prefix.text):
            with solver.open_scope(encoder.encode_common_end(prefix)):
                if not solver.check_sat(budget=probe_budget):
                    return False
                time_passes = time_passes or solver.check_sat(
                    [encoder.encode_final_condition(prefix, positive_time)], probe_budget
                )
                if depth > _MAX_PROBE_DEPTH or solver.check_sat(
                    [encoder.encode_final_condition(prefix, reaches_horizon)], probe_budget
                ):
                    return True
            max_jumps = max(max_jumps, depth)
            steps = encoder.semantics.iter_steps(prefix.location)
            return any(can_continue(encoder.encode_step(prefix, step), depth + 1) for step in steps)

    try:
        if not any(
            can_continue(encoder.encode_start(location), 0)
            for location, _ in encoder.semantics.iter_initial_locations(probe_budget)
        ):
            ending = f"after {max_jumps} jump{'s' * (max_jumps > 1)}" if max_jumps else "before any jump"
            return f"time stops {ending if time_passes else 'at once'}"
        if not time_passes:
            reachability = ForwardReachability(network, [positive_time])
            if not any(node.region.has_point_in([positive_time]) for node in reachability.iter_nodes(probe_budget)):
                return "time stops at once"
    except BudgetExceededError:
        budget.charge_work(0)
    return ""
