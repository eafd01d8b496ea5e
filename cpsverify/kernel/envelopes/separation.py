"""Bounds the sum of two automata's variables at equal times, as for the gap between two vehicles.

A variable that moves one way lies below a function of the time that is made of parabolic arcs. Two automata
that do not interact have a sum below the sum of their arcs, whose maximum has a closed form.
"""

from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import NamedTuple

from cpsverify.arithmetic.polynomial import Coefficient
from cpsverify.arithmetic.sign_condition import SignCondition
from cpsverify.kernel.envelopes.symbolic_bounds import BoundArithmetic
from cpsverify.kernel.envelopes.tubes import Motion, Tube, find_limits
from cpsverify.model.linear import LE, LT
from cpsverify.model.network import TIME


class Arc(NamedTuple):
    """From `start` to `end`, the variable is at most the parabola with these derivatives at `start`, and `cap`."""

    start: Coefficient
    end: Coefficient
    value: Coefficient
    speed: Coefficient = 0
    acceleration: Coefficient = 0
    cap: Coefficient | None = None


def list_arcs(tubes: Sequence[Tube], name: str, sign: int, horizon: Coefficient) -> list[Arc]:
    """Return arcs that together bound `sign` times the variable in `tubes`, in which parents come first."""
    arcs: list[Arc] = []
    absorbed: set[Tube] = set()
    for tube in tubes:
        if tube in absorbed:
            continue
        motion, arithmetic = tube.find_motion(name, sign), tube.arithmetic
        at_rest = [child for child, changed in tube.successors if name not in changed and name not in child.rates]
        if name in tube.rates and motion and motion.floor is not None and arithmetic.is_nonnegative(motion.floor):
            arcs += _iter_rising_arcs(tube, name, sign, motion, horizon if at_rest else None)
        elif (
            name in tube.rates and motion and motion.ceiling is not None and arithmetic.is_nonnegative(-motion.ceiling)
        ):
            # A run that leaves with the rate 0 has passed the end of the falling arc.
            at_rest = [child for child in at_rest if _is_zero_at_entry(child, motion.driver)]
            arcs += _iter_falling_arcs(tube, name, sign, motion, horizon if at_rest else None)
        else:
            arcs.append(Arc(*tube.box[TIME], tube.box[name].orient(sign).high))
            at_rest = []
        absorbed.update(at_rest)
    return arcs


def _is_zero_at_entry(tube: Tube, name: str | None) -> bool:
    limits = find_limits(tube.arithmetic, tube.facts)
    return name is not None and limits.get((name, 1)) == limits.get((name, -1)) == 0


def _iter_rising_arcs(tube: Tube, name: str, sign: int, motion: Motion, end: Coefficient | None) -> Iterator[Arc]:
    """The earliest entry is the worst. `end` extends the bound to successors in which the variable rests."""
    (first_entry, last_entry), cap = tube.entry[TIME], tube.box[name].orient(sign).high
    arithmetic, duration = tube.arithmetic, tube.duration
    acceleration = motion.acceleration
    if arithmetic.try_positive(-acceleration):
        rising = arithmetic.multiply(motion.speed, arithmetic.invert(-acceleration))
    else:
        rising, acceleration = duration, arithmetic.take_max(acceleration, 0)
    top = first_entry + arithmetic.take_min(rising, duration)
    value = tube.entry[name].orient(sign).high
    yield Arc(first_entry, top, value, motion.speed, acceleration, None if first_entry == last_entry else cap)
    if end is not None or top != last_entry + duration:
        yield Arc(top, last_entry + duration if end is None else end, cap)


def _iter_falling_arcs(tube: Tube, name: str, sign: int, motion: Motion, end: Coefficient | None) -> Iterator[Arc]:
    """The latest entry is the worst."""
    (first_entry, last_entry), value = tube.entry[TIME], tube.entry[name].orient(sign).high
    arithmetic, end = tube.arithmetic, last_entry + tube.duration if end is None else end
    motion = motion._replace(speed=arithmetic.take_min(motion.speed, 0))
    if first_entry != last_entry:
        yield Arc(first_entry, last_entry, value)
    if not arithmetic.try_positive(motion.acceleration):
        arithmetic.assume(SignCondition(LE, -motion.acceleration))
        yield Arc(last_entry, end, value, motion.speed)
        return
    falling = arithmetic.multiply(-motion.speed, arithmetic.invert(motion.acceleration))
    yield Arc(last_entry, arithmetic.take_min(last_entry + falling, end), value, motion.speed, motion.acceleration)
    yield Arc(last_entry + falling, end, value + Fraction(1, 2) * arithmetic.multiply(motion.speed, falling))


def scale_arc(arithmetic: BoundArithmetic, arc: Arc, factor: Coefficient) -> Arc:
    value, speed, acceleration = (arithmetic.multiply(factor, part) for part in arc[2:5])
    cap = None if arc.cap is None else arithmetic.multiply(factor, arc.cap)
    return Arc(arc.start, arc.end, value, speed, acceleration, cap)


def assume_separated(arithmetic: BoundArithmetic, arcs: tuple[Arc, Arc], limit: Coefficient) -> None:
    """Record that the arcs share no time, or that their sum stays below `limit`."""
    start, end = arithmetic.take_max(*[arc.start for arc in arcs]), arithmetic.take_min(*[arc.end for arc in arcs])
    variants = [arcs]
    for arc, other in (arcs, arcs[::-1]):
        if arc.cap is not None:
            variants.append((Arc(arc.start, arc.end, arc.cap), other))
    margins = [limit - _maximize_sum(arithmetic, variant, start, end) for variant in variants]
    arithmetic.assume_any([SignCondition(LT, margin) for margin in (start - end, *margins)])


def _maximize_sum(
    arithmetic: BoundArithmetic, arcs: tuple[Arc, Arc], start: Coefficient, end: Coefficient
) -> Coefficient:
    multiply = arithmetic.multiply

    def evaluate_value(time: Coefficient) -> Coefficient:
        return sum(
            arc.value
            + multiply(time - arc.start, arc.speed + Fraction(1, 2) * multiply(arc.acceleration, time - arc.start))
            for arc in arcs
        )

    def evaluate_speed(time: Coefficient) -> Coefficient:
        return sum(arc.speed + multiply(arc.acceleration, time - arc.start) for arc in arcs)

    candidates, curvature = [evaluate_value(start), evaluate_value(end)], arcs[0].acceleration + arcs[1].acceleration
    if not arithmetic.is_nonnegative(curvature):
        # A concave sum lies below its tangent at any time, and the vertex gives the best one.
        vertex = start + multiply(evaluate_speed(start), arithmetic.invert(-curvature))
        time = arithmetic.take_min(arithmetic.take_max(vertex, start), end)
        slope = evaluate_speed(time)
        candidates += [evaluate_value(time) + multiply(slope, limit - time) for limit in (start, end)]
    return arithmetic.take_max(*candidates)
