"""One validated step of a flow: Lohner's method (1987), on zonotopes and with inputs.

A Picard iteration bounds all solutions over the step. The solution with every input at its middle is then a
Taylor polynomial in time, expanded about the zonotope's center by the mean value theorem. The inputs add the
integral of the sensitivity times the input, for any measurable input.
"""

import math
from dataclasses import dataclass

from cpsverify.kernel.enclosure.affine_forms import AffineForm, count_symbols, create_constant, create_form
from cpsverify.kernel.enclosure.conditions import Context, StateSet, clip_box
from cpsverify.kernel.enclosure.scalars import (
    EPSILON,
    UNIT_RANGE,
    ZERO_BALL,
    Ball,
    Range,
    enclose_quotient,
    inflate,
    round_down,
    round_up,
    to_range,
)
from cpsverify.kernel.enclosure.tables import Field, Location, Opcode
from cpsverify.kernel.enclosure.tapes import (
    Series,
    evaluate_forms,
    evaluate_outputs,
    evaluate_ranges,
    expand_series,
    linearize_function,
)

ORDER = 6
"""The order of the Lagrange remainder."""

_PICARD_ITERATIONS = 4


@dataclass(frozen=True)
class InputEffect:
    """An input at time s moves the state at time t at a rate within `direct + (t - s) * indirect`."""

    direct: list[Ball]
    indirect: list[Ball]
    is_relaxation: bool


@dataclass(frozen=True)
class Enclosure:
    """All solutions stay in `box` for `duration`, with their rates in `rates`.

    `inputs` and `coefficients` are the remaining variables of the field's tapes.
    """

    duration: float
    box: list[Range]
    rates: list[Range]
    inputs: list[Range]
    coefficients: list[Range]
    effects: list[InputEffect]


@dataclass
class Step:
    """`sensitivities[(row * dimension + column) * ORDER + k]` is a coefficient of the flow map's Jacobian."""

    start: StateSet
    enclosure: Enclosure
    centers: list[Ball]
    sensitivities: list[Ball]
    remainders: list[Ball]
    curvatures: list[float]


def _include_center(states: StateSet) -> list[Range]:
    return [value.join(to_range(form.center)) for value, form in zip(states.box, states.forms, strict=True)]


def _bound_operands(
    location: Location, start: StateSet, box: list[Range], duration: float, context: Context
) -> list[Range]:
    """Bound the arguments of the relaxed functions, along runs that stay in `box` and in the invariant."""
    field, constants = location.field, context.constants
    inputs, clipped = context.get_inputs(field.input_keys), clip_box(location.invariant, box, constants)
    variables = (clipped if clipped else box) + inputs
    operands = evaluate_outputs(field.operands, variables, constants)
    if field.operand_rates.outputs and any(value.low < 0 < value.high for value in operands):
        try:
            rates = evaluate_outputs(field.operand_rates, variables, constants)
            ranges = evaluate_ranges(field.operands, start.box, constants)
            forms = evaluate_forms(field.operands, start.forms, ranges)
            for index, slot in enumerate(field.operands.outputs):
                initial = forms[slot].to_range().meet(ranges[slot])
                operands[index] = operands[index].meet(initial + Range(0.0, duration) * rates[index])
        except ArithmeticError:
            pass
    return operands


def _fit_relaxations(field: Field, operands: list[Range]) -> list[Range]:
    """Return the slope, offset, input radius and weight of the exact square root, for each relaxation."""
    coefficients = [to_range(0.0)] * (4 * len(operands))
    for index, (opcode, operand) in enumerate(zip(field.relaxed_opcodes, operands, strict=True)):
        if opcode == Opcode.SQRT and operand.low > operand.high / 4:
            coefficients[4 * index + 3] = to_range(1.0)
        elif opcode != Opcode.SQRT and (operand.low >= 0 or operand.high <= 0):
            coefficients[4 * index] = to_range(1.0 if operand.low >= 0 else -1.0 if opcode == Opcode.ABS else 0.0)
        else:
            slope, offset = linearize_function(opcode, operand)
            coefficients[4 * index] = to_range(slope)
            coefficients[4 * index + 1] = to_range(offset.to_ball().midpoint)
            coefficients[4 * index + 2] = to_range(offset.to_ball().radius)
    return coefficients


def enclose_solutions(
    location: Location, start: StateSet, duration: float, rates: list[Range], context: Context
) -> Enclosure:
    """`rates` is a first guess. Raises ArithmeticError if `duration` is too long."""
    field, initial, elapsed = location.field, _include_center(start), Range(0.0, duration)
    flow_inputs = context.get_inputs(field.input_keys)
    for _ in range(_PICARD_ITERATIONS + len(initial) // 2):
        guess = [_pad_range(value, rate, duration) for value, rate in zip(initial, rates, strict=True)]
        coefficients: list[Range] = []
        if field.relaxed_opcodes:
            coefficients = _fit_relaxations(field, _bound_operands(location, start, guess, duration, context))
        inputs = flow_inputs + [
            UNIT_RANGE if coefficients[4 * index + 2].high > 0 else to_range(0.0)
            for index in range(len(field.relaxed_opcodes))
        ]
        rates = evaluate_outputs(field.rates, guess + inputs + coefficients, context.constants)
        box = [value + elapsed * rate for value, rate in zip(initial, rates, strict=True)]
        if all(outer.low < inner.low and inner.high < outer.high for outer, inner in zip(guess, box, strict=True)):
            effects = _enclose_input_effects(field, box, inputs, coefficients, duration, context)
            return Enclosure(duration, box, rates, inputs, coefficients, effects)
    raise ArithmeticError("the Picard iteration does not converge")


def _pad_range(value: Range, rate: Range, duration: float) -> Range:
    padding = 0.2 * duration * rate.magnitude + 1e-13 * value.magnitude + 1e-30
    return Range(
        value.low + duration * min(rate.low, 0.0) - padding, value.high + duration * max(rate.high, 0.0) + padding
    )


def _enclose_input_effects(
    field: Field, box: list[Range], inputs: list[Range], coefficients: list[Range], duration: float, context: Context
) -> list[InputEffect]:
    uncertain = [index for index, value in enumerate(inputs) if value.width > 0]
    if not uncertain:
        return []
    ranges = evaluate_ranges(field.jacobian, box + inputs + coefficients, context.constants)
    entries = [ranges[entry.slot].to_ball() for entry in field.entries]
    return [_enclose_input_effect(field, entries, index, duration) for index in uncertain]


def _multiply_jacobian(field: Field, entries: list[Ball], vector: list[Ball]) -> list[Ball]:
    product = [ZERO_BALL] * len(vector)
    for entry, value in zip(field.entries, entries, strict=True):
        if entry.column < len(vector):
            product[entry.row] = product[entry.row].add_product(value, vector[entry.column])
    return product


def _enclose_input_effect(field: Field, entries: list[Ball], input_index: int, duration: float) -> InputEffect:
    """Bound the variational equation V' = J V, which starts at the input's column of the Jacobian."""
    dimension, elapsed = len(field.rates.outputs), Range(0.0, duration).to_ball()
    direct = [ZERO_BALL] * dimension
    for entry, value in zip(field.entries, entries, strict=True):
        if entry.column == dimension + input_index:
            direct[entry.row] = value
    image = direct
    for _ in range(2 * _PICARD_ITERATIONS + dimension):
        guess = [Ball(0.0, 1.3 * value.magnitude + 1e-30) for value in image]
        rates = _multiply_jacobian(field, entries, guess)
        image = [value.add_product(elapsed, rate) for value, rate in zip(direct, rates, strict=True)]
        if all(inflate(inner.magnitude) <= outer.radius for inner, outer in zip(image, guess, strict=True)):
            return InputEffect(direct, _multiply_jacobian(field, entries, image), input_index >= len(field.input_keys))
    raise ArithmeticError("the variational equation's Picard iteration does not converge")


def bound_input_error(effect: InputEffect, row: int, time: float) -> float:
    """Bound how far the input's effect at `time` is from that of its mean, for midpoint coefficients."""
    indirect = effect.indirect[row]
    return inflate(time * effect.direct[row].radius + time * time * (abs(indirect.midpoint) / 4 + indirect.radius / 2))


def expand_step(field: Field, start: StateSet, enclosure: Enclosure, constants: list[Range]) -> Step:
    dimension = len(start.box)
    fixed = [to_range(0.0) if value.width > 0 else value for value in enclosure.inputs] + enclosure.coefficients
    everywhere = expand_series(field.rates, enclosure.box + fixed, constants, ORDER)
    center = expand_series(field.rates, [to_range(form.center) for form in start.forms] + fixed, constants, ORDER - 1)
    jacobian = expand_series(field.jacobian, _include_center(start) + fixed, constants, ORDER - 1)
    remainders = [everywhere.states[row * everywhere.stride + ORDER] for row in range(dimension)]
    curvatures = [
        2 * everywhere.states[row * everywhere.stride + 2].magnitude
        + sum(abs(effect.indirect[row].midpoint) for effect in enclosure.effects)
        for row in range(dimension)
    ]
    return Step(start, enclosure, center.states, _expand_sensitivities(field, jacobian), remainders, curvatures)


def _expand_sensitivities(field: Field, jacobian: Series) -> list[Ball]:
    """An entry whose radius is 0 beyond order 0 is exactly 0, and is skipped."""
    dimension = len(field.rates.outputs)
    result = [ZERO_BALL] * (dimension * dimension * ORDER)
    for row in range(dimension):
        result[(row * dimension + row) * ORDER] = Ball(1.0, 0.0)
    for power in range(1, ORDER):
        for entry in field.entries:
            if entry.column >= dimension:
                continue
            for index in range(power if field.jacobian.instructions[entry.slot].is_varying else 1):
                factor = jacobian.slots[entry.slot * jacobian.stride + index] * enclose_quotient(1, power)
                for column in range(dimension):
                    source = result[(entry.column * dimension + column) * ORDER + power - 1 - index]
                    if source.magnitude != 0:
                        target = (entry.row * dimension + column) * ORDER + power
                        result[target] = result[target].add_product(factor, source)
    return result


def _evaluate_polynomial(coefficients: list[Ball], first: int, leading: Ball, time: float) -> Ball:
    """Evaluate `coefficients[first : first + ORDER]` followed by `leading`, for a nonnegative `time`."""
    value, radius, size = leading.midpoint, leading.radius, abs(leading.midpoint)
    for power in range(ORDER):
        coefficient = coefficients[first + ORDER - 1 - power]
        value = value * time + coefficient.midpoint
        radius = radius * time + coefficient.radius
        size = size * time + abs(coefficient.midpoint)
    return (
        ZERO_BALL if size + radius == 0 and time > 1e-15 else Ball(value, inflate(radius + 2 * ORDER * EPSILON * size))
    )


def advance_states(step: Step, time: float) -> StateSet:
    """Enclose the solutions at `time`, which is at most the enclosure's duration."""
    if time == 0:
        return step.start
    forms = [_advance_form(step, row, time) for row in range(len(step.start.forms))]
    rates = step.enclosure.rates
    box = [
        (value + to_range(time) * rates[row]).meet(forms[row].to_range()) for row, value in enumerate(step.start.box)
    ]
    return StateSet(forms, box)


def _advance_form(step: Step, row: int, time: float) -> AffineForm:
    start, effects, dimension = step.start, step.enclosure.effects, len(step.start.forms)
    center = _evaluate_polynomial(step.centers, row * ORDER, step.remainders[row], time)
    count = count_symbols(start.forms)
    coefficients, error = [0.0] * (count + len(effects)), center.radius
    for column, form in enumerate(start.forms):
        factor = _evaluate_polynomial(step.sensitivities, (row * dimension + column) * ORDER, ZERO_BALL, time)
        if factor.magnitude != 0:
            for symbol, value in enumerate(form.coefficients):
                coefficients[symbol] += factor.midpoint * value
            deviation = max(start.box[column].high - form.center, form.center - start.box[column].low)
            error += abs(factor.midpoint) * (form.error + (dimension + 1) * EPSILON * form.norm)
            error += factor.radius * deviation
    for index, effect in enumerate(effects):
        direct, indirect = time * effect.direct[row].midpoint, time * time / 2 * effect.indirect[row].midpoint
        coefficients[count + index] = direct + indirect
        error += bound_input_error(effect, row, time) + 4 * EPSILON * (abs(direct) + abs(indirect))
    return create_form(center.midpoint, coefficients, inflate(error))


@dataclass(frozen=True)
class Span:
    """A time interval within a step, and the states at its ends."""

    start_time: float
    end_time: float
    first: StateSet
    last: StateSet


def enclose_span(step: Step, span: Span, scales: list[float]) -> tuple[StateSet, float]:
    """Return the states throughout `span`, with symbol 0 as the time, and the interpolation's relative error."""
    duration = round_up(span.end_time - span.start_time)
    forms, box, worst = span.last.forms[:], span.last.box[:], 0.0
    for row, last in enumerate(span.last.forms):
        first, bulge = span.first.forms[row], inflate(duration * duration / 8 * step.curvatures[row])
        coefficients = [(first.get_coefficient(symbol) + value) / 2 for symbol, value in enumerate(last.coefficients)]
        twist = sum(abs(value - first.get_coefficient(symbol)) for symbol, value in enumerate(last.coefficients)) / 2
        coefficients[0] = (last.center - first.center) / 2
        rounding = 2 * EPSILON * (abs(first.center) + abs(last.center) + first.norm + last.norm)
        error = inflate(max(first.error, last.error) + twist + bulge + rounding)
        forms[row] = create_form((first.center + last.center) / 2, coefficients, error)
        worst = max(worst, (twist + bulge) / scales[row])
        rate = step.enclosure.rates[row]
        if rate.low >= 0 or rate.high <= 0:
            box[row] = span.first.box[row].join(span.last.box[row])
        else:
            ends = first.to_range().join(last.to_range())
            box[row] = Range(round_down(ends.low - bulge), round_up(ends.high + bulge)).meet(step.enclosure.box[row])
    return StateSet(forms, box), worst


def replace_by_box(states: StateSet, is_replaced: list[bool]) -> StateSet:
    forms = [create_constant(states.box[row]) if is_replaced[row] else form for row, form in enumerate(states.forms)]
    return StateSet(forms, states.box)


def limit_truncation(step: Step, context: Context) -> float:
    """Return the duration at which the remainder reaches its share of the tolerance."""
    worst = 1e-200
    for remainder, scale in zip(step.remainders, context.scales, strict=True):
        worst = max(worst, remainder.radius / (0.01 * context.tolerance * scale))
    return math.exp(-math.log(worst) / ORDER)
