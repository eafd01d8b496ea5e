"""Fixed-width integers, represented by their numeric values. `values` is the range of a type."""

from collections.abc import Callable
from itertools import groupby

from cpsverify.model.terms import Op, Term, const, eq, ite, make_operation

MAX_WIDTH = 1024


def get_value_range(width: int, is_signed: bool) -> range:
    minimum = -(1 << width - 1) if is_signed else 0
    return range(minimum, minimum + (1 << width))


def _get_width(values: range) -> int:
    return (values.stop - values.start).bit_length() - 1


def wrap_term(term: Term, values: range) -> Term:
    """Return the member of `values` that has the low-order bits of `term`."""
    modulus, minimum = const(values.stop - values.start), const(values.start)
    if values.start == 0:
        return make_operation(Op.MOD, term, modulus)
    return make_operation(Op.ADD, make_operation(Op.MOD, make_operation(Op.SUB, term, minimum), modulus), minimum)


def extract_bits(term: Term, high: int, low: int) -> Term:
    """Return the unsigned value of the bits from `high` down to `low`."""
    return wrap_term(make_operation(Op.DIV, term, const(1 << low)), range(2 << high - low))


def combine_bits(combine: Callable[[Term, Term], Term], left: Term, right: Term, values: range) -> Term:
    """Apply the Boolean function `combine` to each pair of bits."""
    variable = left if right.op is Op.CONST else right
    summands = []

    def get_bit(term: Term, index: int) -> Term:
        return eq(extract_bits(term, index, index), const(1))

    bits = [combine(*(get_bit(term, index) for term in (left, right))) for index in range(_get_width(values))]
    # A run of bits that a constant mask copies is extracted at once, which is far easier for an SMT solver.
    for is_copied, group in groupby(range(len(bits)), lambda index: bits[index] is get_bit(variable, index)):
        indices = list(group)
        if is_copied:
            field = extract_bits(variable, indices[-1], indices[0])
            summands.append(make_operation(Op.MUL, field, const(1 << indices[0])))
        else:
            summands += [ite(bits[index], const(1 << index), const(0)) for index in indices]
    return wrap_term(make_operation(Op.ADD, const(0), *summands), values)


def concatenate_bits(high: Term, low: Term, low_width: int, values: range) -> Term:
    shifted_high = make_operation(Op.MUL, high, const(1 << low_width))
    return wrap_term(make_operation(Op.ADD, shifted_high, wrap_term(low, range(1 << low_width))), values)


def shift_bits(term: Term, amount: Term, values: range, is_left: bool) -> Term:
    """Shift by `amount` bits, or by the width if that is less. A right shift keeps the sign."""

    def shift_by(bit_count: int) -> Term:
        return wrap_term(make_operation(Op.MUL if is_left else Op.DIV, term, const(1 << bit_count)), values)

    result = shift_by(_get_width(values))
    for bit_count in reversed(range(_get_width(values))):
        result = ite(eq(amount, const(bit_count)), shift_by(bit_count), result)
    return result
