"""Rechecks, on a fresh solver, that terms hold in every reachable instant of a transition system.

They do if their conjunction is k-inductive: it holds in the first k instants of each run, and in any
instant that follows k instants in which it holds. As a run may stop, each prefix is checked by itself.
"""

from collections.abc import Iterator, Mapping, Sequence

from cpsverify.kernel.errors import CertificateError
from cpsverify.model.system import TransitionSystem
from cpsverify.model.terms import TRUE, Term, and_, not_
from cpsverify.semantics.cone_of_influence import reduce_to_cone
from cpsverify.solvers.smt.solver import Solver, format_and, format_symbol
from cpsverify.solvers.smt.unrolling import Unrolling
from cpsverify.util.budget import Budget


def _iter_obligations(
    system: TransitionSystem, invariant: Term, depth: int, consequence: Term
) -> Iterator[tuple[str, str]]:
    """Yield (script, formula): the script unrolls one more instant, and the formula must then be unsat."""
    script: list[str] = []
    unrolling = Unrolling(system, script.append)
    for instant in range(depth + 1):
        hypotheses = [unrolling.format_term(unrolling.state_constraint, instant)]
        if instant:
            hypotheses += [
                unrolling.format_term(unrolling.transition_relation, instant - 1),
                unrolling.format_term(invariant, instant - 1),
            ]
        start = [unrolling.format_term(system.init, 0)] if instant < depth else []
        failure = format_and([*start, f"(not {unrolling.format_term(invariant, instant)})"])
        yield "\n".join(filter(None, [*script, f"(assert {format_and(hypotheses)})"])), failure
        script.clear()
        if not instant and consequence is not TRUE:
            failure = unrolling.format_term(and_(invariant, not_(consequence)), 0)
            yield "\n".join(script), failure
            script.clear()


def check_inductive(
    system: TransitionSystem,
    invariants: Sequence[Term],
    depth: int,
    budget: Budget,
    consequence: Term = TRUE,
    options: Mapping[str, int] | None = None,
) -> None:
    """Raise CertificateError unless the conjunction of `invariants` is `depth`-inductive and implies `consequence`.

    `options` are for the solver.
    """
    if depth < 0:
        raise CertificateError("a proof's depth is negative")
    solver = Solver(options)
    for script, failure in _iter_obligations(
        reduce_to_cone(system, [*invariants, consequence]), and_(*invariants), depth, consequence
    ):
        solver.load_script(script)
        with solver.open_scope(failure):
            if solver.check_sat(budget=budget):
                raise CertificateError(f"the invariant is not {depth}-inductive, or is too weak")


def format_certificate(
    system: TransitionSystem, invariants: Sequence[Term], depth: int, consequence: Term = TRUE
) -> str:
    """Return the obligations of `check_inductive` as an SMT-LIB script, for another solver."""
    cone = reduce_to_cone(system, [*invariants, consequence])
    lines = [f"; A proof by {depth}-induction. Every check must answer unsat.", "(set-logic ALL)"]
    lines += [f"; v{index}_K is {format_symbol(v.value)} in instant K" for index, v in enumerate(cone.variables)]
    for script, failure in _iter_obligations(cone, and_(*invariants), depth, consequence):
        lines += [script, "(push 1)", f"(assert {failure})", "(check-sat)", "(pop 1)"]
    return "\n".join(lines) + "\n"
