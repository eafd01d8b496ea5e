"""Finds inputs that lead a finite controller to given target conditions, or proves that none do.

No engine is fastest on all programs, so they run round-robin, with four times the work in each round.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import cast

from cpsverify.engines.finite.bdd import abstraction, bdd_engine
from cpsverify.engines.finite.determinism import NondeterminismError, get_finite_inputs
from cpsverify.engines.finite.explicit import enumerative
from cpsverify.engines.finite.state_space import Run
from cpsverify.model.results import PropertyResult, Trace, Verdict
from cpsverify.model.system import Signal, Specification, TransitionSystem
from cpsverify.model.terms import Term, Value, not_
from cpsverify.util.budget import Budget, BudgetExceededError

_INITIAL_WORK = 50_000
_MAX_ROUNDS = 14


def find_shortest_runs(system: TransitionSystem, goals: Sequence[Term], budget: Budget) -> dict[Term, Run | None]:
    """For each goal, the inputs of a shortest run whose last instant meets it, or None if there is none."""
    inputs = {variable.value: variable for variable in get_finite_inputs(system)}
    signals = {name: Signal(variable) for name, variable in inputs.items()}
    pending = {str(index): goal for index, goal in enumerate(goals)}
    runs: dict[Term, Run | None] = {}
    engines = [
        enumerative.check_specifications,
        *([bdd_engine.check_specifications, abstraction.check_specifications] if system.is_finite else []),
    ]
    time_slices = ((engine, _INITIAL_WORK * 4**round_index) for round_index in range(_MAX_ROUNDS) for engine in engines)
    for engine, work in time_slices:
        specifications = tuple(Specification(name, "Invariant", not_(goal)) for name, goal in pending.items())
        query = replace(system, signals=signals, specifications=specifications)
        for result in _run_time_slice(partial(engine, query), budget.create_child(work=work)):
            if result.verdict not in (Verdict.SAFE, Verdict.UNSAFE):
                raise NondeterminismError(result.note)
            runs[pending.pop(result.name)] = _extract_inputs(result.trace, inputs) if result.trace else None
        if not pending:
            return runs
    raise BudgetExceededError("out of memory")


def _run_time_slice(
    check: Callable[[Budget], Iterator[PropertyResult]], slice_budget: Budget
) -> Iterator[PropertyResult]:
    """Yield results until `slice_budget` runs out of work or BDD nodes. A missed deadline is re-raised."""
    try:
        yield from check(slice_budget)
    except BudgetExceededError:
        if slice_budget.work >= 0:
            raise
    except MemoryError:
        slice_budget.charge_work(0)


def _extract_inputs(trace: Trace, variables: Mapping[str, Term]) -> Run:
    return [{variables[name]: cast(Value, value) for name, value in step.values.items()} for step in trace]
