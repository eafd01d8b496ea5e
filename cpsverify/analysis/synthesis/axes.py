"""The parameters that a region is over, and the query in which they are open."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Any, NamedTuple

from cpsverify.lowering.symbolic.operators import Operator
from cpsverify.lowering.symbolic.query import ParametricQuery
from cpsverify.lowering.symbolic.symbols import Symbol, SymbolTable
from cpsverify.model.errors import InputError, format_suggestion
from cpsverify.model.template import Template
from cpsverify.readers.parameters import format_value, parse_number, to_fraction, validate_scalar

type Over = str | Sequence[str] | Mapping[str, Sequence[Any] | None]

_NAME_PATTERN = re.compile(r"(?P<name>[^\[\]]+)(?:\[(?P<element>[0-9]{1,9})\])?")


class RegionAxis(NamedTuple):
    """A numeric parameter, or its 1-based `element`. An end is None if the interval is unbounded there."""

    name: str
    element: int | None
    low: Fraction | None
    high: Fraction | None
    is_integer: bool

    @property
    def label(self) -> str:
        return self.name if self.element is None else f"{self.name}[{self.element}]"

    def clamp_value(self, value: Fraction) -> Fraction:
        value = Fraction(round(value)) if self.is_integer else value
        value = value if self.low is None else max(value, self.low)
        return value if self.high is None else min(value, self.high)

    def get_window(self, default: Fraction) -> tuple[Fraction, Fraction]:
        """Return the interval, with an unbounded end cut off some way past `default`."""
        center = self.clamp_value(default)
        reach = 2 * max(abs(center), Fraction(1))
        return center - reach if self.low is None else self.low, center + reach if self.high is None else self.high


def read_axes(template: Template, over: Over) -> list[RegionAxis]:
    """`over` maps names to (low, high) or None, or lists texts of the form NAME or NAME=LO:HI."""
    if isinstance(over, Mapping):
        items = list(over.items())
    else:
        parts = ["".join(text.split()).partition("=") for text in ([over] if isinstance(over, str) else over)]
        items = [(label, interval.split(":") if equals else None) for label, equals, interval in parts]
    axes: dict[str, RegionAxis] = {}
    for label, interval in items:
        try:
            axis = _read_axis(template, label, interval)
            if axes.setdefault(axis.label, axis) is not axis:
                raise InputError("it is given twice; remove one")
        except InputError as error:
            raise InputError(f"--over {format_value(label)}: {error.message}") from None
    if not axes:
        raise InputError("over is empty; name at least one parameter")
    return list(axes.values())


def _read_axis(template: Template, label: str, interval: Sequence[Any] | None) -> RegionAxis:
    match = _NAME_PATTERN.fullmatch(label)
    if not match or (declaration := template.parameters.get(match["name"])) is None:
        hint = format_suggestion(label.partition("[")[0], template.parameters)
        raise InputError(f"there is no such parameter{hint}")
    if declaration.type not in ("real", "int"):
        raise InputError("it is not a number; find one region for each of its values, with --set")
    if (declaration.size is None) != (match["element"] is None):
        name = declaration.name
        raise InputError(f"name one element, as in {name}[1]" if declaration.size else f"{name} is not an array")
    low, high, is_integer = declaration.low, declaration.high, declaration.type == "int"
    if interval is not None:
        if len(interval) != 2:
            raise InputError("write NAME or NAME=LO:HI, as in delay=0:4")
        low, high = (parse_number(end) if isinstance(end, str) else to_fraction(end) for end in interval)
        for end in (low, high):
            validate_scalar(declaration, end, label)
        if low > high:
            raise InputError("LO is greater than HI; swap them")
    if is_integer:
        low, high = low and Fraction(math.ceil(low)), high and Fraction(math.floor(high))
    return RegionAxis(declaration.name, int(match["element"]) if match["element"] else None, low, high, is_integer)


def build_region_query(
    template: Template,
    axes: Sequence[RegionAxis],
    params: Mapping[str, object],
    horizon: Fraction | None,
    properties: Sequence[str],
) -> ParametricQuery:
    """A scalar's interval becomes its declared range, so that proofs leave out the conditions that it implies."""
    declarations = dict(template.parameters)
    for axis in axes:
        if axis.label in params:
            raise InputError(f"{axis.label} is given by both --over and --set; remove one")
        if axis.element is None:
            declaration = declarations[axis.name]
            default = axis.clamp_value(
                declaration.default if isinstance(declaration.default, Fraction) else Fraction(1)
            )
            declarations[axis.name] = replace(declaration, low=axis.low, high=axis.high, default=default)
    restricted = replace(template, parameters=declarations)
    query = ParametricQuery(restricted, {axis.name for axis in axes}, params, horizon, properties)
    for axis in axes:
        array = query.initial_values[axis.name]
        if isinstance(array, tuple) and not 1 <= (axis.element or 0) <= len(array):
            raise InputError(f"--over {axis.label}: the array has {len(array)} elements, numbered from 1")
    return query


def declare_axes(axes: Sequence[RegionAxis]) -> SymbolTable:
    """Return a table with an input symbol for each axis, named by its label."""
    symbols = SymbolTable()
    for axis in axes:
        operands = () if axis.element is None else (axis.element,)
        low, high = -math.inf if axis.low is None else axis.low, math.inf if axis.high is None else axis.high
        symbols.declare_symbol(axis.label, Symbol(Operator.INPUT, operands, low, high, source=axis.name))
    return symbols
