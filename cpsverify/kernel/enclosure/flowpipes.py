"""Follows a set of states through one location, and finds where it meets conditions.

Invariant: at each time since the entry, `Flowpipe.states` contains the state of every run that is still there.
"""

import math
from dataclasses import dataclass
from math import inf
from time import monotonic

from cpsverify.kernel.enclosure.affine_forms import bound_form, create_form, reduce_order
from cpsverify.kernel.enclosure.conditions import (
    Context,
    Piece,
    StateSet,
    clip_box,
    intersect_states,
    is_excluded,
    is_possible,
)
from cpsverify.kernel.enclosure.scalars import EPSILON, Range, to_range
from cpsverify.kernel.enclosure.steps import (
    Enclosure,
    Span,
    Step,
    advance_states,
    bound_input_error,
    enclose_solutions,
    enclose_span,
    expand_step,
    limit_truncation,
    replace_by_box,
)
from cpsverify.kernel.enclosure.tables import Conjunction, Location
from cpsverify.native.data_layout import retain

COARSEST_TOLERANCE = 0.02
_SHORTEST_STEP = 1e-7
"""As a share of the horizon."""


@dataclass
class Flowpipe:
    """`rates` and `duration` are guesses for the next step. `elapsed` is approximate."""

    location: Location
    states: StateSet
    rates: list[Range]
    duration: float
    elapsed: float


@dataclass
class Segment:
    """The states throughout a step, or at one instant if `span` has no duration."""

    step: Step
    span: Span
    states: StateSet
    error: float


def limit_symbols(states: StateSet, context: Context) -> StateSet:
    order = min(6 + int(COARSEST_TOLERANCE / context.tolerance), 20)
    return StateSet(reduce_order(states.forms, context.scales, order * len(states.box) + 2), states.box)


def _estimate_dwell_time(flowpipe: Flowpipe, rates: list[Range], context: Context) -> float:
    """Estimate when a constraint of the invariant on one variable will exclude all states."""
    dwell_time = context.horizon
    for constraint in flowpipe.location.invariant.constraints:
        if constraint.variable >= 0:
            value, rate = flowpipe.states.box[constraint.variable], rates[constraint.variable]
            if rate.low > 0:
                dwell_time = min(dwell_time, (context.constants[constraint.upper].high - value.low) / rate.low)
            elif rate.high < 0:
                dwell_time = min(dwell_time, (context.constants[constraint.lower].low - value.high) / rate.high)
    return 1.001 * max(dwell_time, 0.0) + _SHORTEST_STEP * context.horizon


def _measure_input_error(enclosure: Enclosure, duration: float, is_relaxation: bool, context: Context) -> float:
    """Return the ratio of the error that the inputs, or the relaxations, cause to its share of the tolerance."""
    worst = 0.0
    for row, scale in enumerate(context.scales):
        error = sum(
            bound_input_error(effect, row, duration) + is_relaxation * duration * effect.direct[row].magnitude
            for effect in enclosure.effects
            if effect.is_relaxation == is_relaxation
        )
        worst = max(worst, error / ((0.025 if is_relaxation else 0.05) * context.tolerance * scale))
    return worst


def compute_step(flowpipe: Flowpipe, context: Context) -> tuple[Step, float]:
    """Return the next step, and how much of it to use. Raises ArithmeticError if there is none in time."""
    if monotonic() > context.deadline:
        raise ArithmeticError("the deadline has passed")
    location, states = flowpipe.location, flowpipe.states
    duration = min(flowpipe.duration, _estimate_dwell_time(flowpipe, flowpipe.rates, context))
    growth, rejected_error_rate, rejected_duration = 1.5, inf, 0.0
    while duration >= 0.5 * _SHORTEST_STEP * context.horizon:
        try:
            enclosure = enclose_solutions(location, states, duration, flowpipe.rates, context)
        except ArithmeticError:
            duration, growth = 0.6 * duration, 1.05
            continue
        dwell_time = _estimate_dwell_time(flowpipe, enclosure.rates, context)
        for row, rate in enumerate(enclosure.rates):
            context.scales[row] = max(context.scales[row], 0.1 * rate.magnitude * min(dwell_time, 10 * duration))
        # The total error of an input shrinks only in proportion to the step, and over a wide set that of a
        # relaxation does not shrink at all.
        floor = 3 * context.tolerance * (flowpipe.elapsed + dwell_time)
        input_excess = _measure_input_error(enclosure, min(duration, dwell_time), False, context)
        excess = _measure_input_error(enclosure, min(duration, dwell_time), True, context)
        if duration > 4 * dwell_time:
            duration = dwell_time
        elif input_excess > 1 and duration > 1.01 * floor:
            duration, growth = max(floor, duration * min(0.7, max(0.2, 1 / input_excess))), 1.1
        elif excess > 1 and duration > floor / 100 and excess / duration < 0.8 * rejected_error_rate:
            rejected_error_rate, rejected_duration, growth = excess / duration, duration, 1.8
            duration *= min(0.6, max(0.2, 1 / math.sqrt(excess)))
        else:
            if excess > 1:
                growth = max(growth, 1.2 * rejected_duration / duration)
            try:
                step = expand_step(location.field, states, enclosure, context.constants)
                accurate = limit_truncation(step, context)
                if accurate > 0.3 * duration:
                    flowpipe.duration = min(growth * duration, max(0.7 * duration, accurate), context.horizon / 8)
                    return step, min(duration, accurate, dwell_time)
            except ArithmeticError:
                growth = 1.05
            duration *= 0.4
    raise ArithmeticError("no step is short enough")


def create_segment(step: Step, duration: float, context: Context) -> Segment:
    span = Span(0.0, duration, step.start, advance_states(step, duration))
    states, error = enclose_span(step, span, context.scales)
    return Segment(step, span, states, error)


def find_pieces(conjunction: Conjunction, segment: Segment, is_test: bool, context: Context) -> list[Piece]:
    """Cover the states of `segment` that satisfy `conjunction`, in the order of time.

    If `is_test`, it tries harder to show that there are none, and otherwise returns only the first piece.
    """
    pieces: list[Piece] = []
    if is_excluded(conjunction, segment.states.box, context):
        return pieces
    step, spans, total = segment.step, [segment.span], segment.span.end_time
    tolerance = context.tolerance * (0.05 if is_test else 0.5)
    while spans:
        span, spans = spans[0], spans[1:]
        states, error = enclose_span(step, span, context.scales)
        for piece in intersect_states(conjunction, states, context):
            times = bound_form(create_form(0.0, [1.0], 0.0), piece.equations)
            duration = span.end_time - span.start_time
            if times.low > times.high:
                continue
            if times.width < 0.6 and duration > 1e-9 * total and error > 1e-4 * tolerance:
                spans = [_narrow_span(step, span, times), *spans]
            elif error > tolerance and duration > total / 200:
                time = span.start_time + duration / 2
                middle = advance_states(step, time)
                spans = [
                    Span(span.start_time, time, span.first, middle),
                    Span(time, span.end_time, middle, span.last),
                    *spans,
                ]
            elif is_test:
                return [piece]
            else:
                pieces = [*pieces, piece]
    return pieces


def _narrow_span(step: Step, span: Span, times: Range) -> Span:
    """`times` is relative to `span`, from -1 to 1."""
    half, margin = (span.end_time - span.start_time) / 2, 8 * EPSILON * span.end_time
    start_time = max(span.start_time, span.start_time + half * (times.low + 1) - margin)
    end_time = min(span.end_time, span.start_time + half * (times.high + 1) + margin)
    return Span(start_time, end_time, advance_states(step, start_time), advance_states(step, end_time))


def continue_flowpipe(flowpipe: Flowpipe, segment: Segment, is_crossing: bool, context: Context) -> bool:
    """Move to the end of `segment`. Return False if no run is still in the location."""
    invariant, last, rates = flowpipe.location.invariant, segment.span.last, segment.step.enclosure.rates
    states = StateSet(last.forms, clip_box(invariant, last.box, context.constants))
    if not states.box or not is_possible(invariant, last, context):
        return False
    if not is_crossing:
        # An invariant that bounds a variable without forcing a jump restricts the inputs that drive it.
        is_clipped = [
            states.box[row].width < last.box[row].width
            and rates[row].low * rates[row].high < 0.01 * rates[row].width * rates[row].width
            and 2 * form.radius - states.box[row].width > 0.25 * context.tolerance * context.scales[row]
            for row, form in enumerate(last.forms)
        ]
        states = replace_by_box(states, is_clipped)
    flowpipe.states = retain(limit_symbols(states, context))
    for row, rate in enumerate(rates):
        flowpipe.rates[row] = rate
    flowpipe.elapsed += segment.span.end_time
    return True


def start_flowpipe(location: Location, states: StateSet, context: Context) -> Flowpipe:
    rates = [to_range(0.0)] * (len(states.box) - 1) + [to_range(1.0)]
    duration = context.horizon / 8 if location.field.entries or context.strategy else 2 * context.horizon
    return Flowpipe(location, limit_symbols(states, context), rates, duration, 0.0)
