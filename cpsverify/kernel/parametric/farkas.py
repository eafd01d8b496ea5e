"""Reduces (in)feasibility of constraints with polynomial coefficients to sign conditions on polynomials.

Constraints are infeasible wherever a non-negative combination is a contradiction (Farkas, 1902). They are
feasible wherever substituting some of them as equations leaves only true comparisons of constants. An
untrusted oracle proposes the multipliers and the equations: a bad proposal costs time, never soundness.

Invariant: each claim that a collector has accepted holds at all parameter values that satisfy its conditions.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol

from cpsverify.arithmetic.polynomial import Coefficient, Polynomial, get_terms, make_parametric_constraint
from cpsverify.arithmetic.sign_condition import SignCondition
from cpsverify.kernel.errors import CertificateError
from cpsverify.model.linear import EQ, LE, LT, LinearConstraint, Relation
from cpsverify.model.real_terms import Application

MARGIN = "@margin"
"""The auxiliary variable for the slack of a solution in the strict constraints."""

_MAX_TERMS = 400


def require(is_valid: object, message: str) -> None:
    if not is_valid:
        raise CertificateError(message)


class FarkasCertificate(NamedTuple):
    """The combination by `multipliers` is 0 <= a negative number, or 0 < 0 if it includes `strict`."""

    multipliers: Mapping[LinearConstraint, Coefficient]
    strict: LinearConstraint | None = None


class LemmaIndex:
    """Farkas certificates, each indexed by its last constraint, which should be the least common."""

    def __init__(self, lemmas: Iterable[FarkasCertificate] = ()) -> None:
        self._lemmas: dict[LinearConstraint, list[FarkasCertificate]] = {}
        for lemma in lemmas:
            self.add_lemma(lemma)

    def add_lemma(self, lemma: FarkasCertificate) -> None:
        self._lemmas.setdefault(list(lemma.multipliers)[-1], []).append(lemma)

    def find_lemma(self, constraints: Sequence[LinearConstraint]) -> FarkasCertificate | None:
        """Return a certificate that uses only `constraints`."""
        available = dict.fromkeys(constraints).keys()
        candidates = (lemma for constraint in reversed(available) for lemma in self._lemmas.get(constraint, ()))
        return next((lemma for lemma in candidates if lemma.multipliers.keys() <= available), None)


class FarkasOracle(Protocol):
    def find_certificate(self, constraints: Sequence[LinearConstraint]) -> FarkasCertificate | None: ...

    def find_vertex(self, constraints: Sequence[LinearConstraint]) -> Sequence[int] | None:
        """Return the indices of constraints that, as equations, give a solution with a positive MARGIN."""

    def get_sign(self, value: Coefficient) -> int: ...


def combine_constraints(
    multipliers: Iterable[tuple[LinearConstraint, Coefficient]], relation: Relation = LE
) -> LinearConstraint:
    total: dict[str, Coefficient] = {}
    bound: Coefficient = 0
    for constraint, multiplier in multipliers:
        for name, coefficient in constraint.terms:
            total[name] = total.get(name, 0) + multiplier * coefficient
        bound += multiplier * constraint.bound
    return make_parametric_constraint(total, relation, bound)


def get_coefficient(constraint: LinearConstraint, name: str) -> Coefficient:
    return next((weight for other, weight in constraint.terms if other == name), 0)


def derive_conditions(certificate: FarkasCertificate) -> list[SignCondition]:
    """Return the conditions under which `certificate` is valid. The last one makes its sum a contradiction."""
    total = combine_constraints(certificate.multipliers.items())
    conditions = [SignCondition(LE, weight) for weight in certificate.multipliers.values()]
    conditions += [SignCondition(EQ, residual) for _, residual in total.terms]
    if certificate.strict is not None and certificate.strict.relation is LT:
        conditions += [
            SignCondition(LT, certificate.multipliers.get(certificate.strict, 0)),
            SignCondition(LE, -total.bound),
        ]
    else:
        conditions.append(SignCondition(LT, -total.bound))
    return conditions


class ConditionCollector:
    """Collects the sign conditions of the claims that it accepts. All constraints must be inequalities.

    `lemmas` and `vertices` record the oracle's answers, from which a certificate repeats the same claims.
    """

    def __init__(self, oracle: FarkasOracle) -> None:
        self.oracle = oracle
        self.conditions: dict[SignCondition, None] = {}
        self.lemmas: dict[frozenset[LinearConstraint], FarkasCertificate] = {}
        self.vertices: list[Sequence[int] | None] = []

    def add_conditions(self, conditions: Sequence[SignCondition]) -> bool:
        """Add those of `conditions` that read a symbol. Return False, and add none, if a constant one is false."""
        symbolic: dict[SignCondition, None] = {}
        for condition in conditions:
            if isinstance(value := condition.value, Polynomial):
                symbolic[condition] = None
            elif not condition.allows_sign((value.numerator > 0) - (value.numerator < 0)):
                return False
        self.conditions |= symbolic
        return True

    def check_infeasible(self, constraints: Sequence[LinearConstraint]) -> bool:
        """Return True if `constraints` are infeasible wherever the collected conditions hold."""
        certificate = self.oracle.find_certificate(constraints)
        if certificate is None or not (support := frozenset(certificate.multipliers)).issubset(constraints):
            return False
        if support in self.lemmas:
            return True
        if not self.add_conditions(derive_conditions(certificate)):
            return False
        self.lemmas[support] = certificate
        return True

    def check_feasible(self, constraints: Sequence[LinearConstraint]) -> bool:
        """Return True if `constraints` are feasible wherever the collected conditions hold."""
        if any(isinstance(name, Application) for constraint in constraints for name, _ in constraint.terms):
            return False
        system = list(dict.fromkeys(map(_add_margin, constraints)))
        system += [make_parametric_constraint({MARGIN: -1}, LT, 0), make_parametric_constraint({MARGIN: 1}, LE, 1)]
        tight = self.oracle.find_vertex(system)
        self.vertices.append(tight)
        if tight is None:
            return False
        # The upper bound on MARGIN only ensures that a vertex exists; a solution need not satisfy it.
        remaining = {key: constraint for key, constraint in enumerate(system) if key in tight or key < len(system) - 1}
        pending, conditions = set(tight), []
        while pending:
            index = min(pending, key=lambda key: (_get_pivot_cost(remaining[key]), key))
            pending.remove(index)
            if (pivot := self._eliminate_variable(remaining, index)) is not None:
                conditions.append(SignCondition(LT, pivot))
            if any(len(get_terms(constraint.bound)) > _MAX_TERMS for constraint in remaining.values()):
                return False
        # The remaining variables take the value 0.
        return self.add_conditions(
            conditions + [SignCondition(constraint.relation, constraint.bound) for constraint in remaining.values()]
        )

    def _eliminate_variable(self, constraints: dict[int, LinearConstraint], index: int) -> Coefficient | None:
        """Solve the non-strict constraint `index` for a variable. Return the factor that must be positive."""
        equation = constraints[index]
        choices = sorted(equation.terms, key=lambda term: isinstance(term[1], Polynomial))
        pivot = next(((*term, sign) for term in choices if (sign := self.oracle.get_sign(term[1]))), None)
        if pivot is None or equation.relation is not LE:
            return None
        name, weight, sign = pivot
        del constraints[index]
        for key, constraint in constraints.items():
            if factor := get_coefficient(constraint, name):
                constraints[key] = combine_constraints(
                    [(constraint, sign * weight), (equation, -sign * factor)], constraint.relation
                )
        return sign * weight


def _add_margin(constraint: LinearConstraint) -> LinearConstraint:
    if constraint.relation is EQ:
        raise ValueError("an equation must be given as two inequalities")
    return (
        constraint
        if constraint.relation is LE
        else make_parametric_constraint({**dict(constraint.terms), MARGIN: 1}, LE, constraint.bound)
    )


def _get_pivot_cost(constraint: LinearConstraint) -> tuple[bool, int]:
    """Prefer constant pivots and short constraints, which keep the polynomials small."""
    return all(isinstance(weight, Polynomial) for _, weight in constraint.terms), len(constraint.terms)
