"""Generalizes one solution of a formula to a cube of states that all have a solution.

Traversing the terms along the branches that the solution takes gives an implicant of Boolean literals and
linear constraints. Non-state variables are then eliminated by model-based projection (Komuravelli,
Gurfinkel and Chaki, 2014). Invariant: the constraints hold in the solution and imply satisfiability.
"""

from collections.abc import Iterable, Mapping
from fractions import Fraction

from cpsverify.engines.smt.linear_constraints import ConstraintTable, combine_constraints
from cpsverify.model.linear import EQ, LE, LT, LinearConstraint, Rational, Relation, make_constraint, to_inequalities
from cpsverify.model.terms import Op, Sort, Term, Value, not_

_CONSTANT_KEY = ""
Coefficients = dict[str, Rational]
"""A linear expression: the coefficient of each variable's key, and the constant under the empty key."""


def _sum_weighted(*weighted: tuple[Rational, Coefficients]) -> Coefficients:
    total: Coefficients = {}
    for factor, expression in weighted:
        for key, coefficient in expression.items():
            total[key] = total.get(key, 0) + factor * coefficient
    return total


class _Implicant:
    """Literals and linear constraints that imply the values that terms have in one solution."""

    def __init__(self, table: ConstraintTable, values: Mapping[Term, Value]) -> None:
        self.booleans: list[Term] = []
        self.constraints: dict[LinearConstraint, None] = {}
        self._constraint_table = table
        self._values = values
        self._expressions: dict[Term, Coefficients] = {}
        self._visited: set[Term] = set()
        self._pending: list[Term] = []

    def justify_terms(self, roots: Iterable[Term]) -> None:
        values, visited, pending = self._values, self._visited, self._pending
        pending += roots
        while pending:
            term = pending.pop()
            if term in visited:
                continue
            visited.add(term)
            op, args = term.op, term.args
            if op is Op.VAR:
                self.booleans.append(term)
            elif op is Op.ITE:
                pending += args[0], args[1 if values[args[0]] else 2]
            elif op is (Op.OR if values[term] else Op.AND):
                controlling_args = [arg for arg in args if values[arg] == values[term]]
                if visited.isdisjoint(controlling_args):
                    pending.append(controlling_args[0])
            elif args and args[0].sort is not Sort.BOOL:
                self._add_comparison(term)
            else:
                pending += args

    def _add_comparison(self, atom: Term) -> None:
        left, right = atom.args
        relation = {Op.EQ: EQ, Op.LE: LE, Op.LT: LT}[atom.op]
        if not self._values[atom]:
            relation = LE if relation is LT else LT
            if self._values[left] >= self._values[right]:
                left, right = right, left
        self._add_constraint(
            _sum_weighted((1, self._linearize_term(left)), (-1, self._linearize_term(right))), relation
        )

    def _add_constraint(self, expression: Coefficients, relation: Relation) -> None:
        bound = -expression.pop(_CONSTANT_KEY, 0)
        self.constraints[self._constraint_table.tighten_bound(make_constraint(expression, relation, bound))] = None

    def _linearize_term(self, root: Term) -> Coefficients:
        expressions, stack = self._expressions, [root]
        while stack:
            term = stack[-1]
            operands = term.args
            if term.op is Op.ITE:
                operands = (operands[1 if self._values[operands[0]] else 2],)
            if missing := [operand for operand in operands if operand not in expressions]:
                stack += missing
            elif stack.pop() not in expressions:
                expressions[term] = self._linearize_operation(term, [expressions[operand] for operand in operands])
        return expressions[root]

    def _linearize_operation(self, term: Term, operands: list[Coefficients]) -> Coefficients:
        match term.op:
            case Op.CONST:
                return {_CONSTANT_KEY: term.value}
            case Op.VAR | Op.NEXT:
                return {self._constraint_table.get_key(term): 1}
            case Op.ITE:
                self._pending.append(term.args[0])
                return operands[0]
            case Op.ADD | Op.TO_REAL:
                return _sum_weighted(*[(1, operand) for operand in operands])
            case Op.SUB:
                return _sum_weighted((1, operands[0]), (-1, operands[1]))
            case Op.MUL:
                fixed = 0 if term.args[0].op is Op.CONST else 1
                return _sum_weighted((self._fix_value(term.args[fixed]), operands[1 - fixed]))
            case Op.TO_INT:
                return self._fix_quotient(operands[0], 1)
        divisor = self._fix_value(term.args[1])
        if not divisor:
            return {}
        if term.op is Op.DIVIDE:
            return _sum_weighted((1 / Fraction(divisor), operands[0]))
        quotient = self._fix_quotient(operands[0], divisor)
        return quotient if term.op is Op.DIV else _sum_weighted((1, operands[0]), (-divisor, quotient))

    def _fix_value(self, term: Term) -> Rational:
        """Constrain `term` to its value, so that a product or quotient with it is linear, and return that value."""
        value = self._values[term]
        self._add_constraint(_sum_weighted((1, self._expressions[term]), (-value, {_CONSTANT_KEY: 1})), EQ)
        return value

    def _fix_quotient(self, dividend: Coefficients, divisor: Rational) -> Coefficients:
        """Return the integer quotient, and constrain `dividend` to the interval on which it is constant."""
        terms = self._constraint_table.terms
        value = sum(coefficient * (self._values[terms[key]] if key else 1) for key, coefficient in dividend.items())
        modulus = divisor if divisor > 0 else -divisor
        multiple = value - value % modulus
        self._add_constraint(_sum_weighted((-1, dividend), (multiple, {_CONSTANT_KEY: 1})), LE)
        self._add_constraint(_sum_weighted((1, dividend), (-multiple - modulus, {_CONSTANT_KEY: 1})), LT)
        return {_CONSTANT_KEY: multiple // divisor}


def _eliminate_variable(
    key: str, constraints: list[LinearConstraint], table: ConstraintTable, point: Mapping[str, Rational]
) -> list[LinearConstraint]:
    """Project the variable `key` out of `constraints`, all of which contain it, guided by `point`."""
    coefficients = {constraint: dict(constraint.terms)[key] for constraint in constraints}
    is_real = table.terms[key].sort is Sort.REAL
    solvable = [
        constraint
        for constraint in constraints
        if is_real or (abs(coefficients[constraint]) == 1 and table.is_integral(constraint))
    ]
    pivot = next((constraint for constraint in solvable if constraint.relation is EQ), None)
    if pivot is None and all(constraint.relation is not EQ for constraint in constraints):
        lower_bounds = [constraint for constraint in constraints if coefficients[constraint] < 0]
        if len(lower_bounds) in (0, len(constraints)):
            return []
        if len(solvable) == len(constraints):

            def compute_slack(constraint: LinearConstraint) -> tuple[Fraction, bool]:
                margin = constraint.bound - sum(factor * point[name] for name, factor in constraint.terms)
                return Fraction(margin, -coefficients[constraint]), constraint.relation is LE

            pivot = min(lower_bounds, key=compute_slack)
    if pivot is None:
        pivot = make_constraint({key: 1}, EQ, point[key])
        coefficients[pivot] = pivot.terms[0][1]
    sign = 1 if coefficients[pivot] > 0 else -1
    combined = []
    for constraint in constraints:
        relation = constraint.relation
        if pivot.relation is LT:
            relation = LT if coefficients[constraint] > 0 else LE
        combined.append(
            combine_constraints(abs(coefficients[pivot]), constraint, -sign * coefficients[constraint], pivot, relation)
        )
    return [table.tighten_bound(constraint) for constraint in combined]


def project_to_cube(
    formulas: Iterable[Term], values: Mapping[Term, Value], state_indices: Mapping[Term, int], table: ConstraintTable
) -> tuple[Term, ...]:
    """Return literals over the variables of `state_indices`, in that order. `values` has each subterm's value."""
    implicant = _Implicant(table, values)
    implicant.justify_terms(formulas)
    constraints = list(implicant.constraints)
    point = {key: values[table.terms[key]] for constraint in constraints for key, _ in constraint.terms}
    for key in [key for key in point if table.terms[key] not in state_indices]:
        involved = [constraint for constraint in constraints if any(name == key for name, _ in constraint.terms)]
        constraints = [constraint for constraint in constraints if constraint not in involved] + _eliminate_variable(
            key, involved, table, point
        )
    tightest: dict[tuple[tuple[str, int], ...], LinearConstraint] = {}
    for inequality in sorted(
        {inequality for constraint in constraints if constraint.terms for inequality in to_inequalities(constraint)},
        key=_rank_loosest_first,
    ):
        tightest[inequality.terms] = inequality
    booleans = sorted(
        (variable for variable in implicant.booleans if variable in state_indices), key=state_indices.__getitem__
    )
    return (
        *[table.to_literal(constraint) for constraint in tightest.values()],
        *[variable if values[variable] else not_(variable) for variable in booleans],
    )


def _rank_loosest_first(constraint: LinearConstraint) -> tuple[object, ...]:
    return len(constraint.terms), constraint.terms, -constraint.bound, constraint.relation
