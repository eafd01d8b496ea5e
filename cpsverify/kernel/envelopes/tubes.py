"""Bounds the states of an automaton in each mode, along each path through its modes.

A variable whose rate reads no other moving variable is a driver. It has a band of rates, or is a first-order
lag. A variable whose rate is affine in one driver lies below a parabola. Any other has its rate bounded over
the tubes of those that it reads. Each bound is stated for `sign` times a variable, so one formula gives both ends.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from fractions import Fraction
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from cpsverify.arithmetic.polynomial import Coefficient, Polynomial
from cpsverify.kernel.enclosure.subsystems import Subsystem
from cpsverify.kernel.envelopes.symbolic_bounds import Band, BoundArithmetic, Box, Expansion, iter_limits
from cpsverify.kernel.errors import CertificateError
from cpsverify.kernel.ode.conditions import Case
from cpsverify.kernel.ode.systems import Location, Transition
from cpsverify.kernel.parametric.farkas import require
from cpsverify.model.real_terms import ONE, ZERO, apply_operator, to_term

_MAX_TUBES = 64

type Limits = dict[tuple[str, int], Coefficient]
"""An upper bound of the sign times the variable, for some pairs."""


class Motion(NamedTuple):
    """For `sign` times a variable: its rate starts at most at `speed`, and grows at most by `acceleration`.

    The rate is `scale` times `driver`, plus a constant, and stays from `floor` to `ceiling` where they are given.
    """

    speed: Coefficient
    acceleration: Coefficient
    floor: Coefficient | None
    ceiling: Coefficient | None
    driver: str | None = None
    scale: Coefficient = 0


@dataclass(frozen=True)
class Precision:
    """A braking curve has `band_count` bands of speed. With `prunes`, paths that the seed excludes are dropped."""

    band_count: int
    prunes: bool


def find_limits(arithmetic: BoundArithmetic, case: Case) -> Limits:
    """Return the bounds that `case` puts on single variables."""
    limits: Limits = {}
    for name, sign, remainder in _solve_constraints(arithmetic, case):
        if len(remainder) == 1:
            limits[name, sign] = arithmetic.take_min(remainder[ONE], limits.get((name, sign), remainder[ONE]))
    return limits


def _solve_constraints(arithmetic: BoundArithmetic, case: Case) -> Iterator[tuple[str, int, Expansion]]:
    """Yield (variable, sign, rest) wherever a constraint is linear in the variable: sign * variable <= rest."""
    for term, bounds in case.items():
        expansion = arithmetic.expand_term(term)
        for key, weight in expansion.items():
            if key == ONE or not key.is_affine:
                continue
            direction = 1 if arithmetic.try_positive(weight) else -1
            if arithmetic.try_positive(direction * weight):
                scale = arithmetic.invert(direction * weight)
                for side, limit, _ in iter_limits(bounds):
                    remainder = {other: -side * value for other, value in expansion.items() if other != key}
                    remainder[ONE] += limit
                    yield (
                        key.text,
                        side * direction,
                        {other: arithmetic.multiply(scale, value) for other, value in remainder.items()},
                    )


def clip_box(arithmetic: BoundArithmetic, box: Box, case: Case) -> Box:
    """Return a box around the states of `box` that satisfy `case`."""
    highs = {(name, sign): band.orient(sign).high for name, band in box.items() for sign in (1, -1)}
    for is_relational in (False, True):
        for name, sign, remainder in _solve_constraints(arithmetic, case):
            if name in box and (len(remainder) > 1) == is_relational:
                highs[name, sign] = arithmetic.take_min(
                    highs[name, sign], arithmetic.bound_expansion(remainder, box).high
                )
        box = {name: Band(-highs[name, -1], highs[name, 1]) for name in box}
    return box


@dataclass(eq=False)
class Tube:
    """The runs that enter `location` in `entry` and satisfy `facts` there. They stay for at most `duration`, in `box`.

    `successors` has each following tube, with the variables that the jump sets.
    """

    arithmetic: BoundArithmetic
    precision: Precision
    location: Location
    invariant: Case
    entry: Box
    facts: Case
    successors: list[tuple[Tube, frozenset[str]]] = field(default_factory=list)

    def __post_init__(self) -> None:
        arithmetic = self.arithmetic
        rates = {} if self.location.is_urgent else self.location.rates
        self.rates = {name: rate for name, rate in rates.items() if rate != ZERO}
        self.limits = find_limits(arithmetic, self.invariant)
        reads = {name: sorted(rate.variables & self.rates.keys() - {name}) for name, rate in self.rates.items()}
        try:
            self._order = list(TopologicalSorter(reads).static_order())
        except CycleError as error:
            raise CertificateError(f"the rates of {', '.join(error.args[1][1:])} depend on each other") from None
        self.bands: dict[str, Band] = {}
        self._lags: dict[str, tuple[Coefficient, Band]] = {}
        for name in self._order:
            if not reads[name]:
                self._analyze_driver(name)
            else:
                require(name not in self.rates[name].variables, f"the rate of {name} reads it and another variable")
        durations = [
            arithmetic.multiply(self.limits[name, sign] - self.entry[name].orient(sign).low, arithmetic.invert(rate))
            for name, band in self.bands.items()
            for sign in (1, -1)
            if (name, sign) in self.limits and arithmetic.try_positive(rate := band.orient(sign).low)
        ]
        self.duration = arithmetic.take_max(arithmetic.take_min(*durations), 0) if durations else 0
        self.box: Box = {}
        self.box = self.enclose_states(0)

    def _analyze_driver(self, name: str) -> None:
        arithmetic, rate, entry = self.arithmetic, self.rates[name], self.entry
        if name not in rate.variables:
            self.bands[name] = arithmetic.bound_term(rate, entry)
            return
        for sign in (1, -1):
            if (name, sign) in self.limits:
                # If it moves towards its limit everywhere between its entry and that limit, it stays between them.
                between = Band(entry[name].orient(sign).low, self.limits[name, sign]).orient(sign)
                band = arithmetic.bound_term(rate, {**entry, name: between})
                if arithmetic.try_positive(band.orient(sign).low):
                    self.bands[name] = band
                    return
        forcing = arithmetic.expand_term(rate)
        decay = -forcing.pop(to_term(name), 0)
        is_lag = all(name not in key.variables for key in forcing) and arithmetic.try_positive(decay)
        require(is_lag, f"{name} is neither monotone nor a first-order lag")
        scale = arithmetic.invert(decay)
        self._lags[name] = (
            decay,
            arithmetic.multiply_bands(Band(scale, scale), arithmetic.bound_expansion(forcing, entry)),
        )

    def enclose_states(self, earliest: Coefficient) -> Box:
        """Bound the states from `earliest` to `duration` after the entry."""
        box = dict(self.entry)
        for name in self._order:
            # The first call starts at 0, so its own earlier results cover the whole stay.
            highs = [self._bound_variable(name, sign, earliest, self.box or box) for sign in (-1, 1)]
            for index, sign in enumerate((-1, 1)):
                highs[index] = self.arithmetic.take_min(highs[index], self.limits.get((name, sign), highs[index]))
            box[name] = Band(-highs[0], highs[1])
        return clip_box(self.arithmetic, box, self.invariant)

    def _bound_variable(self, name: str, sign: int, earliest: Coefficient, tube: Box) -> Coefficient:
        arithmetic, start, times = self.arithmetic, self.entry[name].orient(sign).high, (earliest, self.duration)
        if name in self._lags:
            decay, targets = self._lags[name]
            target = targets.orient(sign).high
            factors = [arithmetic.exponentiate(-arithmetic.multiply(decay, time)) for time in times]
            return target + arithmetic.take_max(*[arithmetic.multiply(start - target, factor) for factor in factors])
        if name in self.bands or not (motion := self.find_motion(name, sign)):
            rate = (self.bands.get(name) or arithmetic.bound_term(self.rates[name], tube)).orient(sign).high
            return start + arithmetic.multiply_bands(Band(*times), Band(rate, rate)).high
        if not arithmetic.try_positive(-motion.acceleration):
            # The bound is convex in time, or is for the acceleration max(0, acceleration).
            motion = motion._replace(acceleration=arithmetic.take_max(motion.acceleration, 0))
            if motion.ceiling is not None and arithmetic.is_nonnegative(-motion.ceiling):
                times = earliest, earliest
            return start + arithmetic.take_max(*[self._integrate_capped(motion, time) for time in times])
        if motion.floor == 0:
            return self._bound_braking(name, sign, motion)
        peak = arithmetic.multiply(motion.speed, arithmetic.invert(-motion.acceleration))
        return start + self.integrate_motion(
            motion, arithmetic.take_min(arithmetic.take_max(peak, earliest), self.duration)
        )

    def find_motion(self, name: str, sign: int) -> Motion | None:
        """Return the motion, if the rate has a band or is affine in a driver that has one."""
        arithmetic = self.arithmetic
        if name in self.bands or name not in self.rates:
            band = self.bands.get(name, Band(0, 0)).orient(sign)
            return Motion(band.high, 0, band.low, band.high)
        expansion = arithmetic.expand_term(self.rates[name] * sign)
        constant = expansion.pop(ONE)
        (key, weight), *others = expansion.items() if expansion else [(ONE, 0)]
        if others or key.text not in self.bands:
            return None
        direction = 1 if arithmetic.try_positive(weight) else -1
        if not arithmetic.try_positive(scale := direction * weight):
            return None
        floor, ceiling = (
            None
            if (limit := self.limits.get((key.text, side * direction))) is None
            else constant + side * arithmetic.multiply(scale, limit)
            for side in (-1, 1)
        )
        speed = constant + arithmetic.multiply(scale, self.entry[key.text].orient(direction).high)
        acceleration = arithmetic.multiply(scale, self.bands[key.text].orient(direction).high)
        return Motion(speed, acceleration, floor, ceiling, None if constant else key.text, weight)

    def integrate_motion(self, motion: Motion, time: Coefficient) -> Coefficient:
        multiply = self.arithmetic.multiply
        return multiply(time, motion.speed + Fraction(1, 2) * multiply(motion.acceleration, time))

    def _integrate_capped(self, motion: Motion, time: Coefficient) -> Coefficient:
        """Integrate the least of the growing rate and its ceiling."""
        arithmetic = self.arithmetic
        if not time or motion.ceiling is None or not arithmetic.try_positive(motion.acceleration):
            return self.integrate_motion(motion, time)
        headroom = arithmetic.take_max(motion.ceiling - motion.speed, 0)
        growing = arithmetic.take_min(time, arithmetic.multiply(headroom, arithmetic.invert(motion.acceleration)))
        return self.integrate_motion(motion, growing) + arithmetic.multiply(motion.ceiling, time - growing)

    def _bound_braking(self, name: str, sign: int, motion: Motion) -> Coefficient:
        """Bound a variable whose rate falls and stays nonnegative.

        With the least deceleration b(w) at the rate w, the variable plus the integral of w / b(w) never grows.
        """
        arithmetic, start = self.arithmetic, self.entry[name].orient(sign).high
        multiply, speed = arithmetic.multiply, motion.speed
        inverses = self._invert_decelerations(motion)
        square, count = multiply(speed, speed), len(inverses)
        distance = multiply(
            square, sum(Fraction(2 * index + 1, 2 * count**2) * value for index, value in enumerate(inverses))
        )
        stopping_time = multiply(speed, arithmetic.invert(-motion.acceleration))
        bounds = [start + self.integrate_motion(motion, arithmetic.take_min(stopping_time, self.duration))]
        bounds += [start + distance] * (count > 1)
        # From a rate w below `speed`, the distance is less by at least `weight` * (speed^2 - w^2).
        weight = Fraction(1, 2) * arithmetic.take_min(*inverses)
        for variable, side, rest in _solve_constraints(arithmetic, self.facts) if motion.driver else ():
            if (variable, side) == (name, sign) and len(rest) > 1:
                key = apply_operator("^", [to_term(str(motion.driver)), to_term(2)])
                rest[key] = rest.get(key, 0) + multiply(weight, multiply(motion.scale, motion.scale))
                remainder = distance - multiply(weight, square) if count > 1 else 0
                bounds.append(arithmetic.bound_expansion(rest, self.entry).high + remainder)
        return arithmetic.take_min(*bounds)

    def _invert_decelerations(self, motion: Motion) -> list[Coefficient]:
        """Return 1 over the least deceleration in each of equal bands of the rate, from 0 to `motion.speed`."""
        arithmetic, driver, count = self.arithmetic, motion.driver, self.precision.band_count
        if (
            count == 1
            or not driver
            or driver not in self.rates[driver].variables
            or isinstance(motion.scale, Polynomial)
        ):
            return [arithmetic.invert(-motion.acceleration)]
        direction, inverses = 1 if motion.scale > 0 else -1, []
        top = self.entry[driver].orient(direction).high
        for index in range(count):
            between = Band(Fraction(index, count) * top, Fraction(index + 1, count) * top).orient(direction)
            rate = arithmetic.bound_term(self.rates[driver], {**self.entry, driver: between}).orient(direction)
            inverses.append(
                arithmetic.invert(arithmetic.take_max(-direction * motion.scale * rate.high, -motion.acceleration))
            )
        return inverses

    def find_earliest_time(self, guard: Case) -> Coefficient:
        """Bound from below the time after the entry at which `guard` holds."""
        arithmetic = self.arithmetic
        times = [
            arithmetic.multiply(
                self.entry[name].orient(sign).low - limit, arithmetic.invert(-self.bands[name].orient(sign).low)
            )
            for (name, sign), limit in find_limits(arithmetic, guard).items()
            if name in self.bands and self.limits.get((name, sign)) != limit
        ]
        return arithmetic.take_max(0, *times)


def build_tubes(
    subsystem: Subsystem, start_modes: tuple[int, ...], arithmetic: BoundArithmetic, precision: Precision
) -> list[Tube]:
    """Return tubes that contain every run of the subsystem's one automaton, or raise CertificateError."""
    system, tubes = subsystem.system, list[Tube]()

    def visit_location(location: Location, box: Box, facts: Case, path: tuple[Location, ...]) -> Tube:
        require(location not in path, "the automaton has a cycle of jumps")
        require(len(tubes) < _MAX_TUBES, f"the automaton has more than {_MAX_TUBES} paths")
        tubes.append(tube := Tube(arithmetic, precision, location, subsystem.get_invariant(location), box, facts))
        for transition in location.transitions:
            for guard in subsystem.restrict_time(transition.guard):
                if (entry := _take_jump(tube, transition, guard)) is not None:
                    changed = frozenset([*transition.reset, *transition.inputs])
                    kept = {term: bounds for term, bounds in guard.items() if term.variables.isdisjoint(changed)}
                    successor = visit_location(system.get_location(transition.target), entry, kept, (*path, location))
                    tube.successors.append((successor, changed))
        return tube

    for location, case, box in iter_starts(subsystem, start_modes, arithmetic):
        visit_location(location, box, case, ())
    return tubes


def iter_starts(
    subsystem: Subsystem, start_modes: tuple[int, ...], arithmetic: BoundArithmetic
) -> Iterator[tuple[Location, Case, Box]]:
    variables = subsystem.system.variables
    for location in map(subsystem.system.get_location, zip(start_modes, strict=True)):
        for case in subsystem.get_initial_condition(location):
            limits = find_limits(arithmetic, case)
            require(all((name, sign) in limits for name in variables for sign in (1, -1)), "the start is not a box")
            yield location, case, {name: Band(-limits[name, -1], limits[name, 1]) for name in variables}


def _take_jump(tube: Tube, transition: Transition, guard: Case) -> Box | None:
    """Return the states after the jump, or None if it is pruned."""
    arithmetic, earliest = tube.arithmetic, tube.find_earliest_time(guard)
    box = tube.enclose_states(arithmetic.take_min(earliest, tube.duration)) if earliest else tube.box
    margins = [earliest - tube.duration, *(condition.value for condition in arithmetic.list_exclusions(guard, box))]
    if tube.precision.prunes and arithmetic.try_positive(arithmetic.take_max(*margins)):
        return None
    box = clip_box(arithmetic, box, guard)
    return {
        name: arithmetic.bound_term(transition.reset[name], box) if name in transition.reset else band
        for name, band in box.items()
    }
