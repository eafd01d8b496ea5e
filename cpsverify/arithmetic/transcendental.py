"""Interval images of exp, log, sin and cos in rational arithmetic.

This is the only module that uses `mpmath.libmp`, which is undocumented. The public `mpmath.iv` keeps its precision
in a global, so threads cannot share it. pyproject.toml bounds the version, and a test checks known values.
"""

from fractions import Fraction

lazy from mpmath import libmp

from cpsverify.model.linear import Rational


def enclose_transcendental(function: str, low: Rational, high: Rational, precision: int) -> tuple[Fraction, Fraction]:
    """Return bounds on `function` over [`low`, `high`], rounded outwards to `precision` bits."""
    argument = (
        libmp.from_rational(low.numerator, low.denominator, precision, libmp.round_floor),
        libmp.from_rational(high.numerator, high.denominator, precision, libmp.round_ceiling),
    )
    image = getattr(libmp, f"mpi_{function}")(argument, precision)
    lower, upper = (Fraction(*map(int, libmp.to_rational(bound))) for bound in image)
    return lower, upper
