"""Sets of states as polynomial zonotopes (Althoff, 2013).

A set is the image of symbols in [-1, 1] under a polynomial, plus a zonotope, plus a box. Each operation
returns a superset of the exact result, rounding errors included.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cpsverify.arithmetic.validated.intervals import FloatInterval, to_midpoint_radius
from cpsverify.arithmetic.validated.matrices import (
    Array,
    Indices,
    compute_gamma,
    require_bounded,
    round_up,
    sum_magnitudes,
)
from cpsverify.arithmetic.validated.taylor_models import MonomialBasis, get_basis
from cpsverify.kernel.ode.advice import Advisor


def to_box(low: Array, high: Array) -> list[FloatInterval]:
    """Pair up the ends, which may each be off by one rounding."""
    require_bounded(high - low)
    return list(zip(np.nextafter(low, -np.inf).tolist(), np.nextafter(high, np.inf).tolist(), strict=True))


def center_squares(rows: Array, basis: MonomialBasis) -> Array:
    """Rewrite the monomials whose range is [0, 1] as symbols in [-1, 1]. The constant is rounded."""
    if basis.degree < 2:
        return rows
    rows = rows.copy()
    rows[:, basis.squares] /= 2
    rows[:, 0] += rows[:, basis.squares].sum(axis=1)
    return rows


@dataclass(frozen=True)
class StateSet:
    """`matrix` has a row for each variable, and a column for each monomial of `basis` and each generator."""

    basis: MonomialBasis
    matrix: Array
    radius: Array

    @staticmethod
    def from_box(box: Sequence[FloatInterval]) -> StateSet:
        center, radius = np.array([to_midpoint_radius(interval) for interval in box]).T
        is_symbol = radius > 1e-14 * np.abs(center)
        matrix = np.column_stack([center, np.diag(radius)[:, is_symbol]])
        return StateSet(get_basis(int(is_symbol.sum()), 1), matrix, radius * ~is_symbol)

    @property
    def generators(self) -> Array:
        return self.matrix[:, self.basis.size :]

    @cached_property
    def norms(self) -> Array:
        return sum_magnitudes(self.matrix)

    @cached_property
    def box(self) -> list[FloatInterval]:
        rows = center_squares(self.matrix, self.basis)
        radius = round_up(sum_magnitudes(rows[:, 1:]) + self.radius + compute_gamma(self.basis.size) * self.norms)
        return to_box(rows[:, 0] - radius, rows[:, 0] + radius)

    def append_variables(self, box: Sequence[FloatInterval]) -> StateSet:
        """Add independent variables, each with a generator of its own."""
        if not box:
            return self
        center, radius = np.array([to_midpoint_radius(interval) for interval in box]).T
        row_count, column_count = self.matrix.shape
        matrix = np.zeros((row_count + len(box), column_count + len(box)))
        matrix[:row_count, :column_count], matrix[row_count:, 0] = self.matrix, center
        matrix[row_count:, column_count:] = np.diag(radius)
        return StateSet(self.basis, matrix, np.concatenate([self.radius, np.zeros(len(box))]))

    def keep_variables(self, count: int) -> StateSet:
        return StateSet(self.basis, self.matrix[:count], self.radius[:count])

    def absorb_radius(self, advisor: Advisor, is_nonlinear: bool) -> StateSet:
        """Return a set with no radius, and no more generators than the advisor allows."""
        generators = self.generators[:, self.generators.any(axis=0)]
        generators, error = reduce_generators(generators, advisor, is_nonlinear)
        radius = round_up(self.radius + error)
        matrix = np.hstack([self.matrix[:, : self.basis.size], generators, np.diag(radius)])
        return StateSet(self.basis, matrix, np.zeros_like(radius))

    def change_basis(self, columns: Indices, degree: int) -> StateSet:
        """Make symbols of the linear `columns`. A monomial that leaves the basis becomes a generator."""
        old, new = self.basis, get_basis(len(columns), max(degree, 1))
        if new is old and columns.tolist() == list(range(1, old.symbol_count + 1)):
            return self
        sources = {0: 0} | {int(column): index + 1 for index, column in enumerate(columns)}
        linear = {*range(1, old.symbol_count + 1), *range(old.size, self.matrix.shape[1])}
        if len(sources) <= len(columns) or not linear.issuperset(columns.tolist()):
            raise ValueError("the new symbols are not distinct linear columns")
        for index in range(old.symbol_count + 1, old.size):
            monomial = tuple(sorted([sources.get(symbol + 1, 0) - 1 for symbol in old.monomials[index]]))
            if monomial in new.indices:
                sources[index] = new.indices[monomial]
        polynomial = np.zeros((len(self.matrix), new.size))
        polynomial[:, list(sources.values())] = self.matrix[:, list(sources)]
        generators = np.delete(self.matrix, list(sources), axis=1)
        return StateSet(new, np.hstack([polynomial, generators]), self.radius)

    def restrict_column(self, column: int, low: float, high: float) -> StateSet:
        """Restrict the symbol or generator of a linear `column` to [low, high], a subset of [-1, 1]."""
        center, radius = to_midpoint_radius((low, high))
        matrix, size = self.matrix.copy(), self.basis.size
        if column < size and self.basis.degree > 1:
            matrix[:, :size] = matrix[:, :size] @ self.basis.build_rescaling(column - 1, center, radius)
        else:
            matrix[:, 0] += center * matrix[:, column]
            matrix[:, column] *= radius
        return StateSet(self.basis, matrix, round_up(self.radius + 4 * compute_gamma(size) * self.norms))


def reduce_generators(generators: Array, advisor: Advisor, is_nonlinear: bool) -> tuple[Array, Array]:
    """Enclose a zonotope in one with fewer generators, plus a box, whose radius is returned too.

    A generator g is factor * kept + residual: the kept one grows by |factor|, and the box by |residual|.
    """
    reduction = advisor.choose_reduction(generators, is_nonlinear)
    if reduction is None:
        return generators, np.zeros(len(generators))
    kept_columns, targets, factors = reduction
    kept = generators[:, kept_columns]
    reduced = kept * round_up(np.bincount(targets, np.abs(factors), len(kept_columns)))
    residual = sum_magnitudes(generators - kept[:, targets] * factors)
    return reduced, round_up(residual + compute_gamma(0) * sum_magnitudes(reduced))
