"""The intermediate form of a floating-point filter: straight-line binary64 code in static single assignment.

It has no rounding analysis left to do. A printer must evaluate each operation in IEEE 754 arithmetic, SUM from left
to right, and the elementary functions to within LIBRARY_ULPS. An operation may give NaN or infinity, or raise.
"""

from enum import IntEnum, auto
from typing import NamedTuple

from cpsverify.model.linear import Relation

LIBRARY_ULPS = 16

Operand = str | float
"""The target of an earlier assignment, or a constant."""


class Opcode(IntEnum):
    INDEX = auto()
    """Component `source` of the instance index."""
    PARAMETER = auto()
    """The scalar parameter `source`."""
    OFFSET = auto()
    """The 0-based array offset for a 1-based index."""
    ELEMENT = auto()
    """The array `source` at an offset. Out of range, any value will do: a test of the same program fails there."""
    FIND = auto()
    """The 1-based index of the k-th element of `source` that equals v, or 0; the operands are the constants v and k."""
    SUM = auto()
    """The sum of the operands, each times its weight."""
    MULTIPLY = auto()
    DIVIDE = auto()
    MAX = auto()
    """If an operand is NaN, the result is NaN or the second operand."""
    ABS = auto()
    SQRT = auto()
    EXP = auto()
    LOG = auto()
    SIN = auto()
    COS = auto()
    ATAN = auto()


class Instruction(NamedTuple):
    opcode: Opcode
    operands: tuple[Operand, ...] = ()
    weights: tuple[float, ...] = ()
    source: str | int = ""


class Assignment(NamedTuple):
    target: str
    instruction: Instruction


class SignTest(NamedTuple):
    """The condition holds if `value > error`, fails if `value < -error`, and is otherwise uncertain.

    If `error` is None, `value` is exact, and the condition is `0 relation value`.
    """

    condition_index: int
    relation: Relation
    value: Operand
    error: Operand | None


Statement = Assignment | SignTest


def remove_dead_code(statements: list[Statement]) -> list[Statement]:
    live: set[Operand | None] = set()
    retained = []
    for statement in reversed(statements):
        if isinstance(statement, SignTest) or statement.target in live:
            live.update(statement[2:] if isinstance(statement, SignTest) else statement.instruction.operands)
            retained.append(statement)
    return retained[::-1]


def format_sum(weights: tuple[float, ...], operands: list[str]) -> str:
    """Return a SUM in the infix notation that Python and C share."""
    text = ""
    for weight, operand in zip(weights, operands, strict=True):
        term = operand if abs(weight) == 1 else repr(abs(weight)) + ("" if operand == "1.0" else f" * {operand}")
        text += (" - " if weight < 0 else " + ") + term
    return text[3:] if text.startswith(" + ") else text[1:]
