"""Submits an explicit set of states to the kernel's fixed point check."""

from collections.abc import Iterable, Sequence
from contextlib import suppress

from cpsverify.engines.finite.bdd.bdd_system import encode_system
from cpsverify.kernel.offline.fixed_point import check_state_formula, check_state_set
from cpsverify.model.system import TransitionSystem
from cpsverify.model.terms import FALSE, TRUE, Term, Value, and_, const, eq, or_
from cpsverify.util.budget import Budget, BudgetExceededError

type StateField = tuple[Term, int, Sequence[Value | None]]
"""A variable, its bit count in a packed state, and the value of each code. None stands for any value."""

_BDD_WORK = 300_000


def build_state_formula(fields: Sequence[StateField], packed_states: Iterable[int]) -> Term:
    """Return a decision diagram, as a term, for `packed_states`. The first of `fields` has the lowest bits."""
    root = frozenset(packed_states)
    levels: list[dict[frozenset[int], dict[int, frozenset[int]]]] = []
    nodes = {root}
    for _, width, _ in fields:
        levels.append({})
        for node in nodes:
            suffixes: dict[int, list[int]] = {}
            for state in node:
                suffixes.setdefault(state & (1 << width) - 1, []).append(state >> width)
            levels[-1][node] = {code: frozenset(states) for code, states in suffixes.items()}
        nodes = {child for children in levels[-1].values() for child in children.values()}
    terms = {node: TRUE if node else FALSE for node in nodes}
    for (variable, _, values), level in zip(reversed(fields), reversed(levels), strict=True):
        tests = [TRUE if value is None else eq(variable, const(value)) for value in values]
        terms = {
            node: or_(*[and_(tests[code], terms[child]) for code, child in children.items()])
            for node, children in level.items()
        }
    return terms[root]


def certify_states(system: TransitionSystem, states: Term, invariants: Sequence[Term], budget: Budget) -> None:
    """Raise CertificateError unless `states` proves `invariants`. The check has the deadline of `budget` only."""
    if system.is_finite:
        with suppress(BudgetExceededError, MemoryError):
            encoding = encode_system(system, budget.create_child(work=_BDD_WORK), invariants).encoding
            return check_state_set(system, encoding, encoding.to_bdd(states), invariants, budget.create_child())
    return check_state_formula(system, states, invariants, budget.create_child())
