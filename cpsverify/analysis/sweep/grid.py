"""A grid of parameter values. Each is a decimal, so that what is printed is what is checked."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from decimal import Context, Decimal, Inexact
from fractions import Fraction
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cpsverify.model.errors import InputError, format_suggestion
from cpsverify.model.template import ParameterDeclaration, Template
from cpsverify.readers.parameters import MAX_DIGITS, format_value, parse_number, validate_scalar

MAX_AXIS_POINTS = 2_000_000
MAX_POINTS = 100_000_000
_FLOAT_DIGITS = 15

Columns = dict[str, NDArray[np.float64] | list[Fraction]]


@dataclass(frozen=True)
class Axis:
    name: str
    values: tuple[Decimal, ...]

    @cached_property
    def texts(self) -> list[str]:
        return [f"{value:f}" for value in self.values]

    @cached_property
    def _numeric_values(self) -> NDArray[Any]:
        """A float array, which is faster to decide, if each float prints as its value; else fractions."""
        floats = [float(value) for value in self.values]
        if all(Decimal(repr(approximation)) == value for approximation, value in zip(floats, self.values, strict=True)):
            return np.array(floats)
        return np.array([Fraction(value) for value in self.values], dtype=object)

    def get_column(self, indices: NDArray[np.intp]) -> NDArray[np.float64] | list[Fraction]:
        numbers = self._numeric_values[indices]
        return list(numbers) if numbers.dtype == object else numbers


@dataclass(frozen=True)
class Grid:
    """Points are numbered with the last axis running fastest."""

    axes: tuple[Axis, ...]

    @property
    def names(self) -> list[str]:
        return [axis.name for axis in self.axes]

    @property
    def size(self) -> int:
        return math.prod(len(axis.values) for axis in self.axes)

    def get_axis_indices(self, points: range) -> tuple[NDArray[np.intp], ...]:
        return np.unravel_index(np.arange(points.start, points.stop), [len(axis.values) for axis in self.axes])

    def get_columns(self, points: range) -> Columns:
        return {
            axis.name: axis.get_column(indices)
            for axis, indices in zip(self.axes, self.get_axis_indices(points), strict=True)
        }


def read_grid(texts: Sequence[str], template: Template) -> Grid:
    """Each text is NAME=LO:HI:COUNT or NAME=V1,V2,..."""
    specs: dict[str, _AxisSpec] = {}
    for text in texts:
        with _prefix_errors(text):
            spec = _parse_axis(text, template)
            if specs.setdefault(spec.name, spec) is not spec:
                raise InputError(f"{spec.name} is swept twice; remove one")
    if (size := math.prod(spec.point_count for spec in specs.values())) > MAX_POINTS:
        raise InputError(f"the grid has {size:,} points, past the limit of {MAX_POINTS:,}; thin it out")
    return Grid(tuple(map(_build_axis, specs.values())))


class _AxisSpec(NamedTuple):
    """An axis before its values are allocated. A span is (low, high, count); a listed value is one."""

    text: str
    name: str
    declaration: ParameterDeclaration
    spans: list[tuple[Fraction, Fraction, int]]

    @property
    def point_count(self) -> int:
        return sum(count for _, _, count in self.spans)


@contextmanager
def _prefix_errors(text: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"--over {format_value(text)}: {error.message}") from None


def _parse_axis(text: str, template: Template) -> _AxisSpec:
    name, _, span = "".join(text.split()).partition("=")
    parts = span.split(":")
    if not (name and span) or len(parts) not in (1, 3):
        raise InputError("write NAME=LO:HI:COUNT, as in delay=0:4:41, or a list, as in delay=1,2,4")
    parameter_name = name.partition("[")[0]
    if (declaration := template.parameters.get(parameter_name)) is None:
        raise InputError(
            f"there is no parameter '{parameter_name}'{format_suggestion(parameter_name, template.parameters)}"
        )
    if declaration.type not in ("real", "int"):
        raise InputError(f"{name} is not a number; run one sweep for each of its values, with --set")
    if len(parts) == 1:
        spans = [(value, value, 1) for value in map(parse_number, span.split(","))]
    else:
        spans = [(parse_number(parts[0]), parse_number(parts[1]), _parse_count(parts[2]))]
    return _AxisSpec(text, name, declaration, spans)


def _build_axis(spec: _AxisSpec) -> Axis:
    values = [value for span in spec.spans for value in _generate_values(*span)]
    non_integer = next((value for value in values if value != int(value)), values[0])
    with _prefix_errors(spec.text):
        for value in (min(values), max(values), non_integer):
            validate_scalar(spec.declaration, value, spec.name)
    return Axis(spec.name, tuple(values))


def _parse_count(text: str) -> int:
    count = parse_number(text)
    if count.denominator != 1 or not 1 <= count <= MAX_AXIS_POINTS:
        raise InputError(f"COUNT is the number of points, not a step; give 1 to {MAX_AXIS_POINTS:,}")
    return int(count)


def _generate_values(low: Fraction, high: Fraction, count: int) -> list[Decimal]:
    """Return `count` evenly spaced values from `low` to `high`. A non-terminating decimal is rounded."""
    step = (high - low) / max(count - 1, 1)
    range_in_steps = int(max(abs(low), abs(high)) / abs(step)) if step else 1
    rounding_context = Context(prec=max(_FLOAT_DIGITS, len(str(range_in_steps)) + 6))
    scale = math.lcm(low.denominator, step.denominator)
    first, stride = int(low * scale), int(step * scale)
    # A quotient is a finite decimal iff its numerator cancels the scale's factors other than 2 and 5.
    non_decimal_factor = scale // math.gcd(scale, 10 ** scale.bit_length())
    exact_context = Context(prec=4 * MAX_DIGITS + scale.bit_length(), traps=[Inexact])
    numerators = (first + index * stride for index in range(count))
    return [
        (rounding_context if numerator % non_decimal_factor else exact_context).divide(numerator, scale)
        for numerator in numerators
    ]
