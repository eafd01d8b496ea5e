"""Houdini (Flanagan and Leino, 2001): drop each candidate that a step can violate, until the rest is inductive.

Invariant: the remaining candidates include every inductive subset of the original ones.
"""

from collections.abc import Iterable, Sequence

from cpsverify.engines.smt.common import UnrollingSolver
from cpsverify.model.system import TransitionSystem
from cpsverify.model.terms import Term, and_, not_
from cpsverify.util.budget import Budget


def filter_inductive(
    unrolling: UnrollingSolver, candidates: Iterable[Term], premises: Sequence[str] = ()
) -> list[Term]:
    """Return the largest subset of `candidates` that holds at the last step if it holds at all earlier ones."""
    last_step, candidates = unrolling.length - 1, list(candidates)
    while candidates:
        hypotheses = [unrolling.format_term(candidate, step) for candidate in candidates for step in range(last_step)]
        if not unrolling.check_sat([*premises, *hypotheses, unrolling.format_term(not_(and_(*candidates)), last_step)]):
            break
        candidates = [candidate for candidate, holds in unrolling.get_values(candidates, last_step).items() if holds]
    return candidates


def find_invariants(
    system: TransitionSystem, candidates: Iterable[Term], budget: Budget, lemmas: Sequence[Term] = ()
) -> list[Term]:
    """Return the largest subset of `candidates` that is an inductive invariant, given `lemmas`."""
    unrolling = UnrollingSolver(system, budget)
    unrolling.add_step(lemmas)
    initial = filter_inductive(unrolling, candidates, [unrolling.format_term(system.init, 0)])
    unrolling.add_step(lemmas)
    return filter_inductive(unrolling, initial)
