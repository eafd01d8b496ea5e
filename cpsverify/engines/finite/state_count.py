"""Counts the reachable states of a discrete model."""

import contextlib
from typing import NamedTuple

from cpsverify.engines.finite.bdd.bdd_space import BddStateSpace
from cpsverify.engines.finite.determinism import NondeterminismError
from cpsverify.engines.finite.explicit.explicit_space import ExplicitStateSpace
from cpsverify.engines.finite.model_checker import is_syntactically_total
from cpsverify.engines.finite.state_space import StateSet, StateSpace, compute_reachable_states
from cpsverify.model.errors import InputError
from cpsverify.model.system import TransitionSystem
from cpsverify.util.budget import Budget, BudgetExceededError
lazy from cpsverify.engines.finite.explicit import enumerative

ENGINES = ("auto", "bdd", "explicit", "enumerative")
_INITIAL_WORK = 50_000
_WORK_GROWTH_FACTOR = 6


class StateCount(NamedTuple):
    """`dead_ends` are the reachable states with no successor; None if the engine does not count them."""

    states: int
    dead_ends: int | None


def count_states(system: TransitionSystem, budget: Budget, engine: str = "auto") -> StateCount:
    """Raises BudgetExceededError, MemoryError or NondeterminismError."""
    if engine == "enumerative" or (not system.is_finite and engine == "auto"):
        return _count_by_enumeration(system, budget)
    if not system.is_finite:
        raise InputError(f"the {engine} engine needs a finite model; bound its integers, or drop --engine")
    if engine == "explicit":
        return _count_reachable_states(ExplicitStateSpace(system, budget))
    if engine == "bdd" or system.is_relational or not is_syntactically_total(system):
        return _count_reachable_states(BddStateSpace(system, budget))
    # Enumeration suits a deep and narrow state space, and BDDs a wide one.
    work = _INITIAL_WORK
    while True:
        with contextlib.suppress(BudgetExceededError, MemoryError, NondeterminismError):
            return _count_by_enumeration(system, budget.create_child(work=work))
        with contextlib.suppress(BudgetExceededError, MemoryError):
            return _count_reachable_states(BddStateSpace(system, budget.create_child(work=work * _WORK_GROWTH_FACTOR)))
        budget.charge_work(0)
        work *= _WORK_GROWTH_FACTOR


def _count_reachable_states[S: StateSet](space: StateSpace[S]) -> StateCount:
    system = space.system
    reached = compute_reachable_states(space, space.initial)
    deadlocks = space.empty if is_syntactically_total(system) else space.find_deadlocks(reached)
    return StateCount(space.count_states(reached, system.monitors), space.count_states(deadlocks, system.monitors))


def _count_by_enumeration(system: TransitionSystem, budget: Budget) -> StateCount:
    return StateCount(enumerative.count_states(system, budget), 0 if is_syntactically_total(system) else None)
