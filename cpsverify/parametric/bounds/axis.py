"""The parameter along which an interval is searched, and the decimals on it that are probed and reported.

A float denotes the decimal that it prints as, as in a request. A position is a value times a direction, 1 or -1.
"""

import math
from fractions import Fraction
from typing import NamedTuple

from cpsverify.lowering.symbolic.query import ParameterValues
from cpsverify.parametric.coverage.requests import replace_value
from cpsverify.protocol.decision import round_toward


class Axis(NamedTuple):
    """A numeric parameter, or its 1-based `element`, with the range to search."""

    name: str
    element: int | None
    low: Fraction
    high: Fraction
    is_integer: bool

    @property
    def scale(self) -> float:
        """The magnitude below which tolerances are absolute."""
        return min(float(self.high) - float(self.low), 1.0) or 1.0

    def get_limit(self, direction: int) -> float:
        """Return the last position in the range."""
        limit = self.high if direction > 0 else -self.low
        return float(math.floor(limit) if self.is_integer else round_toward(limit, -1))

    def replace_value(self, values: ParameterValues, value: float | Fraction) -> ParameterValues:
        if self.name in values.exact or not isinstance(value, float):
            return replace_value(values, self.name, self.element, to_rational(value))
        floats = {**values.floats, self.name: value}
        if self.element is not None:
            floats[self.name] = values.floats[self.name].copy()
            floats[self.name][self.element - 1] = value
        return ParameterValues(floats, values.exact)


def to_rational(value: float | Fraction) -> Fraction:
    return Fraction(repr(value) if isinstance(value, float) else value)


def add_step(position: float, step: float) -> float:
    """Return a short decimal that is about `step` past `position`."""
    return round(position + step, 1 - math.floor(math.log10(step)))
