"""Random requests: near a center at several scales, across the declared ranges, and at their ends."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cpsverify.lowering.symbolic.query import InstanceIndex, ParameterValues, ParametricQuery
from cpsverify.model.errors import InputError
from cpsverify.model.linear import LT
from cpsverify.parametric.coverage.requests import build_values, get_size_parameters
from cpsverify.parametric.runtime.compiled_proof import FILTER_ERRORS, CompiledProof, FilterResult
from cpsverify.parametric.runtime.request_validation import ParameterValidator

_MUTATION_RATES = (0.1, 0.3, 1.0, 1.0)
_RESIZE_RATE, _SIZE_CHANGES = 0.5, (-2, -1, -1, -1, 1, 1, 1, 2, 3)
_MAX_BATCH_ELEMENTS = 2**17
_MAX_RESIZED_ELEMENTS = 500
_SIGNIFICANT_DIGITS = 5
_STEP_SCALES = (0.03, 1e-3, 1e-5)


class SampleBatch:
    """One instance, `index`, at many values that differ from `center` only in the real parameters.

    Each array of `columns` has the lanes as its last axis.
    """

    def __init__(self, center: ParameterValues, columns: dict[str, NDArray[np.float64]], lane_count: int) -> None:
        self.center = ParameterValues(center.floats, {k: v for k, v in center.exact.items() if k not in columns})
        self.lane_count = lane_count if columns else 1
        self.index: InstanceIndex = ()
        self._columns = columns

    def find_open_lanes(self, proofs: Sequence[CompiledProof]) -> list[int]:
        """Return the lanes to which none of `proofs` seems to apply. A value within its error bound counts as 0."""
        lanes, floats, index = np.arange(self.lane_count), {**self.center.floats, **self._columns}, self.index
        for proof in proofs:
            result = FilterResult(len(lanes))
            with suppress(*FILTER_ERRORS), np.errstate(all="ignore"):
                proof.vector_filter(result, floats, *map(np.float64, index))
                for position, is_uncertain in result.uncertain:
                    if proof.conditions[position].relation is LT:
                        result.active &= ~is_uncertain
                if result.active.all():
                    return []
                if result.active.any():
                    lanes = lanes[~result.active]
                    floats |= {name: column[..., lanes] for name, column in self._columns.items()}
        return lanes.tolist()

    def get_lane(self, lane: int) -> tuple[ParameterValues, InstanceIndex]:
        selected = {name: column[..., lane].tolist() for name, column in self._columns.items()}
        return ParameterValues({**self.center.floats, **selected}, self.center.exact), self.index


class RequestSampler:
    """Samples around `centers`, which begin with the query's initial values."""

    def __init__(self, query: ParametricQuery, seed: int, centers: Sequence[ParameterValues] = ()) -> None:
        self._query = query
        self.random = np.random.default_rng(seed)
        self.centers = [query.encode_initial_values(), *centers]
        self._size_parameters = sorted(get_size_parameters(query))
        names = [name for name in query.open if name not in self._size_parameters]
        validators = {name: ParameterValidator(query.template.parameters[name]) for name in names}
        self._reals = {name: item for name, item in validators.items() if item.declaration.type == "real"}
        self._discretes = {name: item for name, item in validators.items() if name not in self._reals}

    def choose_item[T](self, items: Sequence[T]) -> T:
        return items[int(self.random.integers(len(items)))]

    def count_elements(self, values: ParameterValues) -> int:
        return sum(np.size(values.floats[name]) for name in self._query.open)

    def iter_requests(self) -> Iterator[ParameterValues]:
        while True:
            batch = self.sample_batch(4)
            yield from (batch.get_lane(lane)[0] for lane in range(batch.lane_count))

    def sample_batch(self, lane_count: int, center: ParameterValues | None = None) -> SampleBatch:
        """Given a `center`, all lanes are near it, and only the real parameters vary."""
        is_local = center is not None
        if center is None:
            center = self._mutate_discretes(self._mutate_sizes(self.choose_item(self.centers)))
        lane_count = max(1, min(lane_count, _MAX_BATCH_ELEMENTS // max(1, self.count_elements(center))))
        rates = self.random.choice(_MUTATION_RATES, lane_count)
        columns = {}
        for name, validator in self._reals.items():
            current = np.asarray(center.floats[name], dtype=float)[..., None]
            if current.size and validator.low < validator.high and np.isfinite(current).all():
                mutated = self._sample_reals(validator, current, lane_count, is_local)
                columns[name] = np.where(self.random.random(mutated.shape) < rates, mutated, current)
        return SampleBatch(center, columns, lane_count)

    def walk_randomly(self, values: ParameterValues, is_allowed: Callable[[ParameterValues], bool]) -> ParameterValues:
        """Move each real parameter a little, where allowed. That leaves the ties at which proofs are degenerate."""
        for name, validator in [*self._reals.items()] * 2:
            current = np.asarray(values.floats[name], dtype=float)
            if not (current.size and validator.low < validator.high and np.isfinite(current).all()):
                continue
            width = _get_width(validator, current)
            steps = [scale * width * self.random.uniform(-1, 1, current.shape) for scale in _STEP_SCALES]
            for step in (sign * size for size in steps for sign in (1, -1)):
                moved = _round_into_range(validator, current + step, width / 1000).tolist()
                exact = {key: value for key, value in values.exact.items() if key != name}
                if is_allowed(candidate := ParameterValues({**values.floats, name: moved}, exact)):
                    values = candidate
                    break
        return values

    def _sample_reals(
        self, validator: ParameterValidator, current: NDArray[np.float64], lane_count: int, is_local: bool
    ) -> NDArray[np.float64]:
        shape, width, random = (*current.shape[:-1], lane_count), _get_width(validator, current), self.random
        scales = width * 10 ** (random.uniform(-3, 0, lane_count) if is_local else random.uniform(-2.5, 0.3, shape))
        mutated = current + scales * random.uniform(-1, 1, shape)
        if not is_local and _is_bounded(validator):
            # The part of this interval that lies outside the range is clipped to the range's ends.
            uniform = validator.low + width * random.uniform(-0.05, 1.05, shape)
            is_inside = (validator.low < mutated) & (mutated < validator.high)
            mutated = np.where(is_inside & (random.random(shape) < 0.4), mutated, uniform)
        return _round_into_range(validator, mutated, width)

    def _mutate_discretes(self, values: ParameterValues) -> ParameterValues:
        floats, exact, rate = {**values.floats}, {**values.exact}, self.choose_item(_MUTATION_RATES)
        for name, validator in self._discretes.items():
            current = np.asarray(floats[name], dtype=float)
            if validator.declaration.type != "int":
                mutated: Any = self.random.integers(len(validator.declaration.choices) or 2, size=current.shape)
            elif current.size and np.abs(current).max() < 2**50:
                reach = self.choose_item((2, min(math.ceil(_get_width(validator, current)), 2**50)))
                mutated = current + self.random.integers(-reach, reach + 1, size=current.shape)
                mutated = np.where((validator.low <= mutated) & (mutated <= validator.high), mutated, current)
            else:
                continue
            floats[name] = np.where(self.random.random(current.shape) < rate, mutated, current).tolist()
            exact.pop(name, None)
        return ParameterValues(floats, exact)

    def _mutate_sizes(self, values: ParameterValues) -> ParameterValues:
        is_resizable = self._size_parameters and self.count_elements(values) <= _MAX_RESIZED_ELEMENTS
        if is_resizable and self.random.random() < _RESIZE_RATE:
            name = self.choose_item(self._size_parameters)
            with suppress(InputError, IndexError):
                size = values.get_rational(name) + self.choose_item(_SIZE_CHANGES)
                return build_values(self._query, [(name, None, size)])
        return values


def _is_bounded(validator: ParameterValidator) -> bool:
    return validator.declaration.low is not None and validator.declaration.high is not None


def _get_width(validator: ParameterValidator, current: NDArray[np.float64]) -> float:
    """Return the width of the declared range, or else the magnitude of the `current` values."""
    return validator.high - validator.low if _is_bounded(validator) else max(float(np.abs(current).max()), 1.0)


def _round_into_range(validator: ParameterValidator, values: NDArray[np.float64], width: float) -> NDArray[np.float64]:
    """Short decimals keep the exact arithmetic of the proof search quick."""
    digits = _SIGNIFICANT_DIGITS - math.floor(math.log10(width))
    return np.clip(np.round(values, digits) if abs(digits) < 100 else values, validator.low, validator.high)
