"""Infers finite domains for a system's integers, so that the finite-state engines apply.

A candidate domain is valid if it contains the initial values and no update leaves it from a state that is
reachable within it. An invalid one is widened and checked again.
"""

from contextlib import suppress
from dataclasses import replace

from cpsverify.engines.finite.bdd.bdd_space import BddStateSpace
from cpsverify.engines.finite.state_space import generate_frontiers
from cpsverify.engines.smt.common import UnrollingSolver
from cpsverify.kernel.offline.discrete_trace import Valuation
from cpsverify.model.system import TransitionSystem
from cpsverify.model.terms import Sort, Term, TermEvaluator, and_, not_
from cpsverify.semantics.cone_of_influence import reduce_to_cone
from cpsverify.solvers.smt.unrolling import make_domain_term
from cpsverify.util.budget import Budget, BudgetExceededError

_MAX_MAGNITUDE = 2**20


def infer_domains(system: TransitionSystem, budget: Budget, work: int = 5_000_000) -> TransitionSystem:
    """Return `system` with a proved domain for each bounded integer whose cone of influence is finite."""
    unbounded = [v for v in system.updates if v.sort is Sort.INT and v not in system.domains]
    candidates = [v for v in unbounded if _is_finite_except(reduce_to_cone(system, [v]), unbounded)]
    with suppress(BudgetExceededError, MemoryError):
        if candidates:
            domains = _widen_domains(reduce_to_cone(system, candidates), candidates, budget.create_child(work=work))
            return replace(system, domains={**system.domains, **domains}, inferred_domains=frozenset(domains))
    budget.charge_work(0)
    return system


def _is_finite_except(system: TransitionSystem, variables: list[Term]) -> bool:
    return replace(system, domains={**system.domains, **dict.fromkeys(variables, ())}).is_finite


def _widen_domains(system: TransitionSystem, variables: list[Term], budget: Budget) -> dict[Term, range]:
    domains = dict.fromkeys(variables, range(1))
    for find_violation in _find_initial_violation, _find_update_violation:
        while (values := find_violation(system, domains, budget)) is not None:
            for variable, domain in domains.items():
                if (value := int(values[variable])) not in domain:
                    limit = 2 << abs(value).bit_length()
                    domains[variable] = range(domain.start, limit) if value > 0 else range(-limit, domain.stop)
                    if limit > _MAX_MAGNITUDE:
                        return {}
    return domains


def _find_initial_violation(system: TransitionSystem, domains: dict[Term, range], budget: Budget) -> Valuation | None:
    unrolling = UnrollingSolver(system, budget)
    unrolling.assert_terms(
        [system.init, not_(and_(*map(make_domain_term, domains, domains.values(), strict=True)))],
        unrolling.add_step(),
    )
    return unrolling.get_values(list(domains), 0) if unrolling.check_sat() else None


def _find_update_violation(system: TransitionSystem, domains: dict[Term, range], budget: Budget) -> Valuation | None:
    updates = [system.updates[variable] for variable in domains]
    out_of_domain = not_(and_(*map(make_domain_term, updates, domains.values(), strict=True)))
    space = BddStateSpace(replace(system, domains={**system.domains, **domains}), budget, [out_of_domain])
    for frontier, _ in generate_frontiers(space, space.initial):
        if (states := space.filter_states(frontier, out_of_domain)) != space.empty:
            values = TermEvaluator(updates)(space.decode_instant(space.pick_state(states), out_of_domain, None))
            return {variable: values[system.updates[variable]] for variable in domains}
    return None
