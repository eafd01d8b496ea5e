"""Finds the safe interval around a value, or nearest to it.

Invariant: throughout the interval, each instance has a HOLDS proof or an enclosure that shows it to hold.
"""

import heapq
from collections.abc import Iterator, Sequence
from contextlib import suppress
from decimal import ROUND_FLOOR, Context
from itertools import islice
from operator import itemgetter
from typing import NamedTuple

from cpsverify.lowering.symbolic.query import MAX_EXACT_INTEGER, InstanceIndex, ParameterValues
from cpsverify.model.errors import InputError
from cpsverify.parametric.bounds.axis import Axis
from cpsverify.parametric.bounds.marching import MarchHints, march_safe_interval
from cpsverify.parametric.bounds.readers import create_reader_index
from cpsverify.parametric.bounds.stored_proofs import HOLDS, Group, StoredProofs
from cpsverify.parametric.runtime.proof_cache import ObligationStatus, ProofCache
from cpsverify.protocol.decision import Interval
from cpsverify.util.budget import Budget, BudgetExceededError
lazy from cpsverify.parametric.bounds.programs import ProgramLibrary, load_sweep

_REPORTED_DIGITS = Context(prec=12, rounding=ROUND_FLOOR)
_FIRST_JUMP_SHARE, _JUMP_GROWTH = 2.0**-8, 3.0
_MAX_SWEEP_ROUNDS = 16
_MAX_HINTS, _MAX_GAPS = 4096, 3


class BoundsResult(NamedTuple):
    """`gaps` are probes that no stored proof decides. A proof for one may widen `interval`, or give a first one."""

    interval: Interval | None
    gaps: Sequence[ParameterValues] = ()


class IntervalSearch:
    """Any thread may search. Until `load_sweep` has returned, all arithmetic is exact, and several times slower."""

    def __init__(self, cache: ProofCache) -> None:
        self._cache = cache
        self._readers = [create_reader_index() for _ in cache.obligations]
        self._hints: dict[tuple[str, int | None], MarchHints] = {}
        self._library: ProgramLibrary | None = None

    def load_sweep(self) -> None:
        load_sweep()
        self._library = ProgramLibrary(self._cache.query)

    def find_interval(
        self, values: ParameterValues, status: ObligationStatus, axis: Axis, budget: Budget
    ) -> BoundsResult:
        """`status` is that of `values`."""
        if self._library and self._library.is_full:
            self._library = ProgramLibrary(self._cache.query)
        with suppress(BudgetExceededError, InputError):
            is_stored = not status.is_enclosed and not status.table_verdict_count
            stored = status if is_stored else self._cache.evaluate_obligations(values)
            proofs = StoredProofs(self._cache, self._readers, self._library, values, axis, budget)
            if self._cache.query.template.is_linear:
                ends, gaps = _find_stored_interval(proofs, stored)
            else:
                is_enclosed_go = stored.open and not status.open and not status.failures
                ends, gaps = None if is_enclosed_go else _find_stored_interval(proofs, stored)[0], []
                self._hints = self._hints if len(self._hints) < _MAX_HINTS else {}
                hints = self._hints.setdefault(axis[:2], MarchHints())
                ends = march_safe_interval(self._cache, proofs, status, ends, hints)
            return BoundsResult(
                ends and _round_inward(*ends, proofs.sent), [*islice(filter(proofs.is_gap, gaps), _MAX_GAPS)]
            )
        return BoundsResult(None)


def _find_stored_interval(
    proofs: StoredProofs, status: ObligationStatus
) -> tuple[tuple[float, float] | None, list[ParameterValues]]:
    """Return the interval by stored proofs alone, and the probes that they leave undecided."""
    failing: dict[int, list[InstanceIndex]] = {}
    for obligation_index, index, _ in status.failures:
        failing.setdefault(obligation_index, []).append(index)
    if not all(proofs.may_read(*entry) for entry in failing.items()):
        return None, []
    if not all(proofs.may_read(*entry) for entry in status.open.items()):
        return None, [proofs.values]
    start, gaps = proofs.sent, list[ParameterValues]()
    if failing or status.open or not proofs.is_sent_printable:
        suspect = next(((proofs.groups[key], indices[0]) for key, indices in failing.items()), None)
        scans = (_scan_outward(proofs, direction, suspect) for direction in (-1, 1))
        for _, value, undecided in heapq.merge(*scans, key=itemgetter(0)):
            gaps += [undecided] if undecided else []
            if value is not None:
                start = value
                break
        else:
            return None, gaps[:1] + gaps[:0:-1]  # The value sent, and then the likeliest to be safe.
    low, high = proofs.find_end(-start, -1), proofs.find_end(start, 1)
    # Where the stored proofs leave the value sent open, it may be safe although the interval does not reach it.
    sent_gaps = (
        [proofs.values]
        if status.open and not low.gap and not high.gap and not -low.position <= proofs.sent <= high.position
        else []
    )
    return (-low.position, high.position), [*sent_gaps, *filter(None, (low.gap, high.gap))]


def _scan_outward(
    proofs: StoredProofs, direction: int, suspect: tuple[Group, InstanceIndex] | None
) -> Iterator[tuple[float, float | None, ParameterValues | None]]:
    """Step over the stretches in which an instance does not hold, beginning with the `suspect`.

    Yield (distance from the value sent, the value if it is safe, the probe if no proof decides it).
    """
    axis, origin, limit = proofs.axis, direction * proofs.sent, proofs.axis.get_limit(direction)
    position = passed = min(max(origin, -axis.get_limit(-direction)), limit)
    jump, round_count = _FIRST_JUMP_SHARE * min(float(axis.high) - float(axis.low), max(abs(origin), 1.0)), 0
    has_jumped = False
    while True:
        if suspect is None and (suspect := proofs.find_obstacle(direction * position)) is None:
            yield position - origin, direction * position, None
            return
        proof, values = proofs.probe_value(*suspect, direction * position)
        if proof and proof.verdict is HOLDS:
            if has_jumped:  # The jump may have passed the whole stretch in which the other instances hold.
                boundary = -proofs.follow_proof(proof, suspect[1], -direction, -position, -passed)
                position = min(proofs.step_past(boundary), position)
            suspect, has_jumped, round_count = None, False, 0
            continue
        passed, has_jumped, round_count = position, not proof, round_count + 1
        if proof and round_count < _MAX_SWEEP_ROUNDS and proofs.has_sweep:
            passed = proofs.follow_proof(proof, suspect[1], direction, position, limit)
        elif proof:
            passed = proofs.walk_exactly(*suspect, direction, position, limit, holds=False).position
        yield position - origin, None, None if proof else values
        if passed >= limit:
            return
        yield passed - origin, None, None
        position = min(proofs.step_past(passed if proof else passed + (jump // 1 if axis.is_integer else jump)), limit)
        jump *= 1 if proof else _JUMP_GROWTH


def _round_inward(low: float, high: float, sent: float) -> Interval:
    """Drop the digits that are only rounding noise, unless that would lose `sent` or the whole interval."""
    kept = sent if low <= sent <= high else (low + high) / 2
    low, high = (
        direction * max(float(_REPORTED_DIGITS.create_decimal(repr(direction * end))), direction * kept)
        if not end.is_integer()
        else end
        for direction, end in ((-1, low), (1, high))
    )
    return _to_number(low), _to_number(high)


def _to_number(value: float) -> int | float:
    return int(value) if value.is_integer() and abs(value) < MAX_EXACT_INTEGER else value
