"""Validates a request's parameters. In-range floats take a fast path; other values take the exact one."""

import math
from collections.abc import Mapping
from decimal import Decimal
from fractions import Fraction
from typing import Any

import numpy as np

from cpsverify.lowering.parameter_binding import check_size
from cpsverify.lowering.symbolic.query import MAX_EXACT_INTEGER, ParameterValues, ParametricQuery
from cpsverify.model.errors import InputError, format_suggestion
from cpsverify.model.expressions import Expression, Parameter
from cpsverify.model.template import ParameterDeclaration
from cpsverify.parametric.runtime.instances import iter_parameter_names, make_evaluator
from cpsverify.parametric.runtime.proof_index import MIN_VECTOR_SIZE
from cpsverify.readers.parameters import MAX_DIGITS, format_value, to_fraction, validate_scalar, validate_value

_MAX_FAST_MAGNITUDE = 1e300
_MIN_FAST_MAGNITUDE = 1e-300
_FAST_TYPES = {"real": frozenset([float, np.float64, int]), "int": frozenset([int])}
_FLOAT_ONLY = frozenset([float])
_DECIMAL_LIST_TYPES = frozenset([float, int, Decimal])


def _round_bound_inward(bound: Fraction | None, direction: int) -> float:
    """Return the outermost float that, like every float or int further in `direction`, denotes a value within
    `bound`.
    """
    if bound is None:
        return -direction * _MAX_FAST_MAGNITUDE
    if abs(bound) > _MAX_FAST_MAGNITUDE:
        return math.copysign(_MAX_FAST_MAGNITUDE if bound * direction < 0 else math.inf, 1 if bound > 0 else -1)
    nearest = float(bound)
    is_inside = (to_fraction(nearest) - bound) * direction >= 0 and abs(nearest) < MAX_EXACT_INTEGER
    return nearest if is_inside else math.nextafter(nearest, direction * math.inf)


class ParameterValidator:
    """The `convert_` methods return the floats of a valid value, or None if it needs the exact path."""

    def __init__(self, declaration: ParameterDeclaration) -> None:
        self.declaration = declaration
        self.low, self.high = _round_bound_inward(declaration.low, 1), _round_bound_inward(declaration.high, -1)
        self._types = _FAST_TYPES.get(declaration.type, frozenset())
        self._option_type = bool if declaration.type == "bool" else str
        options = declaration.choices or (False, True)
        self._codes: dict[Any, float] = {option: float(code) for code, option in enumerate(options)}
        # Within these bounds, converting an integer to a float is exact.
        self._integer_low = max(self.low, 1.0 - MAX_EXACT_INTEGER)
        self._integer_high = min(self.high, MAX_EXACT_INTEGER - 1.0)

    def convert_scalar(self, raw: Any) -> Any:
        if type(raw) in self._types:
            if type(raw) is int:
                return float(raw) if self._integer_low <= raw <= self._integer_high else None
            return float(raw) if self.low <= raw <= self.high else None
        return self._codes.get(raw) if type(raw) is self._option_type and not self._types else None

    def convert_array(self, raw: Any) -> Any:
        if type(raw) is np.ndarray:
            if raw.ndim != 1 or (raw.dtype.kind == "f" and raw.dtype != np.float64):
                return None
            if len(raw) >= MIN_VECTOR_SIZE and raw.dtype == np.float64 and float in self._types:
                return self._filter_in_range(raw)
            raw = raw.tolist()
        if type(raw) not in (list, tuple) or not raw:
            return None
        types = set(map(type, raw))
        if not self._types:
            is_known = types == {self._option_type} and self._codes.keys() >= set(raw)
            return self._to_list_or_array([self._codes[option] for option in raw]) if is_known else None
        if not types <= self._types:
            return None
        if len(raw) < MIN_VECTOR_SIZE:
            low, high = (self._integer_low, self._integer_high) if int in types else (self.low, self.high)
            for item in raw:
                if not low <= item <= high:
                    return None
            return raw if types == _FLOAT_ONLY else list(map(float, raw))
        floats = self._to_float_array(raw)
        if floats is None or (int in types and np.abs(floats).max() >= MAX_EXACT_INTEGER):
            return None
        return self._filter_in_range(floats)

    def convert_decimals(self, raw: Any) -> Any:
        """Return the nearest floats of a list whose decimals may have more digits than a float holds."""
        if type(raw) is not list or float not in self._types or not set(map(type, raw)) <= _DECIMAL_LIST_TYPES:
            return None
        if (floats := self._to_float_array(raw)) is None:
            return None
        # The float does not show whether a decimal is within the limits on exponent and digits.
        is_valid = (self.low < floats) & (floats < self.high) & (np.abs(floats) > _MIN_FAST_MAGNITUDE)
        is_valid &= np.fromiter(map(len, map(str, raw)), np.intp, len(raw)) <= MAX_DIGITS
        unchecked_indices = np.flatnonzero(~is_valid).tolist()
        for index in {repr(raw[candidate]): candidate for candidate in reversed(unchecked_indices)}.values():
            self._check_element(raw, index)
        return floats if len(raw) >= MIN_VECTOR_SIZE else floats.tolist()

    def check_first_suspect_element(self, raw: Any) -> None:
        """Validate the first element that fails the fast path, without converting those before it."""
        if isinstance(raw, np.ndarray) and raw.ndim == 1 and raw.dtype == np.float64:
            raw = raw.tolist()
        if isinstance(raw, list):
            for index, item in enumerate(raw):
                if self.convert_scalar(item) is None:
                    self._check_element(raw, index)
                    return

    def _check_element(self, raw: list[Any], index: int) -> None:
        validate_scalar(self.declaration, raw[index], f"{self.declaration.name}[{index + 1}]", strict=True)

    def _filter_in_range(self, floats: Any) -> Any:
        return floats if self.low <= floats.min() and floats.max() <= self.high else None

    @staticmethod
    def _to_float_array(raw: Any) -> Any:
        try:
            return np.fromiter(raw, np.float64, len(raw))
        except OverflowError, ValueError:
            return None

    @staticmethod
    def _to_list_or_array(items: list[float]) -> Any:
        return items if len(items) < MIN_VECTOR_SIZE else np.array(items, np.float64)


class RequestReader:
    def __init__(self, query: ParametricQuery) -> None:
        self._query = query
        declarations = query.template.parameters
        self._validators = {name: ParameterValidator(declarations[name]) for name in query.open}
        self._converters = [
            (name, validator.convert_scalar if declarations[name].size is None else validator.convert_array)
            for name, validator in self._validators.items()
        ]
        names_by_size: dict[Expression, list[str]] = {}
        for declaration in declarations.values():
            if declaration.size is not None:
                names_by_size.setdefault(declaration.size, []).append(declaration.name)
        self._array_sizes = [(size, self._evaluate_fixed_size(size), names) for size, names in names_by_size.items()]
        self._resized_tables: dict[str, tuple[int, ParameterValues]] = {}

    def _evaluate_fixed_size(self, size: Expression) -> int | None:
        query = self._query
        is_fixed = set(iter_parameter_names(query.template, size)).isdisjoint(query.open)
        return make_evaluator(query, query.tables).evaluate_integer(size, {}) if is_fixed else None

    def read_values(self, params: Any) -> ParameterValues:
        """Raises InputError, naming the parameter. The result may share the request's lists and arrays."""
        if not (type(params) is dict or isinstance(params, Mapping)) or params.keys() != self._validators.keys():
            raise self._make_name_error(params)
        tables = self._query.tables
        floats, exact_values = {**tables.floats}, {**tables.exact}
        for name, convert in self._converters:
            floats[name] = value = convert(params[name])
            if value is None:
                floats[name], exact_values[name] = self._read_exactly(name, params[name])
        self._apply_sizes(floats, exact_values)
        return ParameterValues(floats, exact_values)

    def _read_exactly(self, name: str, raw: Any) -> tuple[Any, Any]:
        validator = self._validators[name]
        if validator.declaration.size is not None:
            if (floats := validator.convert_decimals(raw)) is not None:
                return floats, raw
            validator.check_first_suspect_element(raw)
        values = self._query.encode_values({name: validate_value(validator.declaration, raw, strict=True)})
        return values.floats[name], values.exact[name]

    def _apply_sizes(self, floats: dict[str, Any], exact_values: dict[str, Any]) -> None:
        """Check the size of every array, live or not, as `bind` does, and resize the resizable tables."""
        resizable = self._query.resizable
        for expression, size, names in self._array_sizes:
            if size is None:
                size = self._evaluate_size(expression, floats, exact_values)
            for name in names:
                if name in resizable:
                    table = self._get_table(name, size)
                    floats[name], exact_values[name] = table.floats[name], table.exact[name]
                else:
                    check_size(name, size, len(floats[name]) if name in floats else None)

    def _evaluate_size(self, expression: Expression, floats: dict[str, Any], exact_values: dict[str, Any]) -> int:
        name = expression.name if isinstance(expression, Parameter) else ""
        if name in floats and name not in exact_values and floats[name].is_integer():
            return int(floats[name])
        return make_evaluator(self._query, ParameterValues(floats, exact_values)).evaluate_integer(expression, {})

    def _get_table(self, name: str, size: int) -> ParameterValues:
        cached = self._resized_tables.get(name)
        if cached is None or cached[0] != size:
            cached = self._resized_tables[name] = size, self._query.resize_table(name, size)
        return cached[1]

    def _make_name_error(self, params: Any) -> InputError:
        if not isinstance(params, Mapping):
            return InputError(f"params is {format_value(params)}; give the values by name")
        for name in params:
            if name in self._query.template.parameters and name not in self._validators:
                return InputError(f"{name} is not live, so a request cannot set it; leave it out")
            if name not in self._validators:
                return InputError(
                    f"unknown parameter {format_value(name)}{format_suggestion(str(name), self._validators)}"
                )
        missing = ", ".join(name for name in self._validators if name not in params)
        return InputError(f"{missing} is missing; give every live parameter in every request")


def copy_values(values: ParameterValues) -> ParameterValues:
    """Return a copy that shares no list or array with the caller."""
    floats, exact_values = (
        {name: value.copy() if isinstance(value, list | np.ndarray) else value for name, value in mapping.items()}
        for mapping in values
    )
    return ParameterValues(floats, exact_values)
