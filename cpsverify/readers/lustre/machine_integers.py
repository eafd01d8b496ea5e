"""Kind 2's machine integers, with the semantics of SMT-LIB's bit vectors."""

import re

from cpsverify.model.terms import Op, Sort, Term, and_, const, eq, ite, make_operation, or_
from cpsverify.readers import bit_vectors
from cpsverify.readers.lustre.parsing.tokens import Token
from cpsverify.readers.lustre.values import INT, Type, Value, check_types

BITWISE_OPERATORS = {"&&": "and", "||": "or", "!": "not", "lsh": "*", "rsh": "div", "++": "+"}
"""The operators that only machine integers have, each with its nearest equivalent on other types."""
_TYPE_NAME = re.compile(r"(u?)int([0-9]{1,9})")
_ZERO = const(0)


def find_machine_type(name: Token) -> Type | None:
    """Return the type that `name`, such as `uint8` or `int16`, denotes."""
    match = _TYPE_NAME.fullmatch(name.text)
    return match and _make_machine_type(int(match[2]), not match[1], name)


def _make_machine_type(width: int, is_signed: bool, token: Token) -> Type:
    if not 0 < width <= bit_vectors.MAX_WIDTH:
        raise token.make_error(f"a machine integer cannot have {width} bits; use 1 to {bit_vectors.MAX_WIDTH}")
    values = bit_vectors.get_value_range(width, is_signed)
    return Type(f"{'' if is_signed else 'u'}int{width}", Sort.INT, width=width, range=(values.start, values.stop - 1))


def _get_values(machine_type: Type) -> range:
    return bit_vectors.get_value_range(machine_type.width, machine_type.name.startswith("int"))


def cast_to_machine_type(value: Value, machine_type: Type, token: Token) -> Value:
    if not value.type.width:
        check_types([value], [INT], token, f"'{token.text}'")
    values = _get_values(machine_type)
    if value.type.width and values.start <= (source := _get_values(value.type)).start and source.stop <= values.stop:
        return Value(machine_type, value.terms)
    return Value(machine_type, (bit_vectors.wrap_term(value.terms[0], values),))


def select_bits(value: Value, high: int, low: int, token: Token) -> Value:
    if not low <= high < value.type.width:
        raise token.make_error(f"{value.type} has no bits [{high}:{low}]; write the higher bit first")
    result_type = _make_machine_type(high - low + 1, False, token)
    return Value(result_type, (bit_vectors.extract_bits(value.terms[0], high, low),))


def apply_machine_operator(op: str, operands: list[Value], token: Token) -> Value:
    """Apply the arithmetic or bitwise operator `op`. A unary operator has one operand."""
    machine_type, other_type = operands[0].type, operands[-1].type
    if not machine_type.width or (op == "++" and not other_type.width):
        raise token.make_error(f"'{op}' needs machine integers; write '{BITWISE_OPERATORS[op]}'")
    left, right = operands[0].terms[0], operands[-1].terms[0]
    if op == "++":
        result_type = _make_machine_type(machine_type.width + other_type.width, False, token)
        return Value(
            result_type, (bit_vectors.concatenate_bits(left, right, other_type.width, _get_values(result_type)),)
        )
    expected_type = _make_machine_type(machine_type.width, False, token) if op in ("lsh", "rsh") else machine_type
    check_types(operands[-1:], [expected_type], token, f"'{token.text}'")
    return Value(machine_type, (_compute_result(op, left, right, _get_values(machine_type)),))


def _compute_result(op: str, left: Term, right: Term, values: range) -> Term:
    match op:
        case "+" | "-":
            return _wrap_once(make_operation(Op.ADD if op == "+" else Op.SUB, left, right), values)
        case "negate":
            return _wrap_once(make_operation(Op.SUB, _ZERO, left), values)
        case "*":
            return bit_vectors.wrap_term(make_operation(Op.MUL, left, right), values)
        case "!":
            return make_operation(Op.SUB, const(values.start + values.stop - 1), left)
        case "&&" | "||":
            return bit_vectors.combine_bits(and_ if op == "&&" else or_, left, right, values)
        case "lsh" | "rsh":
            return bit_vectors.shift_bits(left, right, values, is_left=op == "lsh")

    def copy_sign(term: Term, source: Term) -> Term:
        """Negate `term` where `source` is negative."""
        is_negative = make_operation(Op.LT, source, _ZERO)
        return ite(is_negative, make_operation(Op.SUB, _ZERO, term), term) if values.start else term

    magnitudes = copy_sign(left, left), copy_sign(right, right)
    if op == "mod":
        return ite(eq(right, _ZERO), left, copy_sign(make_operation(Op.MOD, *magnitudes), left))
    quotient = ite(eq(right, _ZERO), const(-1), make_operation(Op.DIV, *magnitudes))
    return _wrap_once(copy_sign(copy_sign(quotient, left), right), values)


def _wrap_once(term: Term, values: range) -> Term:
    """Wrap a `term` that is at most one modulus outside `values`. Unlike `mod`, this suits every SMT engine."""
    modulus = const(values.stop - values.start)
    return ite(
        make_operation(Op.LT, term, const(values.start)),
        make_operation(Op.ADD, term, modulus),
        ite(make_operation(Op.LT, term, const(values.stop)), term, make_operation(Op.SUB, term, modulus)),
    )
