"""Walks from one proof's segment to the next in exact arithmetic, where interval arithmetic cannot.

That is where two proofs meet without overlapping, where a condition is 0 over a stretch, and along an integer.
A probe just past the end of a segment finds the next proof. Invariant: a proof applies throughout each segment.
"""

from collections.abc import Callable
from fractions import Fraction

from cpsverify.lowering.symbolic.query import InstanceIndex, ParameterValues
from cpsverify.parametric.bounds.axis import Axis, add_step, to_rational
from cpsverify.parametric.bounds.line import Line, round_end_to_integer
from cpsverify.parametric.bounds.roots import AmbiguousOrderError, get_enclosure
from cpsverify.parametric.bounds.segments import End, Segments, find_segment, merge_segments
from cpsverify.parametric.runtime.compiled_proof import CompiledProof
from cpsverify.protocol.decision import round_toward
from cpsverify.util.budget import Budget

type Prober = Callable[[Fraction], tuple[CompiledProof | None, ParameterValues]]
"""Returns a proof with the expected verdict that applies at a value of the parameter, and all the values there."""

_PROBE_STEP = 1e-9
_ENCLOSURE_PROBE_STEP = 1e-6


def walk_exactly(
    probe_value: Prober, index: InstanceIndex, window: Axis, start: Fraction, direction: int, budget: Budget
) -> float | None:
    """Return the last position in `window` up to which the proofs from `probe_value` apply, or None if none does."""
    try:
        return _Walk(probe_value, index, window, Line(window, budget, True)).find_end(start, direction)
    except AmbiguousOrderError:
        return _Walk(probe_value, index, window, Line(window, budget, False)).find_end(start, direction)


class _Walk:
    def __init__(self, probe_value: Prober, index: InstanceIndex, window: Axis, line: Line) -> None:
        self._probe_value = probe_value
        self._index = index
        self._window = window
        self._line = line
        self._segments: Segments = []

    def find_end(self, start: Fraction, direction: int) -> float | None:
        def get_end() -> End | None:
            return (segment := find_segment(self._segments, start)) and segment[direction > 0]

        self._add_segments(start)
        if not (end := get_end()):
            return None
        while (number := self._step_past(end, direction)) is not None:
            is_open_rational = end[1] and isinstance(end[0], Fraction)
            if self._add_segments(number) and is_open_rational and get_end() == end:
                self._add_segments(get_enclosure(end[0])[0])
            if not (next_end := get_end()) or next_end == end:
                break
            end = next_end
        if self._window.is_integer:
            return direction * round_end_to_integer(end, direction)
        return direction * round_toward(get_enclosure(end[0])[direction < 0], -direction, is_strict=bool(end[1]))

    def _add_segments(self, number: Fraction) -> bool:
        """Return whether there is a proof at `number`."""
        proof, values = self._probe_value(number)
        if proof:
            self._segments = merge_segments([*self._segments, *self._line.solve_proof(proof, values, self._index)])
        return proof is not None

    def _step_past(self, end: End, direction: int) -> Fraction | None:
        """Return a value just past `end`, or None if that is the end of the window."""
        window = self._window
        limit = window.high if direction > 0 else window.low
        if (end >= (limit, 0)) if direction > 0 else (end <= (limit, 0)):
            return None
        if window.is_integer:
            number = Fraction(round_end_to_integer(end, direction) + direction)
            return number if window.low <= number <= window.high else None
        position = direction * float(get_enclosure(end[0])[direction > 0])
        step = (_PROBE_STEP if self._line.is_exact else _ENCLOSURE_PROBE_STEP) * max(abs(position), window.scale)
        number = direction * to_rational(add_step(position, step))
        return min(number, limit) if direction > 0 else max(number, limit)
