"""Type-checks Lustre expressions and translates them to terms."""

from abc import ABC, abstractmethod
from dataclasses import replace
from itertools import combinations

from cpsverify.model.errors import format_suggestion
from cpsverify.model.terms import (
    DIVISION_OPERATORS,
    FALSE,
    TRUE,
    Op,
    Term,
    and_,
    const,
    eq,
    implies,
    ite,
    make_operation,
    not_,
    or_,
)
from cpsverify.readers.lustre import machine_integers
from cpsverify.readers.lustre.flattened_program import FlattenedProgram, make_range_constraint
from cpsverify.readers.lustre.functions import FunctionTable
from cpsverify.readers.lustre.parsing.expression_parser import MAX_DIGITS
from cpsverify.readers.lustre.parsing.syntax import Expr, Program
from cpsverify.readers.lustre.parsing.tokens import Token
from cpsverify.readers.lustre.scope import Scope, resolve_name
from cpsverify.readers.lustre.values import (
    BOOL,
    INT,
    REAL,
    Type,
    Value,
    check_types,
    make_aggregate,
    make_conditional,
    make_scalar,
    make_sequence_type,
)

_ARITHMETIC_OPERATORS = {"+": Op.ADD, "-": Op.SUB, "*": Op.MUL, "/": Op.DIVIDE, "div": Op.DIV, "mod": Op.MOD}
_COMPARISON_OPERATORS = {"<": Op.LT, "<=": Op.LE, ">": Op.LT, ">=": Op.LE}
_MAX_CONSTANT = 10 ** (2 * MAX_DIGITS)


def _get_numeric_terms(expr: Expr, operands: list[Value]) -> list[Term]:
    first_type = operands[0].type
    is_allowed = first_type.width or (first_type == REAL and expr.op not in ("div", "mod"))
    check_types(operands, [first_type if is_allowed else INT] * len(operands), expr.token, f"'{expr.token.text}'")
    return [operand.terms[0] for operand in operands]


class ExpressionTranslator(ABC):
    """An expression has several values if it is a parenthesized list or calls a node with several outputs."""

    def __init__(self, program: Program, flattened: FlattenedProgram) -> None:
        self.program, self.flattened = program, flattened
        self.functions = FunctionTable(flattened)

    @abstractmethod
    def resolve_type(self, expr: Expr, scope: Scope) -> Type: ...

    @abstractmethod
    def resolve_literal_type(self, expr: Expr, field_values: dict[str, Value], scope: Scope) -> Type: ...

    @abstractmethod
    def build_type_predicate(self, value: Value, lustre_type: Type) -> Term: ...

    @abstractmethod
    def translate_instance(self, expr: Expr, scope: Scope) -> list[Value]:
        """Return the values of a call, a `merge`, an `any` or a `choose`."""

    @abstractmethod
    def translate_quantifier(self, expr: Expr, scope: Scope) -> Term: ...

    def translate_values(self, expr: Expr, scope: Scope) -> list[Value]:
        op, token, args = expr.op, expr.token, expr.args
        self.flattened.count_operations(1, token)
        match op:
            case "name":
                return [resolve_name(token, scope.names, "name")()]
            case "literal":
                return [make_scalar(const(expr.value))]
            case "group":
                return [value for arg in args for value in self.translate_values(arg, scope)]
            case "pre":
                operands = self.translate_values(args[0], replace(scope, is_guarded=False, is_unread=scope.clock.first))
                return [self.translate_pre(operand, token, scope) for operand in operands]
            case "if" | "lazy if" | "->" | "fby":
                return self._translate_conditional(expr, scope)
            case "call" | "clocked call" | "merge" | "any" | "choose" | "when":
                return self._translate_shared_instance(expr, scope)
            case "restart":
                return self.translate_values(args[0], self.restart_scope(args[1], scope))
            case "ascription":
                return [self._translate_ascription(expr, scope)]
            case "foreach":
                return [self._translate_comprehension(expr, scope)]
            case "cast":
                return [self._translate_cast(expr, scope)]
            case "bits":
                high, low = (self.evaluate_size(bound, scope) for bound in args[1:])
                return [machine_integers.select_bits(self.translate_value(args[0], scope), high, low, token)]
            case "last":
                return [resolve_name(token, scope.last_values, "frame variable")()]
            case "array" | "tuple" | "^" | "record":
                return [self._translate_constructor(expr, scope)]
            case "field" | "index" | "update":
                return [self._translate_selection(expr, scope)]
        if op in _ARITHMETIC_OPERATORS or op == "negate" or op in machine_integers.BITWISE_OPERATORS:
            operands = [self.translate_value(arg, scope) for arg in args]
            if operands[0].type.width or op in machine_integers.BITWISE_OPERATORS:
                self.flattened.has_bitwise_operations |= op in ("&&", "||")
                return [machine_integers.apply_machine_operator(op, operands, token)]
            return [make_scalar(self._translate_arithmetic(expr, _get_numeric_terms(expr, operands)))]
        return [make_scalar(self._translate_boolean(expr, scope))]

    def translate_value(self, expr: Expr, scope: Scope) -> Value:
        values = self.translate_values(expr, scope)
        if len(values) != 1:
            raise expr.token.make_error(f"one value is needed here, not {len(values)}; name them in an equation")
        return values[0]

    def translate_term(
        self, expr: Expr, scope: Scope, expected_type: Type = BOOL, description: str = "a condition"
    ) -> Term:
        values = self.translate_values(expr, scope)
        check_types(values, [expected_type], expr.token, description)
        return values[0].terms[0]

    def evaluate_size(self, expr: Expr, scope: Scope) -> int:
        size = self.translate_term(expr, scope, INT, "a size")
        if size.op is not Op.CONST:
            raise expr.token.make_unsupported_error("sizes that are not fixed", "give the constant a value")
        if size.value < 0:
            raise expr.token.make_error(f"a size cannot be {size.value}; make it at least 0")
        return int(size.value)

    def make_array_type(self, element_type: Type, size: Expr, scope: Scope) -> Type:
        element_count = self.evaluate_size(size, scope)
        self.flattened.count_operations(element_count * max(1, len(element_type.scalars)), size.token)
        return make_sequence_type("array", [element_type] * element_count)

    def translate_pre(self, value: Value, token: Token, scope: Scope) -> Value:
        scope.check_state_allowed(token)
        keeps_subrange = self.program.is_jkind_dialect and not scope.is_index
        terms = []
        for term, (_, scalar_type) in zip(value.terms, value.type.scalars, strict=True):
            terms.append(
                self.flattened.translate_pre(term, scalar_type, scope.clock, scope.is_guarded, not keeps_subrange)
            )
            if keeps_subrange and not scope.is_guarded and term in self.flattened.ranges and not scalar_type.labels:
                self.program.add_warning(
                    token, "this 'pre' starts within its subrange, as in JKind, but not in Kind 2; guard it with '->'"
                )
        return Value(value.type, tuple(terms))

    def create_arbitrary_value(self, lustre_type: Type, key: object = None) -> Value:
        terms = [
            self.flattened.get_arbitrary_input(scalar_type, key and (key, suffix))
            for suffix, scalar_type in lustre_type.scalars
        ]
        return Value(lustre_type, tuple(terms))

    def _add_obligation(self, name: str, condition: Term, scope: Scope) -> None:
        """Add the property that `condition` holds in every instant in which `scope` is active."""
        self.flattened.add_obligation(scope.prefix + name, implies(scope.clock.active, condition))

    def sample_scope(self, condition: Term, scope: Scope) -> Scope:
        return replace(scope, clock=self.flattened.sample_clock(scope.clock, condition), is_guarded=False)

    def restart_scope(self, condition: Expr, scope: Scope) -> Scope:
        scope.check_state_allowed(condition.token._replace(text="restart"))
        restart = self.translate_term(condition, scope.with_guarded(False))
        return replace(scope, clock=self.flattened.sample_clock(scope.clock, TRUE, restart), is_guarded=False)

    def _translate_shared_instance(self, expr: Expr, scope: Scope) -> list[Value]:
        """Translate a call. One that reads no bound variable is made once for a whole comprehension or quantifier."""
        if scope.shared_instances is None or not scope.bound_names.isdisjoint(expr.collect_names()):
            return self.translate_instance(expr, scope)
        if (key := (id(expr), scope.clock, scope.index_premise)) not in scope.shared_instances:
            scope.shared_instances[key] = self.translate_instance(expr, scope)
        return scope.shared_instances[key]

    def _translate_comprehension(self, expr: Expr, scope: Scope) -> Value:
        body, *sizes = expr.args
        dimensions = list(zip(expr.value, [self.evaluate_size(size, scope) for size in sizes], strict=True))

        def build_array(depth: int, element_scope: Scope) -> Value:
            if depth == len(dimensions):
                return self.translate_value(body, element_scope)
            name, element_count = dimensions[depth]
            self.flattened.count_operations(element_count, name)
            elements = [
                build_array(depth + 1, element_scope.bind_name(name, make_scalar(const(index))))
                for index in range(element_count)
            ]
            return make_aggregate(make_sequence_type("array", [element.type for element in elements]), elements)

        return build_array(0, scope.share_instances())

    def _translate_ascription(self, expr: Expr, scope: Scope) -> Value:
        value, lustre_type = self.translate_value(expr.args[0], scope), self.resolve_type(expr.args[1], scope)
        check_types([value], [lustre_type], expr.token, "the ascription")
        self._add_range_obligation(f"(_: {expr.value})", value, lustre_type, scope)
        return value

    def _add_range_obligation(self, name: str, value: Value, lustre_type: Type, scope: Scope) -> None:
        is_unused = scope.clock.first if scope.is_guarded else FALSE
        self._add_obligation(f"{name} in range", or_(is_unused, self.build_type_predicate(value, lustre_type)), scope)

    def _translate_cast(self, expr: Expr, scope: Scope) -> Value:
        operand = self.translate_value(expr.args[0], scope)
        if machine_type := machine_integers.find_machine_type(expr.token):
            return machine_integers.cast_to_machine_type(operand, machine_type, expr.token)
        (term,) = _get_numeric_terms(expr, [operand])
        if (expr.token.text == "real") != (operand.type == REAL):
            term = make_operation(Op.TO_INT if operand.type == REAL else Op.TO_REAL, term)
        return make_scalar(term)

    def _translate_conditional(self, expr: Expr, scope: Scope) -> list[Value]:
        *_, left, right = expr.args
        scopes = scope, scope
        if expr.op in ("->", "fby"):
            scope.check_state_allowed(expr.token)
            condition, scopes = scope.clock.first, (scope, scope.with_guarded(True))
            right = Expr("pre", expr.token, (right,)) if expr.op == "fby" else right
        else:
            condition = self.translate_term(expr.args[0], scope)
            if expr.op == "lazy if":
                scopes = self.sample_scope(condition, scope), self.sample_scope(not_(condition), scope)
            else:
                scopes = scope.add_index_premise(condition), scope.add_index_premise(not_(condition))
        then_values, else_values = self.translate_values(left, scopes[0]), self.translate_values(right, scopes[1])
        check_types(
            else_values,
            [then_value.type for then_value in then_values],
            right.token,
            f"this side of '{expr.token.text}'",
        )
        return [
            make_conditional(condition, then_value, else_value)
            for then_value, else_value in zip(then_values, else_values, strict=True)
        ]

    def _translate_boolean(self, expr: Expr, scope: Scope) -> Term:
        op, args, description = expr.op, expr.args, f"'{expr.token.text}'"
        if op in ("=", "<>"):
            left_values, right_values = self.translate_values(args[0], scope), self.translate_values(args[1], scope)
            check_types(right_values, [left.type for left in left_values], expr.token, description)
            equality = and_(
                *map(eq, make_aggregate(BOOL, left_values).terms, make_aggregate(BOOL, right_values).terms, strict=True)
            )
            return equality if op == "=" else not_(equality)
        if op in _COMPARISON_OPERATORS:
            operands = _get_numeric_terms(expr, [self.translate_value(arg, scope) for arg in args])
            return make_operation(_COMPARISON_OPERATORS[op], *(operands if "<" in op else operands[::-1]))
        if op in ("forall", "exists"):
            return self.translate_quantifier(expr, scope)
        if op == "mode":
            path = "::".join(name.text for name in expr.value)
            return resolve_name(expr.token._replace(text=path), scope.modes, "mode")()
        if op == "at most one":
            terms = [self.translate_term(arg, scope, BOOL, description) for arg in args]
            self.flattened.count_operations(len(terms) ** 2, expr.token)
            return and_(*[not_(and_(*pair)) for pair in combinations(terms, 2)])
        left = self.translate_term(args[0], scope, BOOL, description)
        if op == "not":
            return not_(left)
        if op in ("and then", "==>", "or else"):
            scope = self.sample_scope(not_(left) if op == "or else" else left, scope)
        elif op != "xor":
            scope = scope.add_index_premise(not_(left) if op == "or" else left)
        right = self.translate_term(args[1], scope, BOOL, description)
        if op == "xor":
            return not_(eq(left, right))
        return and_(left, right) if "and" in op else or_(left if "or" in op else not_(left), right)

    def _translate_arithmetic(self, expr: Expr, operands: list[Term]) -> Term:
        operand_type = make_scalar(operands[0]).type
        zero = const(0) if operand_type is INT else make_operation(Op.TO_REAL, const(0))
        if expr.op == "negate":
            if expr.value and operand_type is INT:
                self.program.add_warning(
                    expr.token,
                    "the minus applies after the integer division, as in Kind 2, "
                    "but before it in other Lustre dialects; add parentheses",
                )
            return make_operation(Op.SUB, zero, *operands)
        op = Op.DIV if expr.op == "/" and operand_type is INT else _ARITHMETIC_OPERATORS[expr.op]
        result = make_operation(op, *operands)
        if result.op is Op.CONST and max(abs(result.value.numerator), result.value.denominator) > _MAX_CONSTANT:
            raise expr.token.make_error(f"this value is beyond the limit of {2 * MAX_DIGITS} digits; scale it")
        if op in DIVISION_OPERATORS and (is_zero_divisor := eq(operands[1], zero)) is not FALSE:
            name = f"'{op}' by zero"
            arbitrary = self.functions.apply_function(name, operands[:1], operand_type, is_zero_divisor, expr.token)
            return ite(is_zero_divisor, arbitrary.terms[0], result)
        return result

    def _translate_constructor(self, expr: Expr, scope: Scope) -> Value:
        if expr.op == "^":
            element = self.translate_value(expr.args[0], scope)
            lustre_type = self.make_array_type(element.type, expr.args[1], scope)
            return make_aggregate(lustre_type, [element] * len(lustre_type.components))
        components = [self.translate_value(arg, scope) for arg in expr.args]
        self.flattened.count_operations(sum(len(component.terms) for component in components), expr.token)
        if expr.op == "array":
            check_types(components, [components[0].type for _ in components], expr.token, "each element")
        if expr.op != "record":
            return make_aggregate(make_sequence_type(expr.op, [component.type for component in components]), components)
        field_values = {name.text: component for name, component in zip(expr.value, components, strict=True)}
        lustre_type = self.resolve_literal_type(expr, field_values, scope)
        if (
            lustre_type.name != "record"
            or len(field_values) != len(components)
            or field_values.keys() != lustre_type.spans.keys()
        ):
            raise expr.token.make_error(f"'{expr.token.text}' is {lustre_type}; give each of its fields once")
        for key, field_type in lustre_type.components:
            check_types([field_values[str(key)]], [field_type], expr.token, f"the field '{key}'")
            self._add_range_obligation(f"{expr.token.text}.{key}", field_values[str(key)], field_type, scope)
        return make_aggregate(lustre_type, [field_values[str(key)] for key, _ in lustre_type.components])

    def _translate_selection(self, expr: Expr, scope: Scope) -> Value:
        """Translate a component access or update. An index out of bounds reads an arbitrary value."""
        aggregate = self.translate_value(expr.args[0], scope)
        key_conditions = self._build_key_conditions(aggregate.type, expr, scope)
        if expr.op == "update":
            new_value, components = (
                self.translate_value(expr.args[2], scope),
                {key: aggregate.get_component(key) for key in aggregate.type.spans},
            )
            self.flattened.count_operations(len(aggregate.terms), expr.token)
            for key, condition in key_conditions.items():
                check_types([new_value], [components[key].type], expr.args[2].token, "the update")
                components[key] = make_conditional(condition, new_value, components[key])
            return make_aggregate(aggregate.type, list(components.values()))
        if TRUE in key_conditions.values():
            return aggregate.get_component(*key_conditions)
        index = tuple(key_conditions.values()) or object()
        result = self.create_arbitrary_value(aggregate.type.components[0][1], (aggregate.terms, index))
        self.flattened.count_operations(len(aggregate.terms), expr.token)
        for key, condition in key_conditions.items():
            result = make_conditional(condition, aggregate.get_component(key), result)
        return result

    def _build_key_conditions(self, aggregate_type: Type, expr: Expr, scope: Scope) -> dict[str | int, Term]:
        """Return the condition under which `expr` selects each key, and add an array index's bounds obligation."""
        if expr.op == "field" or (aggregate_type.name == "record" and expr.args[1].op == "name"):
            name = expr.token if expr.op == "field" else expr.args[1].token
            if name.text not in aggregate_type.spans:
                fields = [key for key in aggregate_type.spans if isinstance(key, str)]
                raise name.make_error(
                    f"{aggregate_type} has no field '{name.text}'{format_suggestion(name.text, fields)}"
                )
            return {name.text: TRUE}
        if aggregate_type.name not in ("array", "tuple") or not aggregate_type.components:
            raise expr.token.make_error(f"{aggregate_type} has no elements; index an array or a tuple")
        # The obligation reads the index in the first instant too, even on the right of `->`.
        index = self.translate_term(expr.args[1], replace(scope, is_guarded=False, is_index=True), INT, "an index")
        if index.op is Op.CONST and index.value in aggregate_type.spans:
            return {index.value: TRUE}
        if aggregate_type.name == "tuple":
            raise expr.token.make_error(
                f"{aggregate_type} needs a constant index from 0 to {len(aggregate_type.components) - 1}"
            )
        if not self.flattened.is_syntactically_in_range(index, bounds := (0, len(aggregate_type.components) - 1)):
            is_valid = implies(scope.index_premise or TRUE, make_range_constraint(index, bounds))
            if self.flattened.is_time_invariant(index):
                is_valid = or_(scope.is_unread, is_valid)
            self._add_obligation(f"{expr.value or expr.token.text} in bounds", is_valid, scope)
        return (
            {}
            if index.op is Op.CONST
            else {key: eq(index, const(key)) for key in range(len(aggregate_type.components))}
        )
