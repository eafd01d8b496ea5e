"""The operators that define symbols, with the domain and the interval extension of each."""

from collections.abc import Callable
from enum import StrEnum
from fractions import Fraction
from math import inf, isqrt
from typing import NamedTuple

from cpsverify.arithmetic.interval import Interval
from cpsverify.model.linear import LE, LT, Relation


class Operator(StrEnum):
    """From MAX onwards, a value is the operator's name in `RealArithmetic.apply_operator`."""

    INPUT = "input"
    INDEX = "index"
    FIND = "find"
    ALIAS = "="
    RECIPROCAL = "1/"
    MAX = "max"
    POWER = "^"
    SQRT = "sqrt"
    EXP = "exp"
    LOG = "log"
    SIN = "sin"
    COS = "cos"
    ATAN = "atan"


class OperatorDefinition(NamedTuple):
    """`enclose` maps the operands' intervals to the result's. The operator needs `0 domain operand`, if given."""

    enclose: Callable[..., Interval]
    domain: Relation | None = None
    preserves_integers: bool = False


def _enclose_maximum(*operands: Interval) -> Interval:
    return max(low for low, _ in operands), max(high for _, high in operands)


def _enclose_reciprocal(operand: Interval) -> Interval:
    low, high = operand
    return 1 / Fraction(high) if 0 < high < inf else 0, 1 / Fraction(low) if low > 0 else inf


def _enclose_sqrt(operand: Interval) -> Interval:
    low, high = (
        Fraction(isqrt(int(bound * 4**20)) + is_upper, 2**20) if 0 < bound < inf else max(bound, 0)
        for is_upper, bound in enumerate(operand)
    )
    return low, high


OPERATORS = {
    Operator.ALIAS: OperatorDefinition(_enclose_maximum, preserves_integers=True),
    Operator.RECIPROCAL: OperatorDefinition(_enclose_reciprocal, LT),
    Operator.MAX: OperatorDefinition(_enclose_maximum, preserves_integers=True),
    Operator.POWER: OperatorDefinition(lambda *_: (-inf, inf)),
    Operator.SQRT: OperatorDefinition(_enclose_sqrt, LE),
    Operator.EXP: OperatorDefinition(lambda operand: (int(operand[0] >= 0), 1 if operand[1] <= 0 else inf)),
    Operator.LOG: OperatorDefinition(lambda _: (-inf, inf), LT),
    Operator.SIN: OperatorDefinition(lambda _: (-1, 1)),
    Operator.COS: OperatorDefinition(lambda _: (-1, 1)),
    Operator.ATAN: OperatorDefinition(lambda operand: (-2 * (operand[0] < 0), 2 * (operand[1] > 0))),
}
