"""Decides a network's properties and `keeps_running`, with no model-specific settings.

The bounded search goes first, if there is a bound or there are many components. The unbounded engines join it for
the subgoals that it does not decide quickly.
"""

from collections.abc import Generator, Mapping
from contextlib import closing
from dataclasses import replace
from functools import cache

from cpsverify.engines.hybrid.decomposition import Decomposition
from cpsverify.engines.hybrid.subgoals import Outcome, Subgoals
from cpsverify.engines.interface import Messages, Query
from cpsverify.engines.registry import AUTOMATA_STRATEGIES, select_engines
from cpsverify.engines.scheduler import Failure, Scheduler, Task
from cpsverify.kernel.offline.initial_states import NO_INITIAL_STATE, has_initial_state
from cpsverify.kernel.offline.proof import ProofChecker
from cpsverify.model.linear import FALSE, Formula
from cpsverify.model.network import Network
from cpsverify.model.results import PropertyResult, State, Verdict
from cpsverify.util.budget import Budget
lazy from cpsverify.engines.hybrid.bmc.target_search import schedule_targets
lazy from cpsverify.engines.hybrid.jobs import SECONDS_PER_WORK, JobPlanner
lazy from cpsverify.engines.hybrid.time_progress.check import check_with_time_progress
lazy from cpsverify.engines.hybrid.vacuity import describe_early_timelock, is_unsatisfiable
lazy from cpsverify.semantics.path_unrolling import annotate_path_results

type NetworkQuery = Query[Network, ProofChecker]

# Within a bound, these names select one of the bounded search's own methods.
_BOUNDED_STRATEGIES = dict.fromkeys(["forward", "paths"], ())
# The bounded search runs alone until it has spent this much work without a result.
_BOUNDED_WORK = 2400
# It then has about the same share as all unbounded engines together, and later a process of its own.
_BOUNDED_SHARE, _BOUNDED_WORKER = 1200, 2


def verify_network(query: NetworkQuery, budget: Budget) -> Messages:
    """Raises InputError for an unknown engine. The iterator raises BudgetExceededError at the deadline."""
    if query.bound is None:
        select_engines(AUTOMATA_STRATEGIES, query.settings.engine, "prove has no engine '{}' for automata")
    elif query.settings.engine:
        select_engines(_BOUNDED_STRATEGIES, query.settings.engine, "bmc has no engine '{}' for automata")
    return _add_notes(query.system, _decide_network(query, budget), budget)


def _decide_network(query: NetworkQuery, budget: Budget) -> Messages:
    network, checker = query.system, query.checker
    decomposition = Decomposition(checker, query.bound)

    def decide_with(obligations: Mapping[str, Formula]) -> Messages:
        if checker.path_checker:
            # `keeps_running` still refers to the full model.
            yield from _decide_along_paths(query, checker.path_checker, budget)
            yield from _decide_properties(query, decomposition, obligations, budget)
        else:
            yield from _decide_properties(query, decomposition, {**_get_bad_states(network), **obligations}, budget)

    if network.requires_time_progress:
        yield from check_with_time_progress(decomposition, decide_with, budget)
    elif has_initial_state(network, budget):
        yield from decide_with({})
    else:
        yield from (PropertyResult(name, Verdict.BLOCKED, note=NO_INITIAL_STATE) for name in _get_bad_states(network))


def _get_bad_states(network: Network) -> dict[str, Formula]:
    return {safety_property.name: safety_property.bad for safety_property in network.properties}


def _decide_properties(
    query: NetworkQuery, decomposition: Decomposition, properties: Mapping[str, Formula], budget: Budget
) -> Messages:
    subgoals = Subgoals(decomposition, properties)
    with closing(_run_engines(query, subgoals, budget)) as messages:
        yield from subgoals.assemble_results(messages)


def _run_engines(query: NetworkQuery, subgoals: Subgoals, budget: Budget) -> Generator[Outcome | Failure | str]:
    settings, bounded = query.settings, None
    if query.bound is not None:
        bounded = schedule_targets(subgoals, settings.engine)
        if settings.engine:
            yield from bounded.run_sequential(budget)
            return
        allowance = budget.create_child(work=_BOUNDED_WORK)
        for outcome in bounded.run_tasks(allowance):
            if outcome is None:
                break
            allowance.work = _BOUNDED_WORK
            yield outcome
    elif len(subgoals.decomposition.components) > 2 and not settings.certificate and settings.engine in (None, "auto"):
        # One forward search per component is fastest for many small components, but yields no certificate.
        yield from schedule_targets(subgoals).run_sequential(budget, until=1)
    scheduler = Scheduler[Outcome](seconds_per_work=SECONDS_PER_WORK)
    if bounded:
        scheduler.add_task(Task("bmc", bounded.run_tasks, _BOUNDED_SHARE, worker=_BOUNDED_WORKER))
    engines = AUTOMATA_STRATEGIES[settings.engine or "auto"]
    JobPlanner(subgoals, engines, scheduler, budget, settings.certificate).add_jobs()
    yield from scheduler.run_parallel(budget, settings.memory_mb)


def _decide_along_paths(query: NetworkQuery, checker: ProofChecker, budget: Budget) -> Messages:
    """`checker` is for the unrolled network, in which automata without a path are unconstrained."""
    subgoals = Subgoals(Decomposition(checker, query.bound), _get_bad_states(checker.network))
    messages = subgoals.assemble_results(schedule_targets(subgoals).run_sequential(budget))
    yield from annotate_path_results(messages)


def _add_notes(network: Network, messages: Messages, budget: Budget) -> Messages:
    """Mark each vacuous `safe`, and report the approximations in each trace."""
    bad_states = _get_bad_states(network)
    get_timelock_note = cache(lambda: describe_early_timelock(network, budget))
    for message in messages:
        if isinstance(message, str):
            yield message
        elif message.verdict is Verdict.SAFE and (bad := bad_states.get(message.name)) is not None:
            # `keeps_running` already reports timelocks, so with it only a syntactically empty `bad` needs a note.
            if bad == FALSE or (not network.requires_time_progress and is_unsatisfiable(network, bad, budget)):
                message = replace(message, note="trivially: the forbidden set is empty")
            elif not network.requires_time_progress and get_timelock_note():
                message = replace(message, note=f"trivially: {get_timelock_note()}")
            yield message
        else:
            yield _report_approximations(message, network)


def _report_approximations(result: PropertyResult, network: Network) -> PropertyResult:
    """Move the rational points used for irrational values from the trace's variables to `approximated`."""
    states = [state for state in result.trace or () if isinstance(state, State)]
    if not states or not (network.unknowns or network.rounded):
        return result
    points = {name: states[0].values[name] for name in network.unknowns}
    points |= {name: enclosure.midpoint for name, enclosure in network.rounded.items()}
    visible_states = [
        replace(s, values={n: v for n, v in s.values.items() if n not in network.unknowns}) for s in states
    ]
    return replace(result, trace=tuple(visible_states), approximated=points)
