"""Evaluates a tape in ranges, in affine forms, and in Taylor series along a flow (Moore, 1966)."""

from dataclasses import dataclass

from cpsverify.kernel.enclosure.affine_forms import AffineForm, combine_forms, create_constant, multiply_forms
from cpsverify.kernel.enclosure.scalars import (
    ZERO_BALL,
    Ball,
    Range,
    enclose_absolute,
    enclose_exponential,
    enclose_logarithm,
    enclose_quotient,
    enclose_reciprocal,
    enclose_root,
    enclose_sinusoid,
    inflate,
    to_range,
)
from cpsverify.kernel.enclosure.tables import Instruction, Opcode, Tape


def _apply_function(opcode: int, value: Range) -> Range:
    if opcode == Opcode.SQUARE:
        return enclose_absolute(value) * enclose_absolute(value)
    if opcode == Opcode.RECIPROCAL:
        return enclose_reciprocal(value)
    if opcode == Opcode.SQRT:
        return enclose_root(value)
    if opcode == Opcode.EXP:
        return enclose_exponential(value)
    if opcode == Opcode.LOG:
        return enclose_logarithm(value)
    if opcode == Opcode.ABS:
        return enclose_absolute(value)
    if opcode == Opcode.RAMP:
        return Range(max(value.low, 0.0), max(value.high, 0.0))
    if opcode == Opcode.STEP:
        return Range(float(value.low > 0), float(value.high >= 0))
    return enclose_sinusoid(value, opcode == Opcode.COS)


def evaluate_ranges(tape: Tape, variables: list[Range], constants: list[Range]) -> list[Range]:
    """Return the range of every slot."""
    slots = [Range(0.0, 0.0)] * len(tape.instructions)
    for slot, instruction in enumerate(tape.instructions):
        opcode, left = instruction.opcode, instruction.left
        if opcode == Opcode.VARIABLE:
            slots[slot] = variables[left]
        elif opcode == Opcode.CONSTANT:
            slots[slot] = constants[left]
        elif opcode == Opcode.ADD:
            slots[slot] = slots[left] + slots[instruction.right]
        elif opcode == Opcode.MULTIPLY:
            slots[slot] = slots[left] * slots[instruction.right]
        else:
            slots[slot] = _apply_function(opcode, slots[left])
    return slots


def evaluate_outputs(tape: Tape, variables: list[Range], constants: list[Range]) -> list[Range]:
    slots = evaluate_ranges(tape, variables, constants)
    return [slots[slot] for slot in tape.outputs]


def linearize_function(opcode: int, operand: Range) -> tuple[float, Range]:
    """Return (slope, offset) such that f(z) - slope * z lies in `offset` for all z in `operand`."""
    low, high = to_range(operand.low), to_range(operand.high)
    first, last = _apply_function(opcode, low), _apply_function(opcode, high)
    if opcode == Opcode.STEP or operand.width < 1e-12 * operand.magnitude + 1e-50:
        return 0.0, _apply_function(opcode, operand)
    slope = (last.low - first.low) / operand.width
    offset = (first - to_range(slope) * low).join(last - to_range(slope) * high)
    if opcode == Opcode.ABS or opcode == Opcode.RAMP:
        return slope, offset.join(to_range(0.0)) if operand.low < 0 < operand.high else offset
    if opcode == Opcode.SQRT:
        return slope, offset.join(enclose_reciprocal(to_range(4 * slope)))
    # A function lies below its chord by at most width^2 / 8 times its second derivative.
    curvature = to_range(2.0)
    if opcode == Opcode.RECIPROCAL:
        curvature = curvature * enclose_reciprocal(operand * operand * operand)
    elif opcode == Opcode.LOG:
        curvature = -enclose_reciprocal(operand * operand)
    elif opcode != Opcode.SQUARE:
        curvature = _apply_function(opcode, operand) * to_range(1.0 if opcode == Opcode.EXP else -1.0)
    return slope, offset - curvature * Range(0.0, inflate(operand.width * operand.width / 8))


def evaluate_forms(tape: Tape, variables: list[AffineForm], ranges: list[Range]) -> list[AffineForm]:
    """Return the form of every slot. It holds at the points at which the slots lie in `ranges`."""
    slots = [create_constant(value) for value in ranges]
    for slot, instruction in enumerate(tape.instructions):
        opcode, left = instruction.opcode, instruction.left
        if opcode == Opcode.VARIABLE:
            slots[slot] = variables[left]
        elif opcode == Opcode.ADD:
            slots[slot] = combine_forms(1.0, slots[left], 1.0, slots[instruction.right])
        elif opcode == Opcode.MULTIPLY:
            slots[slot] = multiply_forms(slots[left], slots[instruction.right])
        elif opcode != Opcode.CONSTANT:
            slope, offset = linearize_function(opcode, ranges[left].meet(slots[left].to_range()))
            slots[slot] = combine_forms(slope, slots[left], 1.0, create_constant(offset))
    return slots


@dataclass(frozen=True)
class Series:
    """Taylor coefficients in time. That of order k is at `index * stride + k`, for a slot or a state variable."""

    slots: list[Ball]
    states: list[Ball]
    stride: int


def expand_series(tape: Tape, variables: list[Range], constants: list[Range], order: int) -> Series:
    """Expand the solutions of the rates that `tape` outputs up to `order`, and its slots to one order less."""
    ranges, stride = evaluate_ranges(tape, variables, constants), order + 1
    series = Series([ZERO_BALL] * (len(ranges) * stride), [ZERO_BALL] * (len(tape.outputs) * stride), stride)
    slots, states = series.slots, series.states
    for slot, value in enumerate(ranges):
        slots[slot * stride] = value.to_ball()
    for index in range(len(tape.outputs)):
        states[index * stride] = variables[index].to_ball()
    for power in range(1, stride):
        factor = enclose_quotient(1, power)
        for index, slot in enumerate(tape.outputs):
            states[index * stride + power] = slots[slot * stride + power - 1] * factor
        if power < order:
            for slot, instruction in enumerate(tape.instructions):
                if not instruction.is_varying:
                    continue
                left, right = instruction.left * stride, instruction.right * stride
                if instruction.opcode == Opcode.VARIABLE:
                    coefficient = states[left + power]
                elif instruction.opcode == Opcode.ADD:
                    coefficient = slots[left + power] + slots[right + power]
                elif instruction.opcode == Opcode.MULTIPLY and not tape.instructions[instruction.left].is_varying:
                    coefficient = slots[left] * slots[right + power]
                else:
                    coefficient = _expand_nonlinear(instruction, slot, series, ranges, power)
                slots[slot * stride + power] = coefficient
    return series


def _convolve(slots: list[Ball], left: int, right: int, power: int, first: int, last: int) -> Ball:
    total = ZERO_BALL
    for index in range(first, last + 1):
        total = total.add_product(slots[left + index], slots[right + power - index])
    return total


def _integrate_product(slots: list[Ball], left: int, right: int, power: int, last: int) -> Ball:
    """Return the coefficient of the integral of left' * right, from the terms of `left` up to order `last`."""
    total = ZERO_BALL
    for index in range(1, last + 1):
        total = total.add_product(slots[left + index] * enclose_quotient(index, power), slots[right + power - index])
    return total


def _expand_nonlinear(instruction: Instruction, slot: int, series: Series, ranges: list[Range], power: int) -> Ball:
    opcode, slots = instruction.opcode, series.slots
    result_offset, left, right = (
        slot * series.stride,
        instruction.left * series.stride,
        instruction.right * series.stride,
    )
    if opcode == Opcode.MULTIPLY:
        return _convolve(slots, left, right, power, 0, power)
    if opcode == Opcode.SQUARE:
        return _convolve(slots, left, left, power, 0, power)
    if opcode == Opcode.RECIPROCAL:
        return -(_convolve(slots, left, result_offset, power, 1, power) * slots[result_offset])
    if opcode == Opcode.SQRT:
        difference = slots[left + power] + -_convolve(slots, result_offset, result_offset, power, 1, power - 1)
        return difference * enclose_reciprocal(ranges[slot] + ranges[slot]).to_ball()
    if opcode == Opcode.LOG:
        difference = slots[left + power] + -_integrate_product(slots, result_offset, left, power, power - 1)
        return difference * enclose_reciprocal(ranges[instruction.left]).to_ball()
    if opcode == Opcode.EXP:
        return _integrate_product(slots, left, result_offset, power, power)
    if opcode == Opcode.SIN:
        return _integrate_product(slots, left, right, power, power)
    if opcode == Opcode.COS:
        return -_integrate_product(slots, left, right, power, power)
    raise ArithmeticError("the function has no Taylor series")
