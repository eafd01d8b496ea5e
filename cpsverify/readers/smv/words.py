"""SMV's words (bit vectors), represented as integers with modular arithmetic."""

import re
from collections.abc import Callable

from cpsverify.model.terms import Op, Term, const, ite, make_operation
from cpsverify.readers import bit_vectors
from cpsverify.readers.bit_vectors import MAX_WIDTH
from cpsverify.readers.smv.values import OperandTypeError, Type, Value, describe_type

SIGNED, UNSIGNED = "signed word", "unsigned word"

_LITERAL = re.compile(r"0([us]?)([bodh])([0-9]{0,5})_([0-9a-f_]{1,1200})", re.IGNORECASE)
_BASES = {"b": 2, "o": 8, "d": 10, "h": 16}


def make_word_type(width: int, signed: bool = False) -> Type:
    if not 0 < width <= MAX_WIDTH:
        raise OperandTypeError(f"a word cannot have {width} bits; use 1 to {MAX_WIDTH}")
    return Type(SIGNED if signed else UNSIGNED, width)


def get_value_range(word_type: Type) -> range:
    return bit_vectors.get_value_range(word_type.width, word_type.kind == SIGNED)


def get_width(value: Value) -> int:
    if not value.type.width:
        raise OperandTypeError(f"expected a word, found {describe_type(value.type)}; convert it, as with word1()")
    return value.type.width


def wrap_integer(word_type: Type, term: Term) -> Value:
    """Return the word of `word_type` that has the low-order bits of `term`."""
    return Value(word_type, bit_vectors.wrap_term(term, get_value_range(word_type)))


def parse_literal(text: str) -> Value:
    if not (match := _LITERAL.fullmatch(text)):
        raise OperandTypeError(f"'{text[:40]}' is not a number; write an integer, or a word such as 0ud8_255")
    sign, base_letter, width, digits = (group.lower().replace("_", "") for group in match.groups())
    base = _BASES[base_letter]
    if not digits or any(int(digit, 16) >= base for digit in digits):
        raise OperandTypeError(f"'{text[:40]}' needs digits of base {base} after the '_'")
    if base == 10 and not width:
        raise OperandTypeError("a decimal word needs its width, as in 0ud8_255")
    word_type = make_word_type(int(width) if width else len(digits) * (base.bit_length() - 1), sign == "s")
    number = int(digits, base)
    if number > (get_value_range(word_type).stop if base == 10 and sign == "s" else (1 << word_type.width) - 1):
        raise OperandTypeError(f"{text[:40]} does not fit in {describe_type(word_type)}; widen it")
    return wrap_integer(word_type, const(number))


def make_constant(number: int, word_type: Type) -> Value:
    if number not in get_value_range(word_type):
        raise OperandTypeError(f"{number} does not fit in {describe_type(word_type)}; widen it")
    return Value(word_type, const(number))


def select_bits(word: Value, high: int, low: int) -> Value:
    if not 0 <= low <= high < get_width(word):
        raise OperandTypeError(f"{describe_type(word.type)} has no bits [{high}:{low}]; write the higher bit first")
    return Value(make_word_type(high - low + 1), bit_vectors.extract_bits(word.term, high, low))


def apply_bitwise(combine: Callable[[Term, Term], Term], left: Value, right: Value) -> Value:
    return Value(left.type, bit_vectors.combine_bits(combine, left.term, right.term, get_value_range(left.type)))


def concatenate_words(high: Value, low: Value) -> Value:
    word_type = make_word_type(get_width(high) + get_width(low))
    values = get_value_range(word_type)
    return Value(word_type, bit_vectors.concatenate_bits(high.term, low.term, low.type.width, values))


def shift_word(op: str, word: Value, amount: Term) -> Value:
    values = bit_vectors.get_value_range(get_width(word), word.type.kind == SIGNED)
    return Value(word.type, bit_vectors.shift_bits(word.term, amount, values, is_left=op == "<<"))


def resize_word(word: Value, width: int) -> Value:
    """Resize `word` to `width` bits. A signed word keeps its sign bit."""
    word_type = make_word_type(width, word.type.kind == SIGNED)
    if width >= get_width(word):
        return Value(word_type, word.term)
    if word_type.kind == UNSIGNED:
        return wrap_integer(word_type, word.term)
    sign_bit_value = 1 << width - 1
    sign = ite(make_operation(Op.LT, word.term, const(0)), const(sign_bit_value), const(0))
    return Value(word_type, make_operation(Op.SUB, make_operation(Op.MOD, word.term, const(sign_bit_value)), sign))
