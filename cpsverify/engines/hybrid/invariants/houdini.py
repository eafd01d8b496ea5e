"""Houdini (Flanagan and Leino, 2001): take candidate lemmas from the model and keep the inductive subset."""

from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from math import prod

from cpsverify.engines.hybrid.forward.engine import wait_for_polyhedra_budget
from cpsverify.engines.hybrid.forward.reachability import has_bad_state
from cpsverify.engines.hybrid.invariants.syntactic_bounds import find_preserved_constraints, infer_syntactic_bounds
from cpsverify.engines.hybrid.invariants.template_polyhedra import TemplatePolyhedraAnalysis, collect_candidates
from cpsverify.engines.hybrid.query import EngineRun, ReachabilityQuery, lift_invariant, use_solver_budget, weaken_atoms
from cpsverify.engines.interface import Resumable, retry_until_complete, wait_for_budget
from cpsverify.engines.smt.houdini import find_invariants
from cpsverify.kernel.offline.hybrid_invariant import remove_irrelevant_jumps
from cpsverify.model.linear import (
    Formula,
    InMode,
    LinearConstraint,
    get_conjuncts,
    iter_atoms,
    make_and,
    negate_formula,
)
from cpsverify.semantics.transition_encoding import TransitionEncoding
from cpsverify.util.budget import Budget, BudgetExceededError

_FAST_PATH_WORK = 150
_MAX_LOCATIONS = 300


def _find_inductive_subset(
    query: ReachabilityQuery, constraints: Iterable[LinearConstraint], budget: Budget
) -> Formula | None:
    """Return the inductive candidates if they exclude the bad states. Irrelevant jumps are removed first."""
    goals = get_conjuncts(negate_formula(query.bad))
    avoided = [negate_formula(atom) for atom in iter_atoms(query.bad) if isinstance(atom, InMode)]
    candidates = [*goals, *avoided, *constraints]
    encoding = TransitionEncoding(remove_irrelevant_jumps(query.network, make_and(candidates)))
    by_term = {encoding.encode_formula(candidate): candidate for candidate in candidates}
    with use_solver_budget(budget) as solver_budget:
        lemmas = find_invariants(encoding.interleaved_system, by_term, solver_budget)
    return (
        make_and(map(by_term.__getitem__, lemmas)) if set(map(encoding.encode_formula, goals)) <= set(lemmas) else None
    )


def run_houdini(query: ReachabilityQuery, budget: Budget) -> EngineRun:
    """Try location-independent candidates, starting with the likeliest ones on a small separate budget."""
    network = query.network
    with suppress(BudgetExceededError):
        fast_path_budget = Budget(work=_FAST_PATH_WORK + query.size / 4)
        if (preserved := find_preserved_constraints(network, fast_path_budget)) and (
            invariant := _find_inductive_subset(query, preserved, fast_path_budget)
        ):
            return invariant
    yield None
    yield from wait_for_budget(budget, query.size / 5)
    constraints = [*infer_syntactic_bounds(network), *collect_candidates(network, query.bad)]
    return (yield from retry_until_complete(partial(_find_inductive_subset, query, constraints, budget)))


def _compute_template_invariant(
    query: ReachabilityQuery, budget: Budget
) -> Resumable[tuple[TemplatePolyhedraAnalysis, Formula]]:
    if query.template_analysis is None:
        yield from wait_for_polyhedra_budget(query, budget)
        query.template_analysis = yield from retry_until_complete(
            partial(TemplatePolyhedraAnalysis, query.network, query.bad, budget)
        )
    return query.template_analysis, (
        yield from retry_until_complete(partial(query.template_analysis.compute_fixpoint, budget))
    )


def run_template_polyhedra(query: ReachabilityQuery, budget: Budget) -> Resumable[Formula | None]:
    """Return the per-location template invariant if it excludes the bad states, else None."""
    analysis, invariant = yield from _compute_template_invariant(query, budget)
    for location, region in analysis.regions.items():
        if (yield from retry_until_complete(partial(has_bad_state, location, region, query.bad, budget))):
            return None
    return invariant


def generate_lemmas(query: ReachabilityQuery, budget: Budget) -> Resumable[list[Formula]]:
    """Return the template invariant of the network or, above _MAX_LOCATIONS locations, of each automaton."""
    automata = query.network.automata
    if len(automata) == 1 or prod(len(automaton.modes) for automaton in automata) <= _MAX_LOCATIONS:
        return [(yield from _compute_template_invariant(query, budget))[1]]
    lemmas = []
    for index in range(len(automata)):
        network_slice = query.slicer.compute_slice([index])
        _, invariant = yield from _compute_template_invariant(
            ReachabilityQuery(network_slice.network, weaken_atoms(network_slice, query.bad)), budget
        )
        lemmas.append(lift_invariant(network_slice, invariant))
    return lemmas
