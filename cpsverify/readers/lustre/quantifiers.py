"""Eliminates `forall` and `exists`.

A quantifier is expanded over the values that its types and its guards allow, which interval propagation finds. If
those are too many, and it is universal for a property, its variables become free constants (Skolemization).
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import product

from cpsverify.model.terms import (
    FALSE,
    TRUE,
    Op,
    Sort,
    Term,
    and_,
    const,
    get_conjuncts,
    implies,
    not_,
    or_,
    var,
)
from cpsverify.readers.lustre.declarations import DeclarationTranslator
from cpsverify.readers.lustre.parsing.syntax import Declaration, Expr
from cpsverify.readers.lustre.parsing.tokens import Token
from cpsverify.readers.lustre.scope import Scope
from cpsverify.readers.lustre.values import Range, Value

_MAX_EXPANSION = 4096
_UNBOUNDED = -math.inf, math.inf
_CONJUNCTIONS, _DISJUNCTIONS, _IMPLICATIONS = ("and", "and then"), ("or", "or else"), ("=>", "==>")
_COMPARISONS = ("<", "<=", "=", "<>", ">=", ">")
_PURE_OPERATORS = frozenset({"name", "literal", "field", "negate", "+", "-", "*", *_COMPARISONS})


def find_universal_quantifiers(expr: Expr, is_positive: bool = True) -> Iterator[Token]:
    """Yield the quantifiers that move to the front of `expr` as `forall`, or of its negation if not `is_positive`.

    The left operand of a lazy operator is excluded, since it is also the clock of the right one.
    """
    if expr.op == ("forall" if is_positive else "exists"):
        yield expr.token
    if expr.op in ("not", "=>"):
        yield from find_universal_quantifiers(expr.args[0], not is_positive)
    if expr.op in ("forall", "exists", "and", "or", "->"):
        operands = expr.args
    else:
        operands = expr.args[1:] if expr.op in ("if", "lazy if", "and then", "or else", *_IMPLICATIONS) else ()
    for operand in operands:
        yield from find_universal_quantifiers(operand, is_positive)


def _is_pure(expr: Expr) -> bool:
    """Return whether translating `expr` adds no state, instance or obligation."""
    return expr.op in _PURE_OPERATORS and all(map(_is_pure, expr.args))


class QuantifierEliminator:
    def __init__(self, translator: DeclarationTranslator, expr: Expr) -> None:
        self._translator, self._expr = translator, expr
        self._is_universal = expr.op == "forall"
        self._bounds: dict[Term, Range] = {}
        self._guards: list[Term] = []

    def translate_quantifier(self, scope: Scope) -> Term:
        values = self._collect_guards_of_quantifier(self._expr, scope)
        variables = [variable for value in values for variable in value.terms]
        if math.inf in map(self._count_values, variables):
            scope = replace(scope, index_premise=scope.index_premise or TRUE)
        self._propagate_guards()
        counts = [self._count_values(variable) for variable in variables]
        if 0 in counts:
            return const(self._is_universal)
        instance_count = math.inf if math.inf in counts else math.prod(counts)
        if instance_count > _MAX_EXPANSION and self._expr.token in scope.universal_quantifiers:
            return self._translate_instance(None, scope.share_instances())
        if instance_count == math.inf:
            raise self._expr.token.make_unsupported_error(
                "quantifiers over infinite types", "bound the variable with a subrange, or a guard such as i < 10"
            )
        self._translator.flattened.count_operations(int(instance_count), self._expr.token)
        scope = scope.share_instances()
        assignments = product(*map(self._list_values, variables))
        instances = [self._translate_instance(iter(assignment), scope) for assignment in assignments]
        return and_(*instances) if self._is_universal else or_(*instances)

    def _translate_instance(self, assignment: Iterator[Term] | None, scope: Scope) -> Term:
        """Translate the body with the scalars of `assignment` for the variables, or else with free constants."""
        translator, premise = self._translator, TRUE
        for declaration in self._expr.value:
            if assignment is None:
                value = translator.create_variable(declaration, "local", scope)
                translator.make_free(value, is_constant=True)
            else:
                lustre_type = translator.resolve_type(declaration.type, scope)
                value = Value(lustre_type, tuple([next(assignment) for _ in lustre_type.scalars]))
            if (premise := and_(premise, translator.build_type_predicate(value, value.type))) is FALSE:
                return const(self._is_universal)
            scope = translator.sample_scope(premise, scope) if premise is not TRUE else scope
            scope = scope.bind_name(declaration.name, value)
        body = translator.translate_term(self._expr.args[0], scope)
        return implies(premise, body) if self._is_universal else and_(premise, body)

    def _count_values(self, variable: Term) -> float:
        low, high = (0, 1) if variable.sort is Sort.BOOL else self._bounds.get(variable, _UNBOUNDED)
        return max(0, high - low + 1)

    def _list_values(self, variable: Term) -> list[Term]:
        if variable.sort is Sort.BOOL:
            return [FALSE, TRUE]
        low, high = self._bounds[variable]
        return [const(value) for value in range(int(low), int(high) + 1)]

    def _collect_guards_of_quantifier(self, expr: Expr, scope: Scope) -> list[Value]:
        """Collect what a witness or counterexample satisfies. Return a placeholder for each variable."""
        values = []
        for declaration in expr.value:
            values.append(value := self._create_placeholder(declaration, scope))
            self._collect_type_guards(declaration.type, value, scope)
            scope = scope.bind_name(declaration.name, value)
        self._collect_guards(expr.args[0], expr.op == "exists", scope)
        return values

    def _create_placeholder(self, declaration: Declaration, scope: Scope) -> Value:
        assert declaration.type
        lustre_type, variables = self._translator.resolve_type(declaration.type, scope), []
        for _, scalar_type in lustre_type.scalars:
            assert scalar_type.sort
            variables.append(variable := var(f"%bound{len(self._bounds)}", scalar_type.sort))
            self._bounds[variable] = scalar_type.range or _UNBOUNDED
        return Value(lustre_type, tuple(variables))

    def _collect_type_guards(self, type_expr: Expr, value: Value, scope: Scope) -> None:
        token, aliases = type_expr.token, self._translator.program.types
        if type_expr.op == "refinement":
            self._collect_type_guards(type_expr.args[0], value, scope)
            self._collect_guards(type_expr.args[1], True, scope.bind_name(token, value))
        elif type_expr.op == "subrange":
            variable, (low, high) = Expr("name", token), type_expr.value
            for left, right in (low, variable), (variable, high):
                if left and right:
                    self._collect_guards(Expr("<=", token, (left, right)), True, scope.bind_name(token, value))
        elif type_expr.op == "name" and token.text in aliases.keys() - scope.types and not type_expr.type_arguments:
            self._collect_type_guards(aliases[token.text], value, self._translator.globals)

    def _collect_guards(self, expr: Expr, is_true: bool, scope: Scope) -> None:
        """Collect comparisons that hold whenever `expr` has the value `is_true`."""
        if expr.op == "not":
            self._collect_guards(expr.args[0], not is_true, scope)
        elif expr.op in (_CONJUNCTIONS if is_true else _DISJUNCTIONS + _IMPLICATIONS):
            self._collect_guards(expr.args[0], is_true or expr.op in _IMPLICATIONS, scope)
            self._collect_guards(expr.args[1], is_true, scope)
        elif expr.op == ("exists" if is_true else "forall"):
            self._collect_guards_of_quantifier(expr, scope)
        elif expr.op in _COMPARISONS and _is_pure(expr):
            comparison = self._translator.translate_term(expr, scope)
            self._guards += get_conjuncts(comparison if is_true else not_(comparison))

    def _propagate_guards(self) -> None:
        inequalities = []  # (a, b, gap) stands for a + gap <= b.
        for guard in self._guards:
            comparison = guard.args[0] if guard.op is Op.NOT else guard
            if comparison.op in (Op.LE, Op.LT, Op.EQ) and comparison.args[0].sort is Sort.INT:
                left, right = comparison.args
                if guard.op is Op.EQ:
                    inequalities += [(left, right, 0), (right, left, 0)]
                elif guard.op is not Op.NOT:
                    inequalities.append((left, right, int(guard.op is Op.LT)))
                elif comparison.op is not Op.EQ:
                    inequalities.append((right, left, int(comparison.op is Op.LE)))
        for _ in inequalities:
            for left, right, gap in inequalities:
                self._restrict_term(left, -math.inf, self._get_bounds(right)[1] - gap)
                self._restrict_term(right, self._get_bounds(left)[0] + gap, math.inf)

    def _get_bounds(self, term: Term) -> Range:
        if term.op is Op.CONST:
            return term.value, term.value
        if term.op in (Op.ADD, Op.SUB) and len(term.args) == 2:
            (low, high), (other_low, other_high) = map(self._get_bounds, term.args)
            return (low + other_low, high + other_high) if term.op is Op.ADD else (low - other_high, high - other_low)
        return self._bounds.get(term) or self._translator.flattened.ranges.get(term, _UNBOUNDED)

    def _restrict_term(self, term: Term, low: float, high: float) -> None:
        if term.op in (Op.ADD, Op.SUB) and len(term.args) == 2:
            (left, right), is_sum = term.args, term.op is Op.ADD
            (left_low, left_high), (right_low, right_high) = self._get_bounds(left), self._get_bounds(right)
            self._restrict_term(
                left, *((low - right_high, high - right_low) if is_sum else (low + right_low, high + right_high))
            )
            self._restrict_term(
                right, *((low - left_high, high - left_low) if is_sum else (left_low - high, left_high - low))
            )
        elif term.op is Op.VAR:
            old_low, old_high = self._get_bounds(term)
            self._bounds[term] = max(low, old_low), min(high, old_high)
