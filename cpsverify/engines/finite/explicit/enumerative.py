"""The enumerative engine: explicit states, symbolic inputs. It suits deep and narrow programs."""

from collections.abc import Iterator

from cpsverify.engines.finite.determinism import NondeterminismError, add_initial_state, require_deterministic
from cpsverify.engines.finite.explicit.certification import certify_states
from cpsverify.engines.finite.explicit.state_graph import StateGraph
from cpsverify.kernel.offline.discrete_trace import certify_violation
from cpsverify.model.results import PropertyResult, Verdict
from cpsverify.model.system import Specification, TransitionSystem
from cpsverify.model.terms import Term
from cpsverify.semantics.cone_of_influence import reduce_to_cone
from cpsverify.util.budget import Budget

ENGINE = "enumerative"


def check_specifications(
    system: TransitionSystem, budget: Budget, bound: int | None = None
) -> Iterator[PropertyResult]:
    """Decides the invariants, within `bound` steps if that is given. Counterexamples are shortest."""
    pending: dict[Specification, Term] = {}
    for specification in system.specifications:
        if specification.logic == "Invariant" and isinstance(specification.formula, Term):
            pending[specification] = specification.formula
        else:
            yield _make_result(specification, Verdict.UNKNOWN, "this engine checks invariants only")
    try:
        yield from _search_violations(system, pending, budget, bound)
    except NondeterminismError as reason:
        for specification in pending:
            yield _make_result(specification, Verdict.UNKNOWN, f"{reason}, so its states cannot be enumerated")


def _make_result(specification: Specification, verdict: Verdict, note: str = "") -> PropertyResult:
    return PropertyResult(specification.name, verdict, note=note, engine=ENGINE, logic=specification.logic)


def _search_violations(
    system: TransitionSystem, pending: dict[Specification, Term], budget: Budget, bound: int | None
) -> Iterator[PropertyResult]:
    """Yield a result for each specification, removing violated ones from `pending`."""
    require_deterministic(system)
    specifications, invariants = list(pending), list(pending.values())
    # A variable that leaves its domain ends the run, so a system with domains cannot be sliced.
    cone = system if system.domains else reduce_to_cone(system, invariants)
    graph = StateGraph(cone, invariants, budget)
    verdict = Verdict.SAFE
    for expansion in graph.generate_expansions():
        if bound is not None and expansion.depth > bound:
            verdict = Verdict.BOUNDED
            break
        for specification, invariant_value in zip(specifications, expansion.tracked_values, strict=True):
            if invariant_value is not True and specification in pending:
                violating_inputs = expansion.allowed & ~graph.to_bdd(invariant_value)
                if violating_inputs.satisfiable():
                    del pending[specification]
                    run = add_initial_state(system, graph.build_run_to(expansion.state, violating_inputs))
                    yield certify_violation(system, specification, run, ENGINE)
        if not pending:
            return
        graph.compute_edges(expansion)
    if verdict is Verdict.SAFE and pending:
        certify_states(cone, graph.build_state_formula(), list(pending.values()), budget)
    for specification in pending:
        yield _make_result(specification, verdict)


def count_states(system: TransitionSystem, budget: Budget) -> int:
    graph = StateGraph(system, [], budget)
    state_count = 0
    for expansion in graph.generate_expansions():
        state_count += expansion.allowed.satisfiable()
        graph.compute_edges(expansion)
    return state_count
