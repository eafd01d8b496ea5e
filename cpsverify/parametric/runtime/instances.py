"""The instances of an obligation at given values."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cpsverify.kernel.parametric.obligations import Obligation
from cpsverify.lowering.evaluation import MAX_INSTANCES, ParameterEvaluator
from cpsverify.lowering.symbolic.query import InstanceIndex, ParameterBinding, ParameterValues, ParametricQuery
from cpsverify.lowering.symbolic.symbols import MAX_INDEX
from cpsverify.model.errors import InputError
from cpsverify.model.expressions import Expression, Operation, Parameter, format_instance_name, walk_expression
from cpsverify.model.template import IndexRanges, Template
from cpsverify.parametric.runtime.proof_index import MIN_VECTOR_SIZE

Instances = list[InstanceIndex] | NDArray[np.float64]
"""From MIN_VECTOR_SIZE instances on, an array with one row per instance."""

_MAX_CACHED_INSTANCES = 2 * MAX_INSTANCES
_IRRATIONAL_OPERATORS = frozenset(["sqrt", "exp", "log", "sin", "cos", "^"])


def _walk_with_derived(template: Template, expression: Expression) -> Iterator[Expression]:
    """Yield the nodes of `expression` and of the derived values that it reads; each parameter only once."""
    seen, pending = set(), [expression]
    while pending:
        for node in walk_expression(pending.pop()):
            if not isinstance(node, Parameter):
                yield node
            elif node.name not in seen:
                seen.add(node.name)
                if node.name in template.derived:
                    pending.append(template.derived[node.name].value)
                else:
                    yield node


def iter_parameter_names(template: Template, expression: Expression) -> Iterator[str]:
    """Yield the parameters that `expression` reads, directly or through derived values."""
    return (node.name for node in _walk_with_derived(template, expression) if isinstance(node, Parameter))


def may_be_irrational(template: Template, expression: Expression) -> bool:
    nodes = _walk_with_derived(template, expression)
    return any(isinstance(node, Operation) and node.operator in _IRRATIONAL_OPERATORS for node in nodes)


def make_evaluator(query: ParametricQuery, values: ParameterValues) -> ParameterEvaluator:
    """Return an exact evaluator at `values`, for sizes, index ranges and the horizon."""
    return _LazyArrayEvaluator(query.template, ParameterBinding(query, values))


class _LazyArrayEvaluator(ParameterEvaluator):
    def get_value(self, name: str) -> Any:
        value, declaration = super().get_value(name), self.template.parameters.get(name)
        if declaration is None or declaration.size is None or isinstance(value, tuple):
            return value
        return (value,) * self.evaluate_integer(declaration.size, {})


class InstanceEnumerator:
    """Enumerates an obligation's instances, cached by the values of the scalars in `parameter_names`."""

    def __init__(self, query: ParametricQuery, obligation: Obligation) -> None:
        self._query = query
        self._obligation = obligation
        template = query.template
        bounds = [bound for index_range in obligation.ranges for bound in (index_range.low, index_range.high)]
        self.parameter_names = sorted(
            {name for bound in bounds for name in iter_parameter_names(template, bound)} & {*query.open}
        )
        self._is_cacheable = all(template.parameters[name].size is None for name in self.parameter_names)
        self._cache: dict[tuple[Any, ...], Instances] = {}

    def get_instances(self, values: ParameterValues) -> Instances:
        """Raises InputError if a range bound is not an integer, or there are too many instances."""
        if not self._is_cacheable:
            return self._enumerate_instances(values)
        floats, exact = values
        key = tuple([exact[name] if name in exact else (floats[name],) for name in self.parameter_names])
        if (instances := self._cache.get(key)) is None:
            if sum(len(cached) + 1000 for cached in list(self._cache.values())) > _MAX_CACHED_INSTANCES:
                self._cache = {}
            instances = self._cache[key] = self._enumerate_instances(values)
        return instances

    def _enumerate_instances(self, values: ParameterValues) -> Instances:
        obligation = self._obligation
        if not obligation.ranges:
            return [()]
        evaluator = make_evaluator(self._query, values)
        rows = _enumerate_ranges(evaluator, obligation.ranges)
        if obligation.selected_indices is not None and obligation.name_index_count:
            named_ranges = obligation.ranges[: obligation.name_index_count]
            existing = rows if named_ranges == obligation.ranges else _enumerate_ranges(evaluator, named_ranges)
            rows = _select_instances(rows, existing, obligation)
        return rows if len(rows) >= MIN_VECTOR_SIZE else to_index_tuples(rows)


def _enumerate_ranges(evaluator: ParameterEvaluator, ranges: IndexRanges) -> NDArray[np.float64]:
    *outer, last = ranges
    blocks, count = [np.empty((0, len(ranges)))], 0
    for scope in evaluator.enumerate_scopes(tuple(outer), {}):
        low, high = evaluator.evaluate_integer(last.low, scope), evaluator.evaluate_integer(last.high, scope)
        count += max(0, high - low + 1)
        if count > MAX_INSTANCES or max(map(abs, [low, high, *scope.values()])) > MAX_INDEX:
            message = f"this has more than the limit of {MAX_INSTANCES:,} instances; narrow it"
            raise InputError(message, last.location)
        inner = np.arange(low, high + 1, dtype=float)
        blocks.append(np.column_stack([*(np.full(len(inner), index) for index in scope.values()), inner]))
    return np.concatenate(blocks)


def _select_instances(
    rows: NDArray[np.float64], existing: NDArray[np.float64], obligation: Obligation
) -> NDArray[np.float64]:
    """Return the `rows` in `obligation.only`. Each selected property instance must be in `existing`."""
    mask = np.zeros(len(rows), dtype=bool)
    for index in obligation.selected_indices or ():
        if not (existing == index).all(axis=1).any():
            name = format_instance_name(obligation.names[0], index)
            raise InputError(f"the property {name} does not exist at these values; select it by its name alone")
        mask |= (rows[:, : obligation.name_index_count] == index).all(axis=1)
    return rows[mask]


def to_index_tuples(instances: Instances) -> list[InstanceIndex]:
    return instances if isinstance(instances, list) else list(map(tuple, instances.astype(int).tolist()))


class InstanceBatch:
    """Many instances at one set of values."""

    def __init__(self, values: ParameterValues, rows: NDArray[np.float64]) -> None:
        self._values = values
        self._rows = rows

    def get_arguments(self, selection: NDArray[np.intp]) -> list[Mapping[str, Any] | NDArray[np.float64]]:
        return [self._values.floats, *(column[selection] for column in self._rows.T)]

    def get_lane(self, lane: int) -> tuple[ParameterValues, InstanceIndex]:
        return self._values, tuple(map(int, self._rows[lane].tolist()))
