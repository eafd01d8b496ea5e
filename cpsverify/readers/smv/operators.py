"""The semantics of SMV's operators and built-in functions."""

from collections.abc import Callable, Sequence
from functools import partial, reduce

from cpsverify.model.terms import Op, Term, and_, const, eq, implies, ite, make_operation, not_, or_
from cpsverify.readers.smv import words
from cpsverify.readers.smv.values import (
    BOOLEAN,
    INTEGER,
    ErrorSite,
    OperandTypeError,
    Type,
    Value,
    build_not_subset,
    guard_error_conditions,
    merge_error_conditions,
    unify_types,
)

_ZERO, _ONE = const(0), const(1)
_MAX_CONSTANT_BITS = 4096
_CONNECTIVES: dict[str, Callable[..., Term]] = {
    "&": and_,
    "|": or_,
    "->": implies,
    "<->": eq,
    "xnor": eq,
    "xor": lambda left, right: not_(eq(left, right)),
}
_COMPARISONS: dict[str, Callable[[Term, Term], Term]] = {
    "<": partial(make_operation, Op.LT),
    "<=": partial(make_operation, Op.LE),
    ">": lambda left, right: make_operation(Op.LT, right, left),
    ">=": lambda left, right: make_operation(Op.LE, right, left),
}
_ARITHMETIC = {"+": Op.ADD, "-": Op.SUB, "*": Op.MUL, "/": Op.DIV, "mod": Op.MOD}


def apply_operator(op: str, operands: Sequence[Value], token_index: int) -> Value:
    """Apply `op`. The result carries the error conditions of the operands and of `op` itself."""
    result = _compute_result(op, operands, token_index)
    if not any(operand.error_conditions for operand in operands):
        return result
    error_conditions = [operand.error_conditions for operand in operands]
    if result.type == BOOLEAN and op in ("&", "|", "->"):
        error_conditions = [
            guard_error_conditions(_build_relevance_condition(op, operands, index), operand_errors)
            for index, operand_errors in enumerate(error_conditions)
            if operand_errors
        ]
    return result._replace(error_conditions=merge_error_conditions([result.error_conditions, *error_conditions]))


def _build_relevance_condition(op: str, operands: Sequence[Value], index: int) -> Term:
    """Return the condition that no other, error-free operand short-circuits `op`, as in `i < 3 & a[i]`."""
    short_circuits = []
    for other_index, operand in enumerate(operands):
        if other_index != index:
            is_controlling = not_(operand.term) if op == "&" or (op == "->" and other_index == 0) else operand.term
            short_circuits.append(and_(is_controlling, not_(or_(*operand.error_conditions.values()))))
    return not_(or_(*short_circuits))


def _compute_result(op: str, operands: Sequence[Value], token_index: int) -> Value:
    first, last = operands[0], operands[-1]
    if op in _CONNECTIVES:
        if not first.type.width:
            return Value(BOOLEAN, _CONNECTIVES[op](*[operand.condition for operand in operands]))
        unify_types([operand.type for operand in operands])
        return reduce(partial(words.apply_bitwise, _CONNECTIVES[op]), operands)
    if op in ("=", "!="):
        unify_types((first.type, last.type))
        equality = eq(first.term, last.term)
        return Value(BOOLEAN, equality if op == "=" else not_(equality))
    if op in _COMPARISONS:
        return Value(BOOLEAN, _COMPARISONS[op](*_get_numeric_terms(first, last)))
    if op in _ARITHMETIC:
        return _apply_arithmetic(_ARITHMETIC[op], first, last, token_index)
    match op:
        case "!" if first.type.width:
            return words.wrap_integer(first.type, make_operation(Op.SUB, const(-1), first.term))
        case "!":
            return Value(BOOLEAN, not_(first.condition))
        case "negate":
            return _make_numeric_value(first.type, _negate_term(_get_numeric_terms(first, first)[0]))
        case "union":
            value_type = unify_types([operand.type for operand in operands])
            return first if len(operands) == 1 else Value(value_type, [operand.content for operand in operands])
        case "in":
            unify_types((first.type, last.type))
            return Value(BOOLEAN, not_(build_not_subset(first.content, last.content)))
        case "..":
            if first.constant > last.constant:
                raise OperandTypeError(f"the range {first.constant}..{last.constant} is empty; put the least first")
            return Value(INTEGER, range(first.constant, last.constant + 1))
        case "::":
            return words.concatenate_words(first, last)
        case "bits":
            return words.select_bits(first, operands[1].constant, last.constant)
        case "<<" | ">>":
            amount = last.term if last.type.kind == words.UNSIGNED else last.integer_term
            out_of_range = build_not_subset(amount, range(words.get_width(first) + 1))
            error_site = ErrorSite("this shift can be by more than the word's width; guard it with a case", token_index)
            return words.shift_word(op, first, amount)._replace(
                error_conditions=merge_error_conditions([{error_site: out_of_range}])
            )
    return FUNCTIONS[op][1](*operands)


def _get_numeric_terms(left: Value, right: Value) -> tuple[Term, Term]:
    if left.type.width or right.type.width:
        unify_types((left.type, right.type))
        return left.term, right.term
    return left.integer_term, right.integer_term


def _make_numeric_value(value_type: Type, term: Term) -> Value:
    if term.op is Op.CONST and term.value.bit_length() > _MAX_CONSTANT_BITS:
        raise OperandTypeError(f"this constant has more than the limit of {_MAX_CONSTANT_BITS} bits")
    return words.wrap_integer(value_type, term) if value_type.width else Value(value_type, term)


def _negate_term(term: Term) -> Term:
    return make_operation(Op.SUB, _ZERO, term)


def _apply_arithmetic(op: Op, left: Value, right: Value, token_index: int) -> Value:
    """As in C, a quotient is rounded towards zero and a remainder has the dividend's sign."""
    left_term, right_term = _get_numeric_terms(left, right)
    result = make_operation(op, left_term, right_term)
    if op is not Op.DIV and op is not Op.MOD:
        return _make_numeric_value(left.type, result)
    if left.type.kind != words.UNSIGNED:
        result = ite(
            make_operation(Op.LT, left_term, _ZERO),
            _negate_term(make_operation(op, _negate_term(left_term), right_term)),
            result,
        )
    error_site = ErrorSite("this can divide by zero; guard it with a case", token_index)
    return _make_numeric_value(left.type, result)._replace(
        error_conditions=merge_error_conditions([{error_site: eq(right_term, _ZERO)}])
    )


def _to_integer(value: Value) -> Value:
    if value.type == BOOLEAN:
        return Value(INTEGER, ite(value.term, _ONE, _ZERO))
    return Value(INTEGER, _get_numeric_terms(value, value)[0])


def _to_boolean(value: Value) -> Value:
    if value.type.width > 1:
        raise OperandTypeError("bool() takes a word of one bit; select a bit, or compare the word")
    return value if value.type == BOOLEAN else Value(BOOLEAN, not_(eq(_to_integer(value).term, _ZERO)))


def _count_true(*conditions: Value) -> Value:
    return Value(INTEGER, make_operation(Op.ADD, _ZERO, *[ite(value.condition, _ONE, _ZERO) for value in conditions]))


def _select_extremum(comparison: str, left: Value, right: Value) -> Value:
    return Value(left.type, ite(_COMPARISONS[comparison](*_get_numeric_terms(left, right)), left.term, right.term))


def _compute_absolute_value(value: Value) -> Value:
    return _select_extremum(
        ">", value, _make_numeric_value(value.type, _negate_term(_get_numeric_terms(value, value)[0]))
    )


def _cast_word(signed: bool, word: Value) -> Value:
    return words.wrap_integer(words.make_word_type(words.get_width(word), signed), word.term)


def _integer_to_word(signed: bool, width: Value, number: Value) -> Value:
    return words.wrap_integer(words.make_word_type(width.constant, signed), number.integer_term)


# Maps each function name to (arity, implementation); arity 0 means variadic.
FUNCTIONS: dict[str, tuple[int, Callable[..., Value]]] = {
    "toint": (1, _to_integer),
    "bool": (1, _to_boolean),
    "count": (0, _count_true),
    "abs": (1, _compute_absolute_value),
    "min": (2, partial(_select_extremum, "<")),
    "max": (2, partial(_select_extremum, ">")),
    "floor": (1, lambda value: Value(INTEGER, value.integer_term)),
    "word1": (1, lambda value: Value(words.make_word_type(1), ite(value.condition, _ONE, _ZERO))),
    "signed": (1, partial(_cast_word, True)),
    "unsigned": (1, partial(_cast_word, False)),
    "signed word": (2, partial(_integer_to_word, True)),
    "unsigned word": (2, partial(_integer_to_word, False)),
    "extend": (
        2,
        lambda word, extra_width: words.resize_word(word, words.get_width(word) + max(0, extra_width.constant)),
    ),
    "resize": (2, lambda word, width: words.resize_word(word, width.constant)),
    "sizeof": (1, lambda word: Value(INTEGER, const(words.get_width(word)))),
    "uwconst": (2, lambda number, width: words.make_constant(number.constant, words.make_word_type(width.constant))),
    "swconst": (
        2,
        lambda number, width: words.make_constant(number.constant, words.make_word_type(width.constant, True)),
    ),
}
