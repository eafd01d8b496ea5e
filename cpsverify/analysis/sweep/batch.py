"""Decides many points at once: each cached proof is evaluated on all of them as the lanes of arrays."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from fractions import Fraction
from time import monotonic
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cpsverify.kernel.parametric.obligations import ObligationVerdict
from cpsverify.lowering.evaluation import ParameterEvaluator
from cpsverify.lowering.network import require_property, resolve_horizon
from cpsverify.lowering.parameter_binding import bind_parameters
from cpsverify.lowering.symbolic.query import (
    InstanceIndex,
    ParameterValues,
    ParametricQuery,
    get_valid_value,
    to_nearest_float,
)
from cpsverify.model.errors import InputError, format_suggestion
from cpsverify.model.template import Template
from cpsverify.online.fallback_solver import decide_offline
from cpsverify.parametric.failures import FailureLog
from cpsverify.parametric.runtime.instances import iter_parameter_names, may_be_irrational, to_index_tuples
from cpsverify.parametric.runtime.proof_cache import ObligationStatus, Outcome, ProofCache
from cpsverify.parametric.runtime.proof_index import Selection, evaluate_batch
from cpsverify.parametric.runtime.request_validation import ParameterValidator
from cpsverify.parametric.search.learner import Learner
from cpsverify.protocol.decision import Reason
from cpsverify.readers.parameters import format_value, to_fraction, validate_scalar
from cpsverify.util.budget import Budget

__all__ = ["Batch", "Outcome"]

Column = NDArray[Any] | Sequence[Any]

_AXIS_PATTERN = re.compile(r"(\w+)(?:\[\s*([0-9]{1,9})\s*\])?")


def _normalize_column(column: Column) -> Column:
    """Return a float64 array as it is, and any other column as a list of numbers with no narrow float."""
    if isinstance(column, np.ndarray) and column.dtype == np.float64:
        return column
    return [to_fraction(item) if isinstance(item, np.floating) and np.isfinite(item) else item for item in column]


class _Axis:
    """A swept parameter, or its element at the 1-based `element_index`."""

    def __init__(self, template: Template, label: str) -> None:
        match = _AXIS_PATTERN.fullmatch(label)
        if not match or match[1] not in template.parameters:
            raise InputError(
                f"unknown parameter {format_value(label)}{format_suggestion(label, template.parameters)}",
                template.location,
            )
        self.label, self.name = label, match[1]
        self.element_index = int(match[2]) if match[2] else None
        self.overridden_indices: set[int] = set()
        self.validator = ParameterValidator(template.parameters[self.name])
        if self.element_index is not None and self.validator.declaration.size is None:
            raise InputError(f"{self.name} is not an array; give it no index", self.validator.declaration.location)

    def assign_value(self, current: Any, value: Any) -> Any:
        """Return `current` with `value` assigned. Without an `element_index`, `value` fills an array.

        As in parameter binding, an element that is set by index takes precedence over the fill value.
        """
        if self.validator.declaration.size is None:
            return value
        if self.element_index is None:
            return [item if index in self.overridden_indices else value for index, item in enumerate(current, 1)]
        return [value if index == self.element_index else item for index, item in enumerate(current, 1)]


class _PointBatch:
    """One instance at many points. Structural axes have the same value in all lanes."""

    def __init__(
        self, base: ParameterValues, axes: Mapping[_Axis, tuple[NDArray[np.float64], Column]], index: InstanceIndex = ()
    ) -> None:
        self.base, self.axes, self.index = base, axes, index

    def get_arguments(self, selection: Selection) -> list[Any]:
        floats = {**self.base.floats}
        for axis, (column, _) in self.axes.items():
            floats[axis.name] = axis.assign_value(floats[axis.name], column[selection])
        return [floats, *map(np.float64, self.index)]

    def get_lane(self, lane: int) -> tuple[ParameterValues, InstanceIndex]:
        floats, exact_values = {**self.base.floats}, {**self.base.exact}
        for axis, (column, exact_column) in self.axes.items():
            floats[axis.name] = axis.assign_value(floats[axis.name], float(column[lane]))
            exact_values[axis.name] = axis.assign_value(exact_values[axis.name], exact_column[lane])
        return ParameterValues(floats, exact_values), self.index


class Batch:
    """Decides points that differ in the parameters `over`, live or not. It solves in the calling process."""

    def __init__(
        self,
        model: Template,
        over: Sequence[str],
        *,
        params: Mapping[str, object] | None = None,
        horizon: Fraction | None = None,
        properties: Sequence[str] = (),
        seconds_per_point: float = 10,
    ) -> None:
        require_property(model, properties)
        self._axes = [_Axis(model, label) for label in over]
        # An axis replaces the parameter's value, so the default may be missing or of another length.
        self._params = {**(params or {})} | {
            axis.name: get_valid_value(axis.validator.declaration) for axis in self._axes if axis.element_index is None
        }
        start_params = self._params | {
            name: value
            for name, declaration in model.parameters.items()
            if declaration.size is None and (value := (params or {}).get(name, declaration.default)) is not None
        }
        self._timeout_seconds = seconds_per_point
        self._query = query = ParametricQuery(
            model, {axis.name for axis in self._axes}, start_params, horizon, properties
        )
        for axis in self._axes:
            axis.overridden_indices = {
                *query.elements.get(axis.name, ()),
                *(other.element_index for other in self._axes if other.name == axis.name and other.element_index),
            }
        self._cache = ProofCache(query)
        self._record_failure = FailureLog().record_failure
        self._learner = Learner(self._cache, on_failure=self._record_failure)
        sizes = [parameter.size for parameter in model.parameters.values() if parameter.size is not None]
        structural_names = {name for size in sizes for name in iter_parameter_names(model, size)}
        structural_names.update(*(enumerator.parameter_names for enumerator in self._cache.enumerators))
        self._checks_horizon = False
        if horizon is None and model.horizon is not None and may_be_irrational(model, model.horizon):
            self._checks_horizon = True
            structural_names.update(iter_parameter_names(model, model.horizon))
        self._structural_axes = [
            axis for axis in self._axes if axis.name in structural_names or axis.validator.declaration.type != "real"
        ]

    def decide_points(self, columns: Mapping[str, Column]) -> list[Outcome]:
        """The outcome at each point. `columns` has each axis's values: floats, or exact numbers."""
        columns = {label: _normalize_column(column) for label, column in columns.items()}
        point_count = len(columns[self._axes[0].label])
        outcomes: list[Outcome | None] = [None] * point_count
        axes = {
            axis: self._validate_column(axis, columns[axis.label], outcomes)
            for axis in self._axes
            if axis not in self._structural_axes
        }
        groups: dict[tuple[Any, ...], list[int]] = {}
        keys = (
            zip(*(columns[axis.label] for axis in self._structural_axes), strict=True)
            if self._structural_axes
            else [()] * point_count
        )
        for lane, key in enumerate(keys):
            if outcomes[lane] is None:
                groups.setdefault(key, []).append(lane)
        for key, lanes in groups.items():
            try:
                group_outcomes = self._decide_group(_PointBatch(self._bind_group_values(key), axes), np.array(lanes))
            except InputError as error:
                group_outcomes = [Outcome(Reason.INVALID, detail=error.message)] * len(lanes)
            for lane, outcome in zip(lanes, group_outcomes, strict=True):
                outcomes[lane] = outcome
        return [outcome for outcome in outcomes if outcome is not None]

    def _validate_column(
        self, axis: _Axis, exact_column: Column, outcomes: list[Outcome | None]
    ) -> tuple[NDArray[np.float64], Column]:
        """Return the column as (floats, exact values). Set `outcomes` to `invalid` at out-of-range points."""
        validator = axis.validator
        column = (
            exact_column if isinstance(exact_column, np.ndarray) else np.array([*map(to_nearest_float, exact_column)])
        )
        is_on_bound = (
            (column == validator.low) | (column == validator.high) if isinstance(exact_column, np.ndarray) else False
        )
        for lane in np.flatnonzero(~((validator.low < column) & (column < validator.high) | is_on_bound)).tolist():
            try:
                validate_scalar(validator.declaration, exact_column[lane], axis.label)
            except InputError as error:
                outcomes[lane] = Outcome(Reason.INVALID, detail=error.message)
        return column, exact_column

    def _bind_group_values(self, key: tuple[Any, ...]) -> ParameterValues:
        """The values that a group of points shares."""
        query = self._query
        structural_values = {axis.label: value for axis, value in zip(self._structural_axes, key, strict=True)}
        bound = bind_parameters(query.template, self._params | structural_values)
        for axis in self._axes:
            array = bound[axis.name]
            if (
                axis.element_index is not None
                and isinstance(array, tuple)
                and not 1 <= axis.element_index <= len(array)
            ):
                raise InputError(f"{axis.label} is out of range; use an index from 1 to {len(array)}")
        if self._checks_horizon:
            resolve_horizon(ParameterEvaluator(query.template, bound))
        return query.encode_values({name: bound[name] for name in (*query.open, *query.tables.floats)})

    def _decide_group(self, points: _PointBatch, lanes: Selection) -> list[Outcome]:
        cache, values = self._cache, points.get_lane(int(lanes[0]))[0]
        cases = [
            (obligation_index, index)
            for obligation_index, enumerator in enumerate(cache.enumerators)
            for index in to_index_tuples(enumerator.get_instances(values))
        ]
        with np.errstate(all="ignore"):
            verdicts = np.column_stack(
                [
                    self._decide_instance(obligation_index, _PointBatch(points.base, points.axes, index), lanes)
                    for obligation_index, index in cases
                ]
            )
        patterns, pattern_indices = np.unique(verdicts.view(f"V{len(cases)}").ravel(), return_inverse=True)
        statuses = [self._build_status(cases, bytes(pattern)) for pattern in patterns]
        final_outcomes = [
            outcome if is_final else None for outcome, is_final in (status.compute_outcome() for status in statuses)
        ]
        return [
            final_outcomes[pattern_index] or self._decide_offline(points.get_lane(lane)[0], statuses[pattern_index])
            for lane, pattern_index in zip(lanes.tolist(), pattern_indices.tolist(), strict=True)
        ]

    def _decide_instance(self, obligation_index: int, points: _PointBatch, lanes: Selection) -> NDArray[np.int8]:
        proof_index = self._cache.proof_indexes[obligation_index]
        verdicts = evaluate_batch(proof_index, proof_index.get_candidates(points.base.floats), points, lanes)
        remaining = np.flatnonzero(verdicts == ObligationVerdict.OPEN)
        while len(remaining):
            with suppress(InputError):  # The offline engines report the error.
                if proof := self._learner.learn_proof(
                    obligation_index, *points.get_lane(int(lanes[remaining[0]])), Budget(self._timeout_seconds)
                ):
                    verdicts[remaining] = evaluate_batch(proof_index, [proof], points, lanes[remaining])
            remaining = remaining[1:][verdicts[remaining[1:]] == ObligationVerdict.OPEN]
        return verdicts

    def _build_status(self, cases: list[tuple[int, InstanceIndex]], verdicts: bytes) -> ObligationStatus:
        status = ObligationStatus(self._cache.obligations)
        unproved: dict[int, list[InstanceIndex]] = {}
        for (obligation_index, index), verdict in zip(cases, map(ObligationVerdict, verdicts), strict=True):
            if verdict is ObligationVerdict.OPEN:
                unproved.setdefault(obligation_index, []).append(index)
            elif verdict is not ObligationVerdict.HOLDS:
                status.failures.append((obligation_index, index, verdict))
        status.open.update(unproved)
        return status

    def _decide_offline(self, values: ParameterValues, status: ObligationStatus) -> Outcome:
        if not self._query.template.is_linear:
            _ = self._cache.enclosures  # Its first use compiles, which is not part of a point's time.
        budget = Budget(self._timeout_seconds)
        if not self._query.template.is_linear:
            status = self._cache.decide_obligations(values, monotonic() + self._timeout_seconds / 2)
            if (result := status.compute_outcome())[1]:
                return result[0]  # type: ignore[return-value]  # A final outcome is not None.
        return decide_offline(self._query, values, status.get_unproved_properties(), budget, self._record_failure)
