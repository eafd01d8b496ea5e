"""Checks a finite engine's fixed point: a set of states that is to contain every reachable one.

The set proves an invariant if it contains the initial states, is closed under the transition relation, and implies the
invariant. The relation is rebuilt here from the system, so no search, chaining or abstraction is trusted.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from cpsverify.kernel.errors import CertificateError
from cpsverify.model.system import TransitionSystem
from cpsverify.model.terms import FALSE, Term, and_, encode_at_most_one, eq, get_conjuncts, make_next, not_
from cpsverify.solvers.bdd.encoding import BddEncoding
from cpsverify.solvers.bdd.manager import Bdd
from cpsverify.solvers.bdd.relational_product import Conjunct, RelationalProduct
from cpsverify.util.budget import Budget
lazy from cpsverify.kernel.offline.induction import check_inductive
lazy from cpsverify.solvers.smt.unrolling import make_domain_term


def check_state_set(
    system: TransitionSystem, encoding: BddEncoding, states: Bdd, invariants: Sequence[Term], budget: Budget
) -> None:
    """Raise CertificateError unless `states`, a BDD of `encoding`, proves all `invariants`."""
    if any(
        encoding.domains[variable] != domain for variable, domain in system.domains.items() if variable in encoding.bits
    ):
        raise CertificateError("the fixed point is encoded with other domains than the model's")
    manager = encoding.manager

    def encode_terms(terms: Iterable[Term]) -> list[Conjunct]:
        return [Conjunct(encoding.to_bdd(term), encoding.get_support(term)) for term in get_conjuncts(and_(*terms))]

    constraints = [
        Conjunct(encoding.make_domain_constraint(variable), set(encoding.bits[variable]))
        for variable in system.variables
    ]
    constraints = [
        conjunct for conjunct in constraints + encode_terms(system.constraints) if not conjunct.function.valid()
    ]

    def require_no_instant(candidates: Bdd, problem: str) -> None:
        for constraint in constraints:
            candidates &= constraint.function
        if candidates.satisfiable():
            raise CertificateError(f"the fixed point {problem}")

    require_no_instant(
        manager.make_and([~states, *(conjunct.function for conjunct in encode_terms([system.init]))]),
        "lacks an initial state",
    )
    if inferred := [variable for variable in system.updates if variable in system.inferred_domains]:
        declared = _remove_inferred_domains(system)
        is_in_domain = [make_domain_term(variable, system.domains[variable]) for variable in inferred]
        check_inductive(replace(declared, transitions=(FALSE,)), is_in_domain, 1, budget)
        invariants = [
            *invariants,
            *(make_domain_term(system.updates[variable], system.domains[variable]) for variable in inferred),
        ]
    for invariant in get_conjuncts(and_(*invariants)):
        require_no_instant(states & encoding.to_bdd(not_(invariant)), "violates an invariant")
    updates = [eq(make_next(variable), term) for variable, term in system.updates.items()]
    relation = [*encode_terms([*updates, *system.transitions]), *constraints]
    state_bits, next_bits = encoding.get_bits(system.state), encoding.get_bits(map(make_next, system.state))
    if states.exists(manager.make_cube(next_bits)) != states:
        raise CertificateError("the fixed point reads next-state variables")
    to_next = manager.make_substitution(
        {bit: manager.variables[new_bit] for bit, new_bit in zip(state_bits, next_bits, strict=True)}
    )
    to_current = manager.make_substitution(
        {bit: manager.variables[new_bit] for bit, new_bit in zip(next_bits, state_bits, strict=True)}
    )
    # A constraint on the state alone also restricts the successors, which keeps the image small.
    relation += [
        Conjunct(to_next(function), {bit + 1 for bit in support})
        for function, support in constraints
        if support <= set(state_bits)
    ]
    image = RelationalProduct(manager, relation, state_bits, encoding.get_bits(system.inputs))(
        states, reads_inputs=True
    )
    require_no_instant(to_current(image) & ~states, "is not closed under the transition relation")


def check_state_formula(system: TransitionSystem, states: Term, invariants: Sequence[Term], budget: Budget) -> None:
    """As `check_state_set`, for a term and with z3. It trusts the reader's `exclusions`."""
    exclusions = map(encode_at_most_one, system.exclusions)
    declared = replace(_remove_inferred_domains(system), constraints=(*system.constraints, *exclusions))
    is_in_domain = [
        make_domain_term(variable, system.domains[variable])
        for variable in system.state
        if variable in system.inferred_domains
    ]
    check_inductive(declared, [states, *is_in_domain, *invariants], 1, budget)


def _remove_inferred_domains(system: TransitionSystem) -> TransitionSystem:
    domains = {
        variable: domain for variable, domain in system.domains.items() if variable not in system.inferred_domains
    }
    return replace(system, domains=domains)
