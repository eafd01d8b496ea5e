"""Extends the safe interval of a model with differential equations by enclosures, past the stored proofs' ends.

An enclosure of one point is quick on both sides of the boundary, so bisection over points proposes each end. A chain
of boxes then proves the way there. A box is proved quickly or refined in vain, so it gets little time, and is halved
if that runs out. Positions are as in `axis`. Invariant: each relevant instance holds between the proved positions.
"""

import math
from collections.abc import Container
from contextlib import suppress
from dataclasses import dataclass, field
from time import monotonic, thread_time

from cpsverify.arithmetic.validated.intervals import enclose_rational
from cpsverify.kernel.parametric.obligations import ObligationKind
from cpsverify.lowering.symbolic.query import ParameterValues
from cpsverify.model.errors import InputError
from cpsverify.parametric.bounds.axis import add_step, to_rational
from cpsverify.parametric.bounds.boxes import Box, Instance, enclose_within
from cpsverify.parametric.bounds.stored_proofs import StoredProofs
from cpsverify.parametric.runtime.instances import to_index_tuples
from cpsverify.parametric.runtime.proof_cache import ObligationStatus, ProofCache
from cpsverify.util.budget import BudgetExceededError
lazy from cpsverify.parametric.runtime.enclosures import OpenInstances

_END_TOLERANCE = 0.004
"""How far an end may fall short, relative to the interval's length."""
_MIN_LENGTH_SHARE = 2.0**-12
_PROBE_SHARES = (1 / 64, 1 / 16, 1 / 8, 1 / 4, 1 / 2, 3 / 4, 1, 4)
_HINT_DISTANCES = (0.0, 0.9)
_HINT_GROWTH, _REACH_GROWTH = 1.25, 2.0
_NEAR_SHARE = 4 * _END_TOLERANCE
_POINT_TIME_FACTORS, _BOX_TIME_FACTOR = (64.0, 8.0), 4.0
_MAX_PROBE_SECONDS = 0.5
_MAX_GROWTH_THRESHOLD = 4
_MAX_RETRIES, _RETRY_TIME_FACTOR = 3, 4.0


@dataclass
class _Side:
    """Every instance holds up to `proved`, and at the point `target`. One was not shown to at `obstacle`."""

    direction: int
    limit: float
    proved: float
    target: float
    obstacle: float = math.inf
    step: float = math.inf
    has_advanced: bool = False
    retry_count: int = 0
    success_count: int = 0
    growth_threshold: int = 1
    """The step doubles after this many boxes in a row."""


@dataclass
class MarchHints:
    """What the last march along an axis found. It guides the next one, and proves nothing."""

    ends: tuple[float, float] | None = None
    attempt_seconds: float = math.inf
    """A moving average of the time that the enclosures of a safe point take."""
    first_steps: dict[int, float] = field(default_factory=dict)
    """The length of the first box to attempt in each direction."""


def march_safe_interval(
    cache: ProofCache,
    proofs: StoredProofs,
    status: ObligationStatus,
    ends: tuple[float, float] | None,
    hints: MarchHints,
) -> tuple[float, float] | None:
    """`status` is that of the values sent, with enclosures. The stored proofs show the interval between `ends` safe."""
    is_go = not status.open and not status.failures
    march = _March(cache, proofs, hints)
    if not ends:
        start = proofs.sent if is_go and proofs.is_sent_printable else march.find_safe_value(status)
        if start is None:
            return None
        march.select_instances(start)
        ends = start, start
    hints.ends = ends = march.extend_interval(*ends, is_sent_safe=is_go)
    return ends


class _March:
    def __init__(self, cache: ProofCache, proofs: StoredProofs, hints: MarchHints) -> None:
        self._hints = hints
        self._cache = cache
        self._proofs = proofs
        self._axis, self._budget = proofs.axis, proofs.budget
        self._scale = min(float(self._axis.high) - float(self._axis.low), max(4 * abs(proofs.sent), 1000.0))
        self._independent: set[Instance] = set()
        self._unlisted: list[Instance] = []
        self._obstacles: list[float] = []
        self._sides: list[_Side] = []

    def _may_read(self, values: ParameterValues, instance: Instance) -> bool:
        return self._cache.enclosures.may_read(instance[0], values, instance[1], self._axis[:2])

    def _get_deadline(self) -> float:
        self._budget.charge_work()
        return monotonic() + min(self._budget.get_remaining_seconds() / 2, _MAX_PROBE_SECONDS)

    def find_safe_value(self, status: ObligationStatus) -> float | None:
        axis, sent = self._axis, self._proofs.sent
        if not all(self._may_read(self._proofs.values, failure[:2]) for failure in status.failures):
            return None
        probes = (
            direction * self._round_position(add_step(direction * sent, share * self._scale), axis.get_limit(direction))
            for share in (_PROBE_SHARES if self._scale else ())
            for direction in (-1, 1)
        )
        for value in dict.fromkeys([*([] if status.failures else [sent]), *probes]):
            with suppress(InputError):
                result = self._cache.decide_obligations(
                    axis.replace_value(self._proofs.values, value), self._get_deadline()
                )
                if not result.open and not result.failures:
                    return value
            self._obstacles.append(value)
        return None

    def select_instances(self, start: float) -> None:
        """Precondition: `start` is safe. Skip the instances whose enclosures there do not read the parameter."""
        values = self._axis.replace_value(self._proofs.values, start)
        stored = self._cache.evaluate_obligations(values)
        for obligation_index, instances in stored.open.items():
            for index in to_index_tuples(instances):
                self._budget.charge_work()
                if not self._may_read(values, (obligation_index, index)):
                    self._independent.add((obligation_index, index))
                elif not self._proofs.may_read(obligation_index, [index]):
                    self._unlisted.append((obligation_index, index))

    def extend_interval(self, low: float, high: float, is_sent_safe: bool) -> tuple[float, float]:
        self._sides = sides = [
            _Side(way, self._axis.get_limit(way), way * end, way * end) for way, end in ((-1, low), (1, high))
        ]
        for side in sides:
            positions = (side.direction * value for value in self._obstacles + [self._proofs.sent] * (not is_sent_safe))
            side.step = self._hints.first_steps.get(side.direction, math.inf)
            side.obstacle = min((position for position in positions if position > side.proved), default=math.inf)
        with suppress(BudgetExceededError, InputError):
            whole = -sides[0].limit, sides[1].limit
            is_whole_likely = is_sent_safe and self._hints.ends == whole != (low, high) and not self._axis.is_integer
            if is_whole_likely and self._prove_box(1, *whole, retry_count=0):
                return whole
            self._probe_likely_ends(sides)
            bisection_deadline = monotonic() + self._budget.get_remaining_seconds() / 2
            while True:
                unbracketed = list(filter(self._is_unbracketed, sides))
                unproved = [side for side in sides if side.proved < side.target]
                if unbracketed and (not unproved or monotonic() < bisection_deadline):
                    self._narrow_bracket(max(unbracketed, key=lambda side: side.obstacle - side.target))
                elif unproved:
                    self._advance_side(max(unproved, key=lambda side: side.target - side.proved))
                else:
                    break
        return -sides[0].proved, sides[1].proved

    def _probe_likely_ends(self, sides: list[_Side]) -> None:
        """The stored proofs are often nearly exact, and an end is often near the last request's."""
        for side in sides if sides[0].proved + sides[1].proved else ():
            self._probe_position(side, side.proved + self._get_tolerance(), is_suspected=True)
        if ends := self._hints.ends:
            tolerance = _END_TOLERANCE * min(ends[1] - ends[0], self._scale)
            for side, end in zip(sides, (-ends[0], ends[1]), strict=True):
                for distance in _HINT_DISTANCES:
                    if self._is_unbracketed(side):
                        is_ahead = side.target >= end - tolerance / 2
                        self._probe_position(side, end + tolerance * (distance if is_ahead else -distance))

    @property
    def _length(self) -> float:
        """That of the proposed interval. An unbounded one counts as the axis's scale."""
        return min(self._sides[0].target + self._sides[1].target, self._scale)

    def _get_tolerance(self) -> float:
        length, sides = self._length, self._sides
        tolerance = max(_END_TOLERANCE * max(length, _MIN_LENGTH_SHARE * self._scale), math.ulp(sides[1].target) * 256)
        return max(tolerance, 1.0) if self._axis.is_integer else tolerance

    def _is_unbracketed(self, side: _Side) -> bool:
        return side.target < side.limit and side.obstacle - side.target > 1.1 * self._get_tolerance()

    def _round_position(self, position: float, limit: float) -> float:
        return min(float(round(position)) if self._axis.is_integer else position, limit)

    def _narrow_bracket(self, side: _Side) -> None:
        """An obstacle that is many lengths of the interval away says little about its end."""
        if side.obstacle < math.inf:
            step = min((side.obstacle - side.target) / 2, _REACH_GROWTH * self._length or math.inf)
        else:
            step = self._scale if side.target - side.proved < self._scale / 2 else math.inf
        self._probe_position(side, side.target + step)

    def _probe_position(self, side: _Side, position: float, is_suspected: bool = False) -> None:
        if side.target < position < side.limit:
            position = add_step(side.target, position - side.target)
        if side.target < (position := self._round_position(position, side.limit)) < side.obstacle:
            # Near the boundary, a point may take long to decide, and little is lost by giving it up.
            is_near = side.obstacle - side.target < _NEAR_SHARE * self._length or is_suspected
            if self._prove_point(side.direction * position, _POINT_TIME_FACTORS[is_near], is_suspected):
                side.target = position
            else:
                side.obstacle = position

    def _advance_side(self, side: _Side) -> None:
        """Attempt the next box. After a failure, look for an obstacle inside it, and otherwise halve it."""
        start, direction, tolerance = side.proved, side.direction, self._get_tolerance()
        if self._axis.is_integer:
            if self._prove_point(direction * (start + 1)):
                side.proved += 1
            else:
                side.target, side.obstacle = start, start + 1
            return
        position = side.target if side.target - start < 1.2 * side.step else add_step(start, side.step)
        if self._prove_box(direction, start, position, side.retry_count):
            if not side.has_advanced:
                self._hints.first_steps[direction], side.has_advanced = _HINT_GROWTH * side.step, True
            side.proved, side.retry_count, side.success_count = position, 0, side.success_count + 1
            if side.success_count >= side.growth_threshold:
                side.step, side.success_count = 2 * side.step, 0
                side.growth_threshold = max(side.growth_threshold - 1, 1)
            return
        side.step, side.success_count = (position - start) / 2, 0
        side.growth_threshold = min(side.growth_threshold + 2, _MAX_GROWTH_THRESHOLD)
        if not self._prove_point(direction * (middle := add_step(start, side.step))):
            side.target, side.obstacle = start, middle
        elif side.step < tolerance:  # The machine may be busy, or the box may be near the boundary.
            side.step, side.retry_count = 2 * side.step, side.retry_count + 1
            if side.retry_count > _MAX_RETRIES or side.target - start < tolerance / 4:
                side.target = side.obstacle = start

    def _prove_point(self, value: float, time_factor: float = math.inf, is_suspected: bool = False) -> bool:
        """If `is_suspected`, look for a violation first."""
        if (instances := self._proofs.list_undecided(value)) is None:
            return False
        if not (remaining := self._group_instances(instances)):
            return True
        properties = [index for index in remaining if self._cache.obligations[index].kind is ObligationKind.PROPERTY]
        start_seconds = thread_time()
        holds = self._enclose_instances(remaining, value, time_factor, suspected=properties if is_suspected else ())
        if holds and not is_suspected:
            self._record_duration(thread_time() - start_seconds)
        return holds

    def _prove_box(self, direction: int, start: float, limit: float, retry_count: int) -> bool:
        remaining = self._group_instances(self._proofs.list_unproved(direction, start, limit))
        low, high = sorted(direction * to_rational(end) for end in (start, limit))
        box = Box({self._axis[:2]: (enclose_rational(low)[0], enclose_rational(high)[1])})
        time_factor = _BOX_TIME_FACTOR * _RETRY_TIME_FACTOR**retry_count
        return self._enclose_instances(remaining, direction * limit, time_factor, box)

    def _enclose_instances(
        self,
        remaining: OpenInstances,
        value: float,
        time_factor: float,
        box: Box | None = None,
        suspected: Container[int] = (),
    ) -> bool:
        """Allow `time_factor` times the duration of a safe point."""
        values = self._axis.replace_value(self._proofs.values, value)
        seconds = time_factor * self._hints.attempt_seconds
        return enclose_within(self._cache, remaining, values, seconds, self._budget, box, suspected)

    def _record_duration(self, seconds: float) -> None:
        average = self._hints.attempt_seconds
        self._hints.attempt_seconds = seconds if average == math.inf else (3 * average + seconds) / 4

    def _group_instances(self, instances: list[Instance]) -> OpenInstances:
        grouped: OpenInstances = {}
        for instance in (*instances, *self._unlisted):
            if instance not in self._independent:
                grouped.setdefault(instance[0], {})[instance[1]] = None
        return grouped
