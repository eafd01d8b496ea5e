"""Detects assumptions that no infinite run satisfies, under which `safe` would be vacuous.

An infinite run exists if there is an initial state and every state has a successor, or if there is a
lasso. Otherwise the assumptions' cone of influence is unrolled until it is unsatisfiable.
"""

from contextlib import suppress
from dataclasses import dataclass

from cpsverify.engines.smt.common import UnrollingSolver, complete_run
from cpsverify.engines.smt.linear_constraints import ConstraintTable
from cpsverify.engines.smt.projection import project_to_cube
from cpsverify.kernel.offline.discrete_trace import Valuation
from cpsverify.model.system import TransitionSystem
from cpsverify.model.terms import (
    TRUE,
    Term,
    TermEvaluator,
    and_,
    const,
    eq,
    get_conjuncts,
    get_variables,
    not_,
    substitute_terms,
)
from cpsverify.semantics.cone_of_influence import reduce_to_cone
from cpsverify.solvers.smt.solver import format_and, format_or
from cpsverify.util.budget import Budget, BudgetExceededError

_TOTALITY_CHECK_WORK = 100_000
_UNROLLING_WORK = 300_000


@dataclass(frozen=True, slots=True)
class LongestRun:
    """Some run has `length` instants. If `run` is given, it is one of them, and none is longer."""

    length: int
    run: list[Valuation] | None = None


def find_longest_run(system: TransitionSystem, budget: Budget) -> LongestRun | None:
    """Return None if an infinite run exists."""
    cone_system = reduce_to_cone(system, _find_constrained_initial_variables(system))
    unrolling = _unroll_from_init(cone_system, 1, budget.create_child())
    if not unrolling.check_sat():
        return LongestRun(0, [])
    with suppress(BudgetExceededError):
        if _is_total(cone_system, budget.create_child(work=_TOTALITY_CHECK_WORK)):
            return None
    unrolling.budget = budget.create_child(work=_UNROLLING_WORK)
    try:
        while (length := unrolling.add_step()) and unrolling.check_sat():
            if length.bit_count() == 1 and _has_lasso(unrolling):
                return None
    except BudgetExceededError:
        budget.charge_work(0)
        return LongestRun(length)
    unrolling = _unroll_from_init(cone_system, length, budget.create_child())
    unrolling.check_sat()
    return LongestRun(length, complete_run(system, unrolling.get_run(), budget))


def _unroll_from_init(system: TransitionSystem, length: int, budget: Budget) -> UnrollingSolver:
    unrolling = UnrollingSolver(system, budget)
    unrolling.assert_terms([system.init], 0)
    for _ in range(length):
        unrolling.add_step()
    return unrolling


def _find_constrained_initial_variables(system: TransitionSystem) -> list[Term]:
    """Return the variables whose initial conditions may be unsatisfiable."""
    initial_values, conditions = system.get_initial_values(), get_conjuncts(system.init)
    unsatisfied = [
        condition
        for condition, value in zip(conditions, substitute_terms(conditions, initial_values), strict=True)
        if value is not TRUE
    ]
    out_of_domain = [
        v for v, domain in system.domains.items() if v in initial_values and initial_values[v].value not in domain
    ]
    return get_variables(unsatisfied) + out_of_domain


def _has_lasso(unrolling: UnrollingSolver) -> bool:
    *earlier, last = [[unrolling.format_term(v, i) for v in unrolling.system.state] for i in range(unrolling.length)]
    loop_conditions = [format_and(f"(= {a} {b})" for a, b in zip(state, last, strict=True)) for state in earlier]
    return unrolling.check_sat([format_or(loop_conditions)])


def _is_total(system: TransitionSystem, budget: Budget) -> bool:
    """Whether cubes of states that have valid inputs cover the successors of all states."""
    if system.transitions or len(system.updates) < len(system.state):
        return False
    unrolling, table = UnrollingSolver(system, budget), ConstraintTable()
    unrolling.assert_terms([unrolling.transition_relation], unrolling.add_step())
    evaluate = TermEvaluator([unrolling.state_constraint])
    state_indices = {variable: index for index, variable in enumerate(system.state)}
    while unrolling.check_sat():
        state = [eq(variable, const(value)) for variable, value in unrolling.get_values(system.state, 1).items()]
        if not unrolling.check_sat([unrolling.format_term(and_(*state, unrolling.state_constraint), 1)]):
            return False
        values = evaluate(unrolling.get_values(system.variables, 1))
        unrolling.assert_terms(
            [not_(and_(*project_to_cube([unrolling.state_constraint], values, state_indices, table)))], 1
        )
    return True
