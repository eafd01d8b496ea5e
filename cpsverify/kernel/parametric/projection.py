"""Eliminates variables from a feasibility claim by Fourier-Motzkin elimination, while that keeps it small.

One vertex is a solution only in part of the region where there is one. Elimination is exact wherever the variable's
coefficients have the signs that they have at the seed. Invariant: where the collected conditions hold, a solution of
the result extends to one of the input.
"""

from collections.abc import Callable, Iterable
from itertools import product
from typing import NamedTuple

from cpsverify.arithmetic.polynomial import Coefficient, Polynomial, get_terms, make_parametric_constraint, to_primitive
from cpsverify.arithmetic.sign_condition import SignCondition
from cpsverify.kernel.parametric.farkas import ConditionCollector, FarkasOracle, combine_constraints
from cpsverify.model.linear import LE, LT, LinearConstraint, negate_constraint

_MAX_GROWTH = 4
_MAX_PAIR_TERMS = 40
_MAX_PARAMETRIC_CONSTRAINTS = 40

_Bounds = list[tuple[LinearConstraint, Coefficient]]
"""Constraints, each with its coefficient of one variable."""


class _Elimination(NamedTuple):
    """Replaces the `bounds` of a variable by the combinations of `pairs`, which is valid under `conditions`."""

    bounds: _Bounds
    pairs: list[tuple[tuple[LinearConstraint, Coefficient], tuple[LinearConstraint, Coefficient]]]
    conditions: list[SignCondition]

    @property
    def growth(self) -> int:
        return len(self.pairs) - len(self.bounds)


def check_projection(constraints: Iterable[LinearConstraint], collector: ConditionCollector) -> bool:
    """Return True if the inequalities `constraints` are feasible wherever the collected conditions hold."""
    remaining = eliminate_variables(constraints, lambda _: True, collector)
    return remaining is not None and (not remaining or collector.check_feasible(remaining))


def eliminate_variables(
    constraints: Iterable[LinearConstraint], is_eliminable: Callable[[str], object], collector: ConditionCollector
) -> list[LinearConstraint] | None:
    """Return the constraints that are left, which may still read such variables; None if they are contradictory."""
    system, conditions = dict.fromkeys(constraints), list[SignCondition]()
    while elimination := _choose_elimination(system, is_eliminable, collector.oracle):
        conditions += elimination.conditions
        for constraint, _ in elimination.bounds:
            del system[constraint]
        for (low, low_weight), (high, high_weight) in elimination.pairs:
            total = combine_constraints([(low, high_weight), (high, -low_weight)])
            bound, *weights = to_primitive([total.bound, *(weight for _, weight in total.terms)])
            terms = dict(zip(dict(total.terms), weights, strict=True))
            system[make_parametric_constraint(terms, max(low.relation, high.relation), bound)] = None
    conditions += [SignCondition(relation, bound) for terms, relation, bound in system if not terms]
    return [constraint for constraint in system if constraint.terms] if collector.add_conditions(conditions) else None


def _choose_elimination(
    system: Iterable[LinearConstraint], is_eliminable: Callable[[str], object], oracle: FarkasOracle
) -> _Elimination | None:
    """Prefer an equation, and then a variable whose coefficients are numbers, since those add no condition."""
    occurrences: dict[str, _Bounds] = {}
    for constraint in system:
        for name, weight in constraint.terms:
            occurrences.setdefault(name, []).append((constraint, weight))
    constant, parametric = list[_Elimination](), list[_Bounds]()
    for bounds in (occurrences[name] for name in filter(is_eliminable, occurrences)):
        numeric = [bound for bound in bounds if not isinstance(bound[1], Polynomial)]
        pairs = list(product([b for b in numeric if b[1] < 0], [b for b in numeric if b[1] > 0]))  # type: ignore[operator]
        for low, high in pairs:
            if _is_equation(low[0], high[0]):
                return _Elimination(bounds, [(bound, high) for bound in bounds if bound not in (low, high)], [])
        if len(numeric) < len(bounds):
            parametric.append(bounds)
        elif (elimination := _Elimination(bounds, pairs, [])).growth <= -2:
            return elimination
        elif elimination.growth <= _MAX_GROWTH:
            constant.append(elimination)
    if not constant and sum(map(len, parametric)) <= _MAX_PARAMETRIC_CONSTRAINTS:
        constant = list(filter(None, (_split_by_sign(bounds, oracle) for bounds in parametric)))
    return min(constant, key=lambda elimination: elimination.growth, default=None)


def _split_by_sign(bounds: _Bounds, oracle: FarkasOracle) -> _Elimination | None:
    """Return the elimination for the signs at the seed, if it keeps the system and its polynomials small."""
    lower, upper = ([bound for bound in bounds if oracle.get_sign(bound[1]) == sign] for sign in (-1, 1))
    pairs, conditions = list(product(lower, upper)), []
    if len(lower) + len(upper) < len(bounds) or len(pairs) - len(bounds) > _MAX_GROWTH:
        return None
    if any(_count_terms(low) * _count_terms(high) > _MAX_PAIR_TERMS for (low, _), (high, _) in pairs):
        return None
    for sign, side, opposite in ((-1, lower, upper), (1, upper, lower)):
        # A coefficient may vanish if the pair with a constant one then retains the rest of its constraint.
        relation = LT if all(isinstance(weight, Polynomial) for _, weight in opposite) else LE
        conditions += [SignCondition(relation, sign * weight) for _, weight in side]
    return _Elimination(bounds, pairs, conditions)


def _count_terms(constraint: LinearConstraint) -> int:
    return max(len(get_terms(value)) for value in (constraint.bound, *dict(constraint.terms).values()))


def _is_equation(low: LinearConstraint, high: LinearConstraint) -> bool:
    is_similar = low.relation is high.relation is LE and len(low.terms) == len(high.terms)
    return is_similar and negate_constraint(low)[0]._replace(relation=LE) == high
