"""Advances along one parameter by interval Newton steps, as far as the conditions of proofs surely hold.

This is in the subset that `native` compiles. A position is the parameter's value times the direction, so positions
ascend. Invariant: a proof applies at every real number that a step passes over.
"""

from dataclasses import dataclass
from enum import IntEnum
from time import monotonic

from cpsverify.kernel.enclosure.scalars import Range, create_range, round_down, round_up, to_range
from cpsverify.parametric.bounds.slopes import (
    ZERO_RANGE,
    SlopeForm,
    apply_exponential,
    apply_logarithm,
    apply_maximum,
    apply_reciprocal,
    apply_root,
    apply_sinusoid,
    create_constant,
    enclose_nonnegative_root,
    has_root_slope,
)

TOLERANCE = 2.0**-43
"""A proof is followed until the cells are this narrow, relative to the position."""
_SEAM_WIDTH = 2.0**-35
_NEGATIVE, _ZERO, _POSITIVE = 0, 1, 2
_MAX_STEPS = 400
_MAX_ROUNDS = 64
_GROWTH, _MAX_SHRINKAGE = 8.0, 1024.0
_MAX_EXACT_INTEGER = 2.0**53


class Opcode(IntEnum):
    """The first three test `0 RELATION operand`. The others compute a symbol."""

    TEST_EQ = 0
    TEST_LE = 1
    TEST_LT = 2
    INDEX = 3
    INPUT = 4
    FIND = 5
    MAX = 6
    RECIPROCAL = 7
    SQRT = 8
    EXP = 9
    LOG = 10
    POWER = 11
    SIN = 12
    COS = 13


@dataclass(frozen=True)
class Term:
    """`factors` are the indices of earlier instructions."""

    weight: Range
    factors: list[int]


@dataclass(frozen=True)
class Instruction:
    """Each operand is a polynomial. `source` is a parameter's index, or a dimension of the instance.

    A test's first operand is the tested value. It equals each further operand times a function, whose item in
    `functions` identifies it across all programs.
    """

    opcode: int
    source: int
    operands: list[list[Term]]
    functions: list[int]


@dataclass
class Library:
    programs: list[list[Instruction]]


@dataclass(frozen=True)
class _Line:
    """`layout` has three items for each parameter: its offset in `values`, its length, and whether an integral
    float there is exact. The last two are the offset of the value that varies, and a row's length.
    """

    values: list[float]
    layout: list[int]
    rows: list[float]
    scale: float
    direction: float


@dataclass
class _Cell:
    """`has_slopes` is cleared if a form's `slope` only bounds its distance from some point of its `origin`."""

    line: _Line
    row: int
    variable: SlopeForm
    width: float
    slots: list[SlopeForm]
    has_slopes: bool


def _evaluate_polynomial(terms: list[Term], cell: _Cell) -> SlopeForm:
    constant, total, varying_count = ZERO_RANGE, create_constant(ZERO_RANGE), 0
    for term in terms:
        coefficient, product, is_varying = term.weight, total, False
        for factor in term.factors:
            form = cell.slots[factor]
            if form.is_constant:
                coefficient = coefficient * form.bounds
            else:
                product, is_varying = product * form if is_varying else form, True
        if is_varying:
            total, varying_count = total + product.scale_by(coefficient), varying_count + 1
        else:
            constant = constant + coefficient
    if varying_count == 0:
        return create_constant(constant)
    return SlopeForm(total.origin + constant, total.slope, total.bounds + constant).tighten_bounds(cell.width)


def _evaluate_integer(terms: list[Term], cell: _Cell) -> int:
    bounds = _evaluate_polynomial(terms, cell).bounds
    if bounds.low != bounds.high or bounds.low != int(bounds.low):
        raise ArithmeticError("an index is not a known integer")
    return int(bounds.low)


def _read_input(instruction: Instruction, cell: _Cell) -> SlopeForm:
    layout, entry = cell.line.layout, 3 * instruction.source
    element = _evaluate_integer(instruction.operands[0], cell) if instruction.operands else 1
    if not 1 <= element <= layout[entry + 1]:
        raise ArithmeticError("an index is out of range")
    if (offset := layout[entry] + element - 1) == layout[-2]:
        return cell.variable
    value = cell.line.values[offset]
    if layout[entry + 2] and abs(value) < _MAX_EXACT_INTEGER and value == int(value):
        return create_constant(to_range(value))
    return create_constant(create_range(round_down(value), round_up(value)))


def _find_element(instruction: Instruction, cell: _Cell) -> int:
    value, rank = _evaluate_integer(instruction.operands[0], cell), _evaluate_integer(instruction.operands[1], cell)
    layout, entry = cell.line.layout, 3 * instruction.source
    if 0 <= layout[-2] - layout[entry] < layout[entry + 1]:
        raise ArithmeticError("the searched array varies")
    for index in range(layout[entry + 1]):
        if cell.line.values[layout[entry] + index] == value and (rank := rank - 1) == 0:
            return index + 1
    return 0


def _evaluate_symbol(instruction: Instruction, cell: _Cell) -> SlopeForm:
    opcode = instruction.opcode
    if opcode == Opcode.INDEX:
        return create_constant(to_range(cell.line.rows[cell.row * cell.line.layout[-1] + instruction.source]))
    if opcode == Opcode.INPUT:
        return _read_input(instruction, cell)
    if opcode == Opcode.FIND:
        return create_constant(to_range(float(_find_element(instruction, cell))))
    form = _evaluate_polynomial(instruction.operands[0], cell)
    if opcode == Opcode.MAX:
        for index in range(1, len(instruction.operands)):
            form = apply_maximum(form, _evaluate_polynomial(instruction.operands[index], cell), cell.width)
        return form
    if opcode == Opcode.RECIPROCAL:
        return apply_reciprocal(form)
    if opcode == Opcode.SQRT:
        if has_root_slope(form):
            return apply_root(form)
        cell.has_slopes = False
        return create_constant(enclose_nonnegative_root(form.bounds))
    if opcode == Opcode.EXP:
        return apply_exponential(form)
    if opcode == Opcode.LOG:
        return apply_logarithm(form)
    if opcode == Opcode.POWER:
        return apply_exponential(apply_logarithm(form) * _evaluate_polynomial(instruction.operands[1], cell))
    return apply_sinusoid(form, opcode == Opcode.COS)


def _holds_throughout(opcode: int, bounds: Range) -> bool:
    if opcode == Opcode.TEST_EQ:
        return bounds.magnitude == 0
    return bounds.low > 0 or (bounds.low == 0 and opcode == Opcode.TEST_LE)


def _compute_step(program: list[Instruction], cell: _Cell, holds_at_origin: bool) -> float:
    """Return a distance from the origin up to which every condition holds, or else 0, or -1 if one fails there."""
    step = cell.width
    for slot, instruction in enumerate(program):
        if (opcode := instruction.opcode) > Opcode.TEST_LT:
            cell.slots[slot] = _evaluate_symbol(instruction, cell)
            continue
        form = _evaluate_polynomial(instruction.operands[0], cell)
        is_anchored = holds_at_origin and cell.has_slopes
        if form.origin.high < 0 or (form.origin.low > 0 and opcode == Opcode.TEST_EQ):
            return -1.0
        if _holds_throughout(opcode, form.bounds):
            continue
        if opcode != Opcode.TEST_EQ and form.origin.low > 0 and form.slope.low < 0:
            step = min(step, max(round_down(round_down(form.origin.low / -form.slope.low)), 0.0))
        elif not (is_anchored and (form.is_constant or (opcode != Opcode.TEST_EQ and form.slope.low >= 0))):
            return 0.0
    return step


def _create_cell(line: _Line, row: int, origin: Range, target: float, slots: list[SlopeForm]) -> _Cell:
    direction = to_range(line.direction)
    variable = SlopeForm(origin * direction, direction, Range(origin.low, target) * direction)
    return _Cell(line, row, variable, (to_range(target) - origin).high, slots, True)


def _reduce_to_function(program: list[Instruction], cell: _Cell, is_allowed: list[bool]) -> int:
    """Return the one function on whose sign alone `program` depends in `cell`, or -1 if there is none.

    Clear the items of `is_allowed` for the signs at which it does not hold.
    """
    function = -1
    for slot, instruction in enumerate(program):
        if (opcode := instruction.opcode) > Opcode.TEST_LT:
            cell.slots[slot] = _evaluate_symbol(instruction, cell)
            continue
        bounds = _evaluate_polynomial(instruction.operands[0], cell).bounds
        if not _holds_throughout(opcode, bounds):
            rank, factor = 0, ZERO_RANGE
            while factor.low <= 0 <= factor.high and rank < len(instruction.functions):
                factor = _evaluate_polynomial(instruction.operands[rank := rank + 1], cell).bounds
            if bounds.high < 0 or factor.low <= 0 <= factor.high or 0 <= function != instruction.functions[rank - 1]:
                return -1
            function = instruction.functions[rank - 1]
            is_allowed[_ZERO] = is_allowed[_ZERO] and opcode != Opcode.TEST_LT
            is_allowed[_NEGATIVE] = is_allowed[_NEGATIVE] and opcode != Opcode.TEST_EQ and factor.high < 0
            is_allowed[_POSITIVE] = is_allowed[_POSITIVE] and opcode != Opcode.TEST_EQ and factor.low > 0
    return function


def _covers_seam(library: Library, proofs: list[int], line: _Line, row: int, start: float, target: float) -> bool:
    """Return whether, from `start` to `target`, each sign of one function makes one of `proofs` apply."""
    functions = [-1] * (3 * len(proofs))
    for rank, proof in enumerate(proofs):
        program, is_allowed = library.programs[proof], [True, True, True]
        cell = _create_cell(line, row, to_range(start), target, [create_constant(ZERO_RANGE)] * len(program))
        try:
            function = _reduce_to_function(program, cell, is_allowed)
        except ArithmeticError:
            continue
        for sign in range(3):
            functions[3 * rank + sign] = function if is_allowed[sign] else -1
        covered_count = 0
        for sign in range(3 if function >= 0 else 0):
            covered_count += any(functions[3 * other + sign] == function for other in range(rank + 1))
        if covered_count == 3:
            return True
    return False


def _follow_program(
    program: list[Instruction], line: _Line, row: int, origin: Range, limit: float, holds_at_origin: bool
) -> float:
    """Return a position up to which `program` holds from a point in `origin`, or else `origin.low`."""
    slots, length = [create_constant(ZERO_RANGE)] * len(program), limit - origin.high
    for _ in range(_MAX_STEPS):
        if not origin.high < (target := limit if length >= limit - origin.high else min(origin.high + length, limit)):
            break
        cell, step = _create_cell(line, row, origin, target, slots), 0.0
        try:
            step = _compute_step(program, cell, holds_at_origin)
        except ArithmeticError:
            step = 0.0
        position = target if step == cell.width else min((origin + to_range(step)).low, target)
        if position > origin.high:
            origin, holds_at_origin = to_range(position), True
        length = _GROWTH * step if step == cell.width else max(2 * step, cell.width / _MAX_SHRINKAGE)
        if step < 0 or (step < cell.width and length < TOLERANCE * max(origin.magnitude, line.scale)):
            break
    return origin.low


def _covers_backward(library: Library, proofs: list[int], line: _Line, row: int, start: float, target: float) -> bool:
    """A condition that is exactly 0 at `target`, as at the end of a range, has a known sign only from there."""
    reverse = _Line(line.values, line.layout, line.rows, line.scale, -line.direction)
    return any(
        _follow_program(library.programs[proof], reverse, row, to_range(-target), -start, False) >= -start
        for proof in proofs
    )


def follow_proof(
    library: Library,
    proof: int,
    values: list[float],
    layout: list[int],
    index: list[float],
    scale: float,
    direction: float,
    low: float,
    high: float,
    limit: float,
) -> float:
    """Precondition: `proof` applies at a position from `low` to `high`. Return how far it does from there, or `low`."""
    return _follow_program(
        library.programs[proof], _Line(values, layout, index, scale, direction), 0, Range(low, high), limit, True
    )


def is_refuted(
    library: Library, proof: int, values: list[float], layout: list[int], index: list[float], low: float, high: float
) -> bool:
    """Return whether a condition of `proof` surely fails at every value from `low` to `high`."""
    program, line = library.programs[proof], _Line(values, layout, index, 1.0, 1.0)
    cell = _create_cell(line, 0, Range(low, high), round_up(high), [create_constant(ZERO_RANGE)] * len(program))
    try:
        for slot, instruction in enumerate(program):
            if instruction.opcode > Opcode.TEST_LT:
                cell.slots[slot] = _evaluate_symbol(instruction, cell)
            elif _evaluate_polynomial(instruction.operands[0], cell).bounds.high < 0:
                return True
    except ArithmeticError:
        return False
    return False


def find_stalled_row(
    library: Library,
    proofs: list[int],
    values: list[float],
    layout: list[int],
    rows: list[float],
    scale: float,
    direction: float,
    first_row: int,
    end_row: int,
    span: list[float],
    deadline: float,
) -> int:
    """Return the first row for which `proofs` do not cover `span`, or `end_row`. `span[0]` is then how far they do."""
    line, start, limit = _Line(values, layout, rows, scale, direction), span[0], span[1]
    for row in range(first_row, end_row):
        position, idle_count = start, 0
        for attempt in range(_MAX_ROUNDS * len(proofs)):
            if idle_count == len(proofs) and position < limit:
                target = min(position + _SEAM_WIDTH * max(abs(position), scale), limit)
                is_covered = target == limit and _covers_backward(library, proofs, line, row, position, target)
                if not (is_covered or (len(proofs) > 1 and _covers_seam(library, proofs, line, row, position, target))):
                    break
                position, idle_count = target, 0
            if position >= limit or monotonic() > deadline:
                break
            program, previous = library.programs[proofs[attempt % len(proofs)]], position
            position = _follow_program(program, line, row, to_range(previous), limit, False)
            idle_count = 1 if position > previous + TOLERANCE * max(abs(previous), scale) else idle_count + 1
        if position < limit:
            span[0] = position
            return row
    return end_row
