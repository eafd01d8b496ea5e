"""Converts numbers of any length to and from decimal text.

`str` and `int` raise ValueError past `sys.get_int_max_str_digits()`, which is 4,300 by default. That limit
belongs to the host program, so it stays in force; `Decimal` is exact and is not subject to it.
"""

from decimal import Decimal
from fractions import Fraction


def format_exact(value: object) -> str:
    """Return `str(value)`, without the limit on the digits of an int or a Fraction."""
    try:
        return str(value)
    except ValueError:
        if not isinstance(value, int | Fraction):
            raise
        numerator = str(Decimal(value.numerator))
        return numerator if value.denominator == 1 else f"{numerator}/{Decimal(value.denominator)}"


def parse_integer(text: str) -> int:
    """Return `int(text)`, without the limit on digits. `text` must be a decimal integer."""
    try:
        return int(text)
    except ValueError:
        return int(Decimal(text))
