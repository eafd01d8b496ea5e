"""Lowers expressions over the state to linear expressions, constraints and formulas.

Negation is pushed down to the comparisons. `abs`, `min` and `max` of variables need no extra variable: `e + max(a, b)
<= 0` is `e + a <= 0 and e + b <= 0`, and with a minus sign it is the disjunction. Where a case split is not
possible they become applications, as every other nonlinear operation does (`model.real_terms`).
"""

from collections.abc import Iterator

from cpsverify.arithmetic.polynomial import Coefficient, Polynomial
from cpsverify.lowering.evaluation import (
    RELATIONS,
    IndexScope,
    ParameterEvaluator,
    RawConstraint,
    apply_connective,
    format_scope,
)
from cpsverify.model.errors import InputError, SourceLocation
from cpsverify.model.expressions import (
    Aggregate,
    Expression,
    Indexed,
    ModeTest,
    Operation,
    Variable,
    format_instance_name,
)
from cpsverify.model.linear import (
    EQ,
    FALSE,
    LE,
    LT,
    TRUE,
    TRUE_CONSTRAINT,
    Formula,
    InMode,
    LinearConstraint,
    Relation,
    make_and,
    make_or,
    negate_formula,
    to_primed,
)
from cpsverify.model.real_terms import RealTerm, apply_operator

MAX_CASES = 20_000
MAX_EXTREMA = 100
_DUAL = {"and": "or", "or": "and"}
CONTRADICTION = RawConstraint({}, LT, 0)


class LinearExpression:
    """A linear combination of variables, plus a constant, plus scaled maxima of other expressions."""

    __slots__ = ("coefficients", "constant", "maxima")

    def __init__(self) -> None:
        self.coefficients: dict[str, Coefficient] = {}
        self.constant: Coefficient = 0
        self.maxima: list[tuple[Coefficient, list[LinearExpression]]] = []

    def add_scaled(self, other: LinearExpression, scale: Coefficient) -> LinearExpression:
        for name, coefficient in other.coefficients.items():
            self.coefficients[name] = self.coefficients.get(name, 0) + scale * coefficient
        self.constant += scale * other.constant
        self.maxima += [(scale * coefficient, alternatives) for coefficient, alternatives in other.maxima]
        return self

    @staticmethod
    def from_real_term(term: RealTerm) -> LinearExpression:
        expression = LinearExpression()
        expression.coefficients, expression.constant = dict(term.weights), term.constant
        return expression

    def __neg__(self) -> LinearExpression:
        return LinearExpression().add_scaled(self, -1)

    def to_constraint(self, relation: Relation) -> RawConstraint:
        return RawConstraint(self.coefficients, relation, -self.constant)


class ExpressionLowering:
    def __init__(self, evaluator: ParameterEvaluator) -> None:
        self.evaluator = evaluator
        self._automaton_indices: dict[tuple[str, tuple[int, ...]], int] = {}
        self._case_count = 0
        # The flowpipes take abs, min and max as they are, so that a guard and an invariant share their terms.
        self._splits_cases = evaluator.template.is_linear

    def find_automaton_index(self, name: str, indices: tuple[int, ...]) -> int | None:
        """Return the instance's index in the network, or None if there is no such instance."""
        if not self._automaton_indices:
            for automaton in self.evaluator.template.automata.values():
                for scope in self.evaluator.enumerate_scopes(automaton.index_ranges, {}):
                    self._automaton_indices[automaton.name, tuple(scope.values())] = len(self._automaton_indices)
        return self._automaton_indices.get((name, indices))

    def evaluate_indices(self, node: Indexed, scope: IndexScope) -> tuple[int, ...]:
        return tuple([self.evaluator.evaluate_integer(index, scope) for index in node.indices])

    def _resolve_owner(self, node: Indexed, scope: IndexScope) -> tuple[str, int]:
        indices = self.evaluate_indices(node, scope)
        name, automaton_index = format_instance_name(node.name, indices), self.find_automaton_index(node.name, indices)
        if automaton_index is None:
            message = f"{name} is out of range; keep the index within the `each` of {node.name}"
            raise InputError(message + format_scope(scope), node.location)
        return name, automaton_index

    def lower_variable(self, node: Variable, scope: IndexScope) -> str:
        name = f"{self._resolve_owner(node.owner, scope)[0]}.{node.name}" if node.owner else node.name
        return to_primed(name) if node.rate else name

    def lower_expression(self, node: Expression, scope: IndexScope) -> LinearExpression:
        expression = LinearExpression()
        self._accumulate_term(expression, node, 1, scope)
        return expression

    def lower_real_term(self, node: Expression, scope: IndexScope) -> RealTerm:
        expression = self.lower_expression(node, scope)
        return self.evaluator.to_real_term(expression.coefficients, expression.constant)

    def _accumulate_term(
        self, total: LinearExpression, node: Expression, scale: Coefficient, scope: IndexScope
    ) -> None:
        if not node.reads_state:
            value = self.evaluator.evaluate_number(node, scope)
            value = value if scale == 1 else -value if scale == -1 else value * scale
            total.constant = total.constant + value if total.constant else value
        elif isinstance(node, Variable):
            name = self.lower_variable(node, scope)
            total.coefficients[name] = total.coefficients.get(name, 0) + scale
        else:
            assert isinstance(node, Operation | Aggregate)
            self._accumulate_operation(total, node, scale, scope)

    def _accumulate_operation(
        self, total: LinearExpression, node: Operation | Aggregate, scale: Coefficient, scope: IndexScope
    ) -> None:
        if isinstance(node, Aggregate) or node.operator == "+":
            for summand, summand_scope in self.evaluator.expand_operands(node, scope):
                self._accumulate_term(total, summand, scale, summand_scope)
        elif node.operator == "neg":
            self._accumulate_term(total, node.operands[0], -scale, scope)
        elif node.operator == "*" and not all(operand.reads_state for operand in node.operands):
            factor, state_operand = sorted(node.operands, key=lambda operand: operand.reads_state)
            scale = self.evaluator.multiply_coefficients(
                scale, self.evaluator.evaluate_number(factor, scope), node.location
            )
            self._accumulate_term(total, state_operand, scale, scope)
        elif node.operator not in ("abs", "min", "max") or not self._splits_cases:
            operands = [self.lower_real_term(operand, scope) for operand in node.operands]
            total.add_scaled(LinearExpression.from_real_term(apply_operator(node.operator, operands)), scale)
        else:
            alternatives = [self.lower_expression(operand, scope) for operand in node.operands]
            if node.operator == "min":
                total.maxima.append((-scale, [-alternative for alternative in alternatives]))
            else:
                total.maxima.append(
                    (scale, alternatives if node.operator == "max" else [alternatives[0], -alternatives[0]])
                )

    def _lower_comparison(
        self, node: Operation, scope: IndexScope, positive: bool
    ) -> tuple[LinearExpression, Relation]:
        """Return the comparison, or the negation of an inequality, as `difference relation 0`."""
        difference, sign, relation = LinearExpression(), 1 if positive else -1, RELATIONS[node.operator]
        self._accumulate_term(difference, node.operands[0], sign, scope)
        self._accumulate_term(difference, node.operands[1], -sign, scope)
        return difference, relation if positive or relation is EQ else LT if relation is LE else LE

    def lower_formula(self, node: Expression, scope: IndexScope, positive: bool = True) -> Formula:
        """Lower `node`, or its negation if `positive` is false."""
        if not node.reads_state:
            condition = self.evaluator.evaluate_condition(node, scope)
            return condition if positive else negate_formula(condition)
        if isinstance(node, ModeTest):
            return InMode(self._resolve_owner(node.owner, scope)[1], frozenset([node.mode]), positive)
        assert isinstance(node, Operation | Aggregate)
        if isinstance(node, Aggregate) or node.operator in _DUAL:
            subformulas = (
                self.lower_formula(operand, operand_scope, positive)
                for operand, operand_scope in self.evaluator.expand_operands(node, scope)
            )
            return apply_connective(node.operator if positive else _DUAL[node.operator], subformulas)
        if node.operator == "not":
            return self.lower_formula(node.operands[0], scope, not positive)
        difference, relation = self._lower_comparison(node, scope, positive)
        self._case_count = 0
        if relation is EQ and not positive:
            return make_or(
                [
                    self._compare_with_zero(difference, LT, node.location),
                    self._compare_with_zero(-difference, LT, node.location),
                ]
            )
        return self._compare_with_zero(difference, relation, node.location)

    def _compare_with_zero(self, expression: LinearExpression, relation: Relation, location: SourceLocation) -> Formula:
        if not expression.maxima:
            return self.evaluator.build_atom(*expression.to_constraint(relation))
        if relation is EQ:
            return make_and(
                [self._compare_with_zero(expression, LE, location), self._compare_with_zero(-expression, LE, location)]
            )
        remainder = LinearExpression().add_scaled(expression, 1)
        scale, alternatives = remainder.maxima.pop()
        self._case_count += len(alternatives)
        if self._case_count > MAX_CASES or len(expression.maxima) > MAX_EXTREMA:
            message = f"abs, min and max split this into more than the limit of {MAX_CASES:,} cases"
            raise InputError(f"{message}; use fewer in one comparison", location)
        cases = [
            self._compare_with_zero(
                LinearExpression().add_scaled(remainder, 1).add_scaled(alternative, scale), relation, location
            )
            for alternative in alternatives
        ]
        return make_or(
            make_and([condition, make_and(cases) if sign >= 0 else make_or(cases)])
            for sign, condition in self.get_sign_cases(scale)
        )

    def get_sign_cases(self, value: Coefficient) -> list[tuple[int, Formula]]:
        """Return each possible sign of `value`, with the condition under which it applies."""
        if not isinstance(value, Polynomial):
            return [((value > 0) - (value < 0), TRUE)]
        build_atom = self.evaluator.build_atom
        cases = [(1, build_atom({}, LT, value)), (0, build_atom({}, EQ, value)), (-1, build_atom({}, LT, -value))]
        return [case for case in cases if case[1] != FALSE]

    def lower_conjuncts(self, node: Expression, scope: IndexScope, positive: bool = True) -> Iterator[RawConstraint]:
        """Yield the conjuncts of a flow or invariant, resolving its disjunctions by the parameter values."""
        if not node.reads_state:
            if not self._decide_condition(node, scope, positive):
                yield CONTRADICTION
            return
        assert isinstance(node, Operation | Aggregate)
        if isinstance(node, Operation) and node.operator in RELATIONS:
            difference, relation = self._lower_comparison(node, scope, positive)
            yield difference.to_constraint(relation)
        elif isinstance(node, Operation) and node.operator == "not":
            yield from self.lower_conjuncts(node.operands[0], scope, not positive)
        elif (node.operator == "and") == positive:
            for operand, operand_scope in self.evaluator.expand_operands(node, scope):
                yield from self.lower_conjuncts(operand, operand_scope, positive)
        else:
            # The reader lets only one side of a disjunction read the state.
            assert isinstance(node, Operation)
            *conditions, state_operand = sorted(node.operands, key=lambda operand: operand.reads_state)
            if not any(self._decide_condition(condition, scope, positive) for condition in conditions):
                yield from self.lower_conjuncts(state_operand, scope, positive)

    def _decide_condition(self, node: Expression, scope: IndexScope, positive: bool) -> bool:
        condition = self.evaluator.evaluate_condition(node, scope)
        if condition not in (TRUE, FALSE):
            message = "these values are too close to compare, and a flow or invariant depends on it"
            raise InputError(f"{message}; leave a margin", getattr(node, "location", self.evaluator.template.location))
        return (condition == TRUE) == positive

    def lower_invariant(self, node: Expression, scope: IndexScope) -> tuple[LinearConstraint, ...]:
        return deduplicate_constraints(
            self.evaluator.build_invariant_constraints(list(self.lower_conjuncts(node, scope)))
        )

    def lower_flow(self, node: Expression, scope: IndexScope) -> tuple[LinearConstraint, ...]:
        return deduplicate_constraints(self.evaluator.build_flow_constraints(list(self.lower_conjuncts(node, scope))))


def deduplicate_constraints(constraints: list[LinearConstraint]) -> tuple[LinearConstraint, ...]:
    unique_constraints = dict.fromkeys(constraints)
    unique_constraints.pop(TRUE_CONSTRAINT, None)
    return tuple(unique_constraints)
