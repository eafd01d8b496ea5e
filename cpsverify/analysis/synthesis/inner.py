"""An inner approximation of the safe region of a model with differential equations.

Branch and bound proves boxes safe, and a short formula is then fitted between the other boxes.
"""

import heapq
import math
from collections.abc import Sequence
from contextlib import suppress
from fractions import Fraction
from itertools import count, product
from random import Random
from time import monotonic, thread_time

from cpsverify.analysis.synthesis.axes import RegionAxis, declare_axes
from cpsverify.analysis.synthesis.fitting import Cell, fit_cubes, get_shares
from cpsverify.analysis.synthesis.formula import RegionFormula
from cpsverify.arithmetic.validated.intervals import enclose_rational
from cpsverify.lowering.symbolic.query import ParameterValues
from cpsverify.model.errors import InputError
from cpsverify.parametric.bounds.boxes import Box, holds_on_box, list_instances
from cpsverify.parametric.coverage.requests import build_values, replace_value
from cpsverify.parametric.runtime.proof_cache import ProofCache
from cpsverify.parametric.search.learner import Learner
from cpsverify.util.budget import Budget

_SEARCH_SHARE = 0.75
_STEP_SECONDS, _MAX_BOX_SECONDS, _BOX_TIME_FACTOR = 0.5, 60.0, 8.0
_MAX_UNDECIDED_SHARES = (0.001, 0.02)  # Of the safe volume, for one axis and for several.
_MIN_VOLUME, _MAX_DISCARDED_VOLUME = 2.0**-30, 2.0**-6
_CORNER_SAMPLES = 4


def find_inner_region(cache: ProofCache, axes: Sequence[RegionAxis], budget: Budget) -> tuple[RegionFormula, bool]:
    """Return a subset of the safe region, and whether it is everything, and so exact."""
    root = []
    for axis in axes:
        if axis.low is None or axis.high is None:
            message = f"--over {axis.label}: differential equations need a bounded interval"
            raise InputError(f"{message}; write {axis.label}=LO:HI")
        root.append((axis.low, axis.high))
    safe, others = _BoxSearch(cache, axes, tuple(root)).classify_cells(
        budget.create_child(_SEARCH_SHARE * budget.get_remaining_seconds())
    )
    cubes = fit_cubes(axes, tuple(root), safe, others, budget) if safe and others else [()] * bool(safe)
    return RegionFormula(cubes, declare_axes(axes)), not others


class _BoxSearch:
    def __init__(self, cache: ProofCache, axes: Sequence[RegionAxis], root: Cell) -> None:
        self._cache = cache
        self._axes = axes
        self._root = root
        self._learner = Learner(cache)
        self._random = Random(0)
        self._initial_values = cache.query.encode_initial_values()
        self._point_seconds = 0.0
        self._is_safe_by_point: dict[tuple[Fraction, ...], bool] = {}

    def classify_cells(self, budget: Budget) -> tuple[list[Cell], list[Cell]]:
        """Return the cells that are proved safe, and the rest. The largest undecided cell is split first."""
        safe, others, order = [], [], count()
        pending, safe_volume, pending_volume = [(-1.0, next(order), self._root)], 0.0, 1.0
        tolerance = _MAX_UNDECIDED_SHARES[len(self._axes) > 1]
        while pending and pending_volume > tolerance * safe_volume and budget.get_remaining_seconds():
            negative_volume, _, cell = heapq.heappop(pending)
            volume, center = -negative_volume, self._choose_point(cell, [Fraction(1, 2)] * len(cell))
            pending_volume -= volume
            if self._is_safe(center) and self._prove_cell(cell, center):
                safe.append(cell)
                safe_volume += volume
            elif self._is_hopeless(cell, center, volume) or not (halves := self._split_cell(cell)):
                others.append(cell)
            else:
                pending_volume += volume
                for half in halves:
                    heapq.heappush(pending, (-math.prod(get_shares(self._axes, self._root, half)), next(order), half))
        return safe, others + [cell for *_, cell in pending]

    def _choose_point(self, cell: Cell, shares: Sequence[Fraction | int]) -> tuple[Fraction, ...]:
        triples = zip(self._axes, cell, shares, strict=True)
        return tuple([axis.clamp_value(low + share * (high - low)) for axis, (low, high), share in triples])

    def _to_values(self, point: Sequence[Fraction]) -> ParameterValues:
        pairs, values = list(zip(self._axes, point, strict=True)), self._initial_values
        if any(axis.is_integer for axis in self._axes):  # It may set the size of an array.
            return build_values(self._cache.query, [(axis.name, axis.element, value) for axis, value in pairs])
        for axis, value in pairs:
            values = replace_value(values, axis.name, axis.element, value)
        return values

    def _is_safe(self, point: tuple[Fraction, ...]) -> bool:
        if point not in self._is_safe_by_point:
            self._is_safe_by_point[point] = False
            with suppress(InputError):
                values, enclosures = self._to_values(point), self._cache.enclosures
                enclosures.prepare_programs(list_instances(self._cache, values), values)
                start_seconds = thread_time()
                status = self._cache.decide_obligations(values, monotonic() + _STEP_SECONDS)
                if status.is_enclosed and not status.open and not status.failures:
                    duration = thread_time() - start_seconds
                    self._point_seconds = 0.9 * (self._point_seconds or duration) + 0.1 * duration
                for _ in () if status.failures else self._learner.prove_open_instances(status, values, Budget(1.0)):
                    pass
                self._is_safe_by_point[point] = not status.open and not status.failures
        return self._is_safe_by_point[point]

    def _prove_cell(self, cell: Cell, center: tuple[Fraction, ...]) -> bool:
        spans = [(axis, low, high) for axis, (low, high) in zip(self._axes, cell, strict=True) if low < high]
        if any(axis.is_integer for axis, _, _ in spans):
            return False
        box = Box({axis[:2]: (enclose_rational(low)[0], enclose_rational(high)[1]) for axis, low, high in spans})
        values = self._to_values(center)
        # A box that takes much longer than a point is seldom proved, and its halves are quicker.
        seconds = _BOX_TIME_FACTOR * self._point_seconds or _STEP_SECONDS
        return holds_on_box(
            self._cache, list_instances(self._cache, values), values, box, seconds, Budget(_MAX_BOX_SECONDS)
        )

    def _is_hopeless(self, cell: Cell, center: tuple[Fraction, ...], volume: float) -> bool:
        """Whether `cell` is tiny, or is small and has no safe sample."""
        if volume < _MIN_VOLUME or volume > _MAX_DISCARDED_VOLUME:
            return volume < _MIN_VOLUME
        corners = list(product((0, 1), repeat=min(len(cell), 10)))
        corners = self._random.sample(corners, min(len(corners), _CORNER_SAMPLES))
        samples = (self._choose_point(cell, [*corner, *[0] * (len(cell) - len(corner))]) for corner in corners)
        return not self._is_safe(center) and not any(map(self._is_safe, samples))

    def _split_cell(self, cell: Cell) -> list[Cell]:
        shares = get_shares(self._axes, self._root, cell)
        positions = [position for position, (low, high) in enumerate(cell) if low < high]
        if not positions:
            return []
        position = max(positions, key=lambda candidate: (self._axes[candidate].is_integer, shares[candidate]))
        (low, high), is_integer = cell[position], self._axes[position].is_integer
        middle = Fraction((low + high) // 2) if is_integer else (low + high) / 2
        return [
            (*cell[:position], span, *cell[position + 1 :]) for span in ((low, middle), (middle + is_integer, high))
        ]
