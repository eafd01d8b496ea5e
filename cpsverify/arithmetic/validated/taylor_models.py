"""Taylor models: polynomials over symbols in [-1, 1], plus a remainder radius (Makino and Berz, 2003).

Invariant: for every value of the symbols, the enclosed function is within `radius` of the polynomial.
Affine forms are the special case of degree 1.
"""

import math
from functools import cache, cached_property
from itertools import combinations_with_replacement
from typing import NamedTuple, Protocol

import numpy as np

from cpsverify.arithmetic.validated import intervals
from cpsverify.arithmetic.validated.intervals import EnclosureError, FloatInterval
from cpsverify.arithmetic.validated.matrices import Array, Indices, compute_gamma, round_up


class MonomialBasis:
    """The monomials up to `degree`, in graded order: 1, then each symbol, then the products."""

    def __init__(self, symbol_count: int, degree: int) -> None:
        self.symbol_count, self.degree = symbol_count, degree
        self.monomials = [
            monomial
            for order in range(degree + 1)
            for monomial in combinations_with_replacement(range(symbol_count), order)
        ]
        self.size = len(self.monomials)
        self.indices = {monomial: index for index, monomial in enumerate(self.monomials)}
        self.degrees = np.array([len(monomial) for monomial in self.monomials])

    @cached_property
    def exponents(self) -> Indices:
        counts = [[monomial.count(symbol) for symbol in range(self.symbol_count)] for monomial in self.monomials]
        return np.array(counts, dtype=np.intp)

    @cached_property
    def squares(self) -> Indices:
        """The monomials whose range is [0, 1]."""
        return np.flatnonzero((self.exponents % 2 == 0).all(axis=1))[1:]

    @cached_property
    def products(self) -> tuple[Indices, Indices, Indices]:
        """Index triples (left, right, product) of all products that stay in the basis."""
        left, right = np.nonzero(self.degrees[:, None] + self.degrees <= self.degree)
        pairs = zip(left.tolist(), right.tolist(), strict=True)
        targets = [self.indices[tuple(sorted(self.monomials[i] + self.monomials[j]))] for i, j in pairs]
        return left, right, np.array(targets)

    def build_rescaling(self, symbol: int, center: float, radius: float) -> Array:
        """Return the matrix that substitutes center + radius * symbol in a row of coefficients."""
        matrix = np.zeros((self.size, self.size))
        for index, monomial in enumerate(self.monomials):
            count = monomial.count(symbol)
            others = tuple([other for other in monomial if other != symbol])
            for kept in range(count + 1):
                target = self.indices[tuple(sorted(others + (symbol,) * kept))]
                matrix[index, target] = math.comb(count, kept) * radius**kept * center ** (count - kept)
        return matrix


get_basis = cache(MonomialBasis)


class Algebra(Protocol):
    """Truncated multiplication of coefficient vectors, whose element 0 is the constant."""

    order: int

    def multiply_polynomials(self, left: Array, right: Array) -> tuple[Array, float]:
        """Return the product and a bound on the truncated terms. Rounding is the caller's to bound."""


class AffineAlgebra:
    order = 1

    def multiply_polynomials(self, left: Array, right: Array) -> tuple[Array, float]:
        product = left[0] * right + right[0] * left
        product[0] = left[0] * right[0]
        truncated = float(np.abs(left[1:]).sum() * np.abs(right[1:]).sum())
        if left is right:
            truncated = round_up(truncated / 2)
            product[0] += truncated
        return product, truncated


class SpaceTimeAlgebra:
    """Polynomials in time and the symbols of `basis`, flattened with the power of time as the major index."""

    def __init__(self, basis: MonomialBasis, time_degree: int) -> None:
        self.order = max(basis.degree, 3) + 1
        self._shape = time_degree + 1, basis.size
        self._left, self._right, targets = basis.products
        by_target = np.argsort(targets, kind="stable")
        self._left, self._right = self._left[by_target], self._right[by_target]
        self._starts = np.searchsorted(targets[by_target], np.arange(basis.size))
        powers, degrees = np.divmod(np.arange((time_degree + 1) * (basis.degree + 1)), basis.degree + 1)
        is_truncated = (powers[:, None] + powers > time_degree) | (degrees[:, None] + degrees > basis.degree)
        self._is_truncated = is_truncated.astype(float)
        self._by_degree = (basis.degrees[:, None] == np.arange(basis.degree + 1)).astype(float)

    def multiply_polynomials(self, left: Array, right: Array) -> tuple[Array, float]:
        left, right = left.reshape(self._shape), right.reshape(self._shape)
        left_norms, right_norms = np.abs(left) @ self._by_degree, np.abs(right) @ self._by_degree
        truncated = float(left_norms.ravel() @ self._is_truncated @ right_norms.ravel())
        left, right = left.take(self._left, axis=1), right.take(self._right, axis=1)
        products = left[0] * right
        for power in range(1, len(left)):
            products[power:] += left[power] * right[:-power]
        return np.add.reduceat(products, self._starts, axis=1).ravel(), truncated


get_algebra = cache(SpaceTimeAlgebra)


class TaylorModel(NamedTuple):
    coefficients: Array
    radius: float


def multiply_models(algebra: Algebra, left: TaylorModel, right: TaylorModel) -> TaylorModel:
    product, truncated = algebra.multiply_polynomials(left.coefficients, right.coefficients)
    left_norm, right_norm = float(np.abs(left.coefficients).sum()), float(np.abs(right.coefficients).sum())
    rounding = compute_gamma(len(product)) * left_norm * right_norm
    propagated = left.radius * (right_norm + right.radius) + right.radius * left_norm
    return TaylorModel(product, round_up(truncated + rounding + propagated))


def transform_model(model: TaylorModel, factor: FloatInterval, offset: FloatInterval) -> TaylorModel:
    """Enclose factor * model + offset."""
    slope, slope_radius = intervals.to_midpoint_radius(factor)
    shift, shift_radius = intervals.to_midpoint_radius(offset)
    coefficients = model.coefficients * slope
    coefficients[0] += shift
    norm = float(np.abs(model.coefficients).sum()) + model.radius
    radius = abs(slope) * model.radius + slope_radius * norm + shift_radius
    return TaylorModel(coefficients, round_up(radius + compute_gamma(0) * (abs(slope) * norm + abs(shift))))


def apply_function(
    algebra: Algebra, function: str, exponent: int, model: TaylorModel, domain: FloatInterval, image: FloatInterval
) -> TaylorModel:
    """Enclose a unary primitive. `domain` encloses its argument, and `image` its value."""
    if function in ("abs", "ramp"):
        return _relax_kink(-1.0 if function == "abs" else 0.0, model, domain)
    if function == "^" and exponent == 2:
        return multiply_models(algebra, model, model)
    if function == "sqrt" and domain[1] > 1e-100 and 8 * domain[0] < domain[1]:
        return _relax_square_root(model, domain)
    if function != "step":
        try:
            result = _expand_series(algebra, function, exponent, model, domain)
            if result.radius <= max(image[1] - image[0], 1e-12 * abs(image[0])):
                return result
        except EnclosureError:
            pass  # A derivative is unbounded on `domain`, as that of sqrt is at 0.
    return transform_model(model, (0.0, 0.0), image)


def _relax_kink(left_slope: float, model: TaylorModel, domain: FloatInterval) -> TaylorModel:
    """Enclose max(x, left_slope * x), which is convex, between its chord and the parallel through 0."""
    low, high = domain
    if low >= 0 or high <= 0:
        return model if low >= 0 else TaylorModel(model.coefficients * left_slope, model.radius * -left_slope)
    slope = min(max((high - left_slope * low) / (high - low), left_slope), 1.0)
    gap = round_up(max((1 - slope) * high, (left_slope - slope) * low))
    return transform_model(model, (slope, slope), (0.0, gap))


def _relax_square_root(model: TaylorModel, domain: FloatInterval) -> TaylorModel:
    """Enclose sqrt, which is concave, between its chord and the parallel tangent. It is steep near 0."""
    slope = 1 / (math.sqrt(domain[0]) + math.sqrt(domain[1]))
    gaps = [
        intervals.sum_products(intervals.square_root((end, end)), [((-slope, -slope), (end, end))]) for end in domain
    ]
    return transform_model(model, (slope, slope), (min(gaps)[0], round_up(0.25 / slope)))


def _expand_series(
    algebra: Algebra, function: str, exponent: int, model: TaylorModel, domain: FloatInterval
) -> TaylorModel:
    center = min(max(float(model.coefficients[0]), domain[0]), domain[1])
    offsets = intervals.add_intervals(domain, (-center, -center))
    order = algebra.order if offsets[1] - offsets[0] > 1e-7 * abs(center) + 1e-60 else 1

    def enclose_coefficient(argument: FloatInterval, index: int) -> FloatInterval:
        return intervals.enclose_taylor_coefficient(function, exponent, argument, index)

    remainder = intervals.multiply_intervals(
        enclose_coefficient(domain, order + 1), intervals.enclose_power(offsets, order + 1)
    )
    coefficients = [enclose_coefficient((center, center), index) for index in range(order + 1)]
    coefficients[0] = intervals.add_intervals(coefficients[0], remainder)
    offset = transform_model(model, (1.0, 1.0), (-center, -center))
    result = transform_model(offset, coefficients[-1], coefficients[-2])
    for coefficient in reversed(coefficients[:-2]):
        result = transform_model(multiply_models(algebra, result, offset), (1.0, 1.0), coefficient)
    return result
