"""The plant state that compiled expressions read, and the index ranges over which they are evaluated.

An expression is evaluated for all instances at once. A `Scope` holds one array for each index name, all of one length.
A result is an array of that length, or a scalar that is broadcast.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from cpsverify.model.errors import InputError, SourceLocation

MAX_INSTANCES = 2_000_000

Scope = Mapping[str, NDArray[np.intp]]
EvaluationFunction = Callable[["PlantState", Scope], Any]
ValueType = Literal["number", "bool"] | frozenset[str]
"""A set holds the names that a choice can take. Choice values are indices into the scenario's `choices`."""


@dataclass(frozen=True, slots=True)
class CompiledExpression:
    """`reads_state` and `is_random` are transitive: they include the derived values that the expression reads."""

    compute: EvaluationFunction
    kind: ValueType
    source_location: SourceLocation
    reads_state: bool = False
    is_random: bool = False


@dataclass(frozen=True, slots=True)
class CompiledRange:
    """`name in low..high`."""

    name: str
    low: CompiledExpression
    high: CompiledExpression


@dataclass(frozen=True, slots=True)
class Quantity:
    """A named scalar, or an array if it has an `index_range`."""

    name: str
    expression: CompiledExpression
    index_range: CompiledRange | None = None
    unit: str = ""

    @property
    def caption(self) -> str:
        return f"{self.name} ({self.unit})" if self.unit else self.name

    def evaluate(self, frame: PlantState) -> Any:
        scope = expand_scope(frame, {}, [self.index_range])[0] if self.index_range else {}
        value = evaluate_finite(self.expression, frame, scope)
        return np.full(get_scope_shape(scope), value) if self.index_range and not np.ndim(value) else value


class PlantState:
    """One state of a plant. A derived value is computed on first access and cached.

    Arrays are never mutated, so states may share them.
    """

    def __init__(self, values: dict[str, Any], derived: Mapping[str, Quantity], rng: np.random.Generator) -> None:
        self._values = values
        self._derived = derived
        self.rng = rng

    def __getitem__(self, name: str) -> Any:
        if name not in self._values:
            self._values[name] = self._derived[name].evaluate(self)
        return self._values[name]

    def copy_with(self, changes: Mapping[str, Any]) -> PlantState:
        base_values = {name: value for name, value in self._values.items() if name not in self._derived}
        return PlantState({**base_values, **changes}, self._derived, self.rng)

    def make_error(self, problem: str, hint: str, source_location: SourceLocation) -> InputError:
        return InputError(f"{problem} at time {self['time']:g}; {hint}", source_location)


def get_scope_shape(scope: Scope) -> tuple[int, ...]:
    return next((index.shape for index in scope.values()), ())


def filter_scope(scope: Scope, selection: NDArray[Any]) -> Scope:
    return {name: index[selection] for name, index in scope.items()}


def evaluate_finite(expression: CompiledExpression, frame: PlantState, scope: Scope) -> Any:
    value = expression.compute(frame, scope)
    if not np.isfinite(value).all():
        raise frame.make_error(
            "this is not finite", "guard its divisions, roots and logarithms", expression.source_location
        )
    return value


@lru_cache(maxsize=16)
def _get_index_array(count: int) -> NDArray[np.intp]:
    """Return 1..count. It is cached, so an identity test recognises an index over a full array."""
    return np.arange(1, count + 1)


def evaluate_index(expression: CompiledExpression, frame: PlantState, scope: Scope) -> Any:
    value = expression.compute(frame, scope)
    if value.dtype.kind == "i":
        return value
    if not ((value == np.floor(value)) & (np.abs(value) < 2**53)).all():
        raise frame.make_error("an index is not a whole number", "round it with floor(...)", expression.source_location)
    return value.astype(np.intp)


def to_numpy_index(array: NDArray[Any], index: Any, frame: PlantState, source_location: SourceLocation) -> Any:
    """Convert a 1-based `index` into `array` to a NumPy index, with a bounds check."""
    if index is _get_index_array(len(array)):
        return slice(None)
    if (is_out_of_range := (index < 1) | (index > len(array))).any():
        invalid_index = np.extract(is_out_of_range, index)[0]
        raise frame.make_error(
            f"the index {invalid_index} is out of range", f"keep it from 1 to {len(array)}", source_location
        )
    return index - 1


def expand_scope(
    frame: PlantState, scope: Scope, index_ranges: Sequence[CompiledRange]
) -> tuple[Scope, NDArray[np.intp] | None]:
    """Return `scope` repeated over `index_ranges`, and each new instance's index in `scope` (None if that is empty)."""
    origin = np.arange(get_scope_shape(scope)[0]) if scope else None
    for index_range in index_ranges:
        low = evaluate_index(index_range.low, frame, scope)
        counts = np.maximum(evaluate_index(index_range.high, frame, scope) - low + 1, 0)
        if scope:
            counts = np.broadcast_to(counts, get_scope_shape(scope))
        if counts.sum(dtype=float) > MAX_INSTANCES:
            raise InputError(
                f"this repeats more than the limit of {MAX_INSTANCES:,} times; narrow it",
                index_range.high.source_location,
            )
        if not scope:
            scope = {
                index_range.name: _get_index_array(int(counts))
                if low == 1
                else _get_index_array(int(counts)) + (low - 1)
            }
            continue
        parents = np.repeat(np.arange(len(counts)), counts)
        index = np.arange(len(parents)) + (low - (np.cumsum(counts) - counts))[parents]
        scope = {**filter_scope(scope, parents), index_range.name: index}
        origin = None if origin is None else origin[parents]
    return scope, origin


def make_conditional_function(
    condition: EvaluationFunction, then: EvaluationFunction, otherwise: EvaluationFunction
) -> EvaluationFunction:
    """A branch is evaluated only where it is taken, so `if(i > 1, x[i - 1], 0)` is fine at i = 1."""

    def compute(frame: PlantState, scope: Scope) -> Any:
        mask = condition(frame, scope)
        count = np.count_nonzero(mask)
        if count in (0, mask.size):
            return (then if count else otherwise)(frame, scope)
        then_values, otherwise_values = (
            then(frame, filter_scope(scope, mask)),
            otherwise(frame, filter_scope(scope, ~mask)),
        )
        merged = np.empty(mask.shape, np.result_type(then_values, otherwise_values))
        merged[mask], merged[~mask] = then_values, otherwise_values
        return merged

    return compute


def make_sum_function(index_ranges: Sequence[CompiledRange], body: EvaluationFunction) -> EvaluationFunction:
    """Return a function that sums `body` over `index_ranges`. A true condition counts as 1."""

    def compute(frame: PlantState, scope: Scope) -> Any:
        inner_scope, origin = expand_scope(frame, scope, index_ranges)
        terms = np.broadcast_to(
            body(frame, inner_scope) if get_scope_shape(inner_scope)[0] else 0.0, get_scope_shape(inner_scope)
        )
        return terms.sum(dtype=float) if origin is None else np.bincount(origin, terms, get_scope_shape(scope)[0])

    return compute
