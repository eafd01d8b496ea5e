"""Sets of states, and their intersections with conjunctions of constraints."""

from dataclasses import dataclass

from cpsverify.kernel.enclosure.affine_forms import (
    AffineForm,
    bound_form,
    count_symbols,
    create_constant,
    create_form,
    create_symbol,
    reduce_order,
)
from cpsverify.kernel.enclosure.scalars import UNIT_RANGE, Ball, Range, to_range
from cpsverify.kernel.enclosure.tables import Conjunction, Constraint
from cpsverify.kernel.enclosure.tapes import evaluate_forms, evaluate_ranges

UNLIMITED_SYMBOLS = 10_000


@dataclass(frozen=True)
class StateSet:
    """The states that lie both in the zonotope `forms` and in `box`. Symbol 0 is kept for time within a step."""

    forms: list[AffineForm]
    box: list[Range]


@dataclass
class Context:
    """What one exploration shares.

    `scales` estimates how far each variable travels, and `tolerance` is the error aimed at, relative to that.
    Unless `strategy` is empty, it fixes each input by its key, and `used_keys` records those that were read.
    """

    constants: list[Range]
    horizon: float
    deadline: float
    tolerance: float
    scales: list[float]
    strategy: list[float]
    used_keys: list[bool]

    def get_decision(self, key: int) -> float:
        self.used_keys[key] = True
        return max(-1.0, min(self.strategy[key], 1.0))

    def get_inputs(self, keys: list[int]) -> list[Range]:
        return [to_range(self.get_decision(key)) if self.strategy else UNIT_RANGE for key in keys]


@dataclass(frozen=True)
class Piece:
    """The outputs of a conjunction's tape, at the values of the symbols that solve `equations`.

    `crossing` is the index of an equation that comes from an equality, or -1. `normals` has the form of each
    constraint, and `cut` is the index of the inequality that removes most, or -1.
    """

    states: StateSet
    equations: list[AffineForm]
    crossing: int
    normals: list[AffineForm]
    cut: int


def _is_violated(constraint: Constraint, value: Range, constants: list[Range]) -> bool:
    low, high = constants[constraint.lower].low, constants[constraint.upper].high
    if value.high < low or value.low > high:
        return True
    return (constraint.is_lower_strict and value.high == low) or (constraint.is_upper_strict and value.low == high)


def _is_satisfied(constraint: Constraint, value: Range, constants: list[Range]) -> bool:
    low, high = constants[constraint.lower].high, constants[constraint.upper].low
    is_above = value.low > low if constraint.is_lower_strict else value.low >= low
    return is_above and (value.high < high if constraint.is_upper_strict else value.high <= high)


def _get_limits(constraint: Constraint, constants: list[Range]) -> Range:
    return Range(constants[constraint.lower].low, constants[constraint.upper].high)


def clip_box(conjunction: Conjunction, box: list[Range], constants: list[Range]) -> list[Range]:
    """Apply the constraints on single variables. Return an empty list if one is violated."""
    clipped = box[:]
    for constraint in conjunction.constraints:
        if constraint.variable >= 0:
            if _is_violated(constraint, clipped[constraint.variable], constants):
                return []
            clipped[constraint.variable] = clipped[constraint.variable].meet(_get_limits(constraint, constants))
    return clipped


def _evaluate_on_box(conjunction: Conjunction, box: list[Range], context: Context) -> list[Range]:
    return evaluate_ranges(conjunction.tape, box + context.get_inputs(conjunction.input_keys), context.constants)


def _evaluate_on_forms(
    conjunction: Conjunction, forms: list[AffineForm], ranges: list[Range], context: Context
) -> list[AffineForm]:
    first_symbol = count_symbols(forms)
    inputs = [
        create_symbol(value, first_symbol + index) if value.width > 0 else create_constant(value)
        for index, value in enumerate(context.get_inputs(conjunction.input_keys))
    ]
    return evaluate_forms(conjunction.tape, forms + inputs, ranges)


def is_certain(conjunction: Conjunction, states: StateSet, context: Context) -> bool:
    """Whether every state is known to satisfy `conjunction`."""
    constants = context.constants
    try:
        ranges = _evaluate_on_box(conjunction, states.box, context)
        unproved = [
            constraint
            for constraint in conjunction.constraints
            if not _is_satisfied(constraint, ranges[constraint.slot], constants)
        ]
        if not unproved:
            return True
        if any(item.variable >= 0 or _is_violated(item, ranges[item.slot], constants) for item in unproved):
            return False
        slots = _evaluate_on_forms(conjunction, states.forms, ranges, context)
        return all(_is_satisfied(item, slots[item.slot].to_range(), constants) for item in unproved)
    except ArithmeticError:
        return False


def estimate_margin(conjunction: Conjunction, box: list[Range], context: Context) -> float:
    """Return by how much the middle of `box` satisfies `conjunction`. This only guides a search."""
    middle = [to_range(value.to_ball().midpoint) for value in box]
    ranges, margin = _evaluate_on_box(conjunction, middle, context), 1e100
    for constraint in conjunction.constraints:
        limits, value = _get_limits(constraint, context.constants), ranges[constraint.slot].low
        margin = min(margin, value - limits.low, limits.high - value)
    return margin


def is_excluded(conjunction: Conjunction, box: list[Range], context: Context) -> bool:
    """Whether no state of `box` satisfies `conjunction`, by interval arithmetic."""
    clipped = clip_box(conjunction, box, context.constants)
    if not clipped:
        return True
    try:
        ranges = _evaluate_on_box(conjunction, clipped, context)
    except ArithmeticError:
        return False
    return any(_is_violated(item, ranges[item.slot], context.constants) for item in conjunction.constraints)


def intersect_states(conjunction: Conjunction, states: StateSet, context: Context) -> list[Piece]:
    """Return the piece of `states` that satisfies `conjunction`, or nothing if there is surely none."""
    if is_excluded(conjunction, states.box, context):
        return []
    constants = context.constants
    ranges = _evaluate_on_box(conjunction, clip_box(conjunction, states.box, constants), context)
    forms = reduce_order(states.forms, context.scales, UNLIMITED_SYMBOLS)
    slots = _evaluate_on_forms(conjunction, forms, ranges, context)
    symbol_count = count_symbols(forms) + len(conjunction.input_keys)
    equations: list[AffineForm] = []
    crossing, cut, least_share = -1, -1, 0.85
    for index, constraint in enumerate(conjunction.constraints):
        form = slots[constraint.slot]
        value = form.to_range()
        if _is_violated(constraint, value, constants):
            return []
        allowed = value.meet(_get_limits(constraint, constants))
        if allowed.width < value.width and form.norm > 1e-11 * abs(form.center):
            if constraint.lower == constraint.upper:
                crossing = len(equations)
            elif allowed.width < least_share * value.width:
                cut, least_share = index, allowed.width / value.width
            # A further symbol takes up the slack, which makes the constraint an equation.
            slack = Ball(form.center, form.error) + -allowed.to_ball()
            padding = [0.0] * (symbol_count + len(equations) - len(form.coefficients))
            equations = [*equations, create_form(slack.midpoint, form.coefficients + padding + [slack.radius], 0.0)]
    if len(equations) > 1:
        residual = bound_form(equations[0], equations[1:])
        if residual.low > 0 or residual.high < 0:
            return []
    outputs = conjunction.tape.outputs
    image = StateSet([slots[slot] for slot in outputs], [ranges[slot] for slot in outputs])
    return [Piece(image, equations, crossing, [slots[item.slot] for item in conjunction.constraints], cut)]


def is_possible(conjunction: Conjunction, states: StateSet, context: Context) -> bool:
    return is_certain(conjunction, states, context) or len(intersect_states(conjunction, states, context)) > 0
