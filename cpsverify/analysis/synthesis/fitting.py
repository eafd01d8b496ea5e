"""Fits a short formula between the boxes that are not proved safe.

Each cube is built by cutting off the nearest such box in turn (as in Deits and Tedrake, 2015), with a plane or a
quadric. Invariant: no cube meets a box that is not proved safe.
"""

import math
from collections.abc import Sequence
from fractions import Fraction
from itertools import combinations_with_replacement

import numpy as np
from numpy.typing import NDArray

from cpsverify.analysis.synthesis.axes import RegionAxis
from cpsverify.analysis.synthesis.formula import Cube
from cpsverify.arithmetic.polynomial import Coefficient, make_symbol
from cpsverify.arithmetic.sign_condition import SignCondition
from cpsverify.model.linear import LE
from cpsverify.util.budget import Budget

type Cell = tuple[tuple[Fraction, Fraction], ...]
type _Floats = NDArray[np.float64]

_MAX_CUBES, _MIN_CUBE_SHARE, _MAX_MERGING_LOSS = 8, 0.01, 0.02
_MIN_INEQUALITY_SHARE = 0.004
_DIRECTION_COUNT = 200
_MAX_SCORED_CELLS, _MAX_SCORED_SAMPLES = 200, 1000
_OFFSET_DIGITS = 4
_ROUNDING_MARGIN = 1e-12
_MAX_QUADRIC_DIMENSION, _QUADRIC_PENALTY = 4, 0.01
_FIT_RADII = (math.inf, *[0.5] * 6, *[0.25] * 12)
_NEWTON_STEPS, _RIDGE, _MIN_FEATURE_SCALE = 12, 1e-6, 1e-100


def get_shares(axes: Sequence[RegionAxis], root: Cell, cell: Cell) -> list[float]:
    """Return the share of each axis's interval that `cell` spans."""
    return [
        float((high - low + axis.is_integer) / width) if (width := end - start + axis.is_integer) else 1.0
        for axis, (start, end), (low, high) in zip(axes, root, cell, strict=True)
    ]


def _list_monomials(dimension: int) -> list[tuple[int, ...]]:
    """Each monomial is a tuple of axis indices. The linear ones come first."""
    degrees = (1, 2) if 1 < dimension <= _MAX_QUADRIC_DIMENSION else (1,)
    return [item for degree in degrees for item in combinations_with_replacement(range(dimension), degree)]


def _lift_points(points: _Floats) -> _Floats:
    """Return the value of each monomial at each point."""
    return np.column_stack([points[:, list(item)].prod(axis=1) for item in _list_monomials(points.shape[1])])


def _round_rows(rows: _Floats, digit_count: int) -> _Floats:
    scaled: _Floats = rows / np.abs(rows).max(axis=1, keepdims=True)
    return np.array([[float(f"{value:.{digit_count}g}") for value in row] for row in scaled]).reshape(rows.shape)


def _fit_separator(features: _Floats, is_bad: NDArray[np.bool_], weights: _Floats) -> _Floats:
    """Return the coefficients of a weighted logistic regression, without its intercept."""
    scales: _Floats = features.std(axis=0) + _MIN_FEATURE_SCALE
    design: _Floats = np.column_stack([(features - features.mean(axis=0)) / scales, np.ones(len(features))])
    coefficients, ridge = np.zeros(design.shape[1]), _RIDGE * weights.sum() * np.eye(design.shape[1])
    for _ in range(_NEWTON_STEPS):
        probabilities: _Floats = (1 + np.tanh(design @ coefficients / 2)) / 2
        hessian: _Floats = (design.T * (weights * probabilities * (1 - probabilities))) @ design + ridge
        gradient: _Floats = design.T @ (weights * (probabilities - is_bad)) + ridge @ coefficients
        coefficients -= np.linalg.solve(hessian, gradient)
    result: _Floats = coefficients[:-1] / scales
    # A term that moves the function by under a thousandth only lengthens the formula.
    result[np.abs(coefficients[:-1]) < 1e-3 * np.abs(coefficients[:-1]).max()] = 0
    return result


def _choose_directions(widths: _Floats, good: _Floats, bad: _Floats) -> _Floats:
    """Return the coefficients of the candidate functions: the axes, random planes, and planes and quadrics that
    separate the cells' centers locally. The largest coefficient of each is 1.
    """
    dimension, random = len(widths), np.random.default_rng(0)
    planes = _round_rows(random.normal(size=(_DIRECTION_COUNT * (dimension - 1), dimension)) / widths, 2)
    centers: _Floats = np.concatenate([good, bad]).mean(axis=2)
    is_bad, features = np.arange(len(centers)) >= len(good), _lift_points(centers)
    rows = [*np.eye(dimension), *-np.eye(dimension), *planes, *-planes]
    for radius in _FIT_RADII if dimension > 1 else ():
        distances: _Floats = np.linalg.norm((centers - random.choice(centers)) / widths, axis=1)
        for count in {dimension, features.shape[1]}:
            row = _fit_separator(features[:, :count], is_bad, np.exp(-((distances / radius) ** 2)))
            rows += list(_round_rows(row[None], 3)) if row.any() else []
    return np.array([np.pad(row, (0, features.shape[1] - len(row))) for row in rows])


def _compute_minima(directions: _Floats, cells: _Floats) -> _Floats:
    """Return a lower bound of each function on each cell, up to rounding, by its Taylor expansion at the center."""
    centers: _Floats = cells.mean(axis=2)
    radii: _Floats = (cells[:, :, 1] - cells[:, :, 0]) / 2
    monomials = _list_monomials(centers.shape[1])
    is_mixed = np.array([len(set(item)) == 2 for item in monomials])
    minima: _Floats = directions @ _lift_points(centers).T - np.abs(directions * is_mixed) @ _lift_points(radii).T
    for axis, radius in enumerate(radii.T):
        derivatives = [
            item.count(axis) * (centers[:, item[item[0] == axis]] if item[1:] else np.ones(len(centers)))
            for item in monomials
        ]
        slopes: _Floats = np.abs(directions @ np.array(derivatives))
        curvatures: _Floats = (directions @ np.array([item == (axis, axis) for item in monomials]))[:, None]
        # The parabola along this axis is least at its vertex or at the cell's edge.
        distances: _Floats = np.where(
            curvatures > 0, np.minimum(slopes / np.where(curvatures > 0, 2 * curvatures, 1), radius), radius
        )
        minima += (curvatures * distances - slopes) * distances
    return minima


def fit_cubes(
    axes: Sequence[RegionAxis], root: Cell, safe: list[Cell], others: list[Cell], budget: Budget
) -> list[Cube]:
    """Return cubes that cover much of `safe`. Once `budget` has run out, the first will do."""
    widths: _Floats = np.array([float(high - low) or 1.0 for low, high in root])
    bad: _Floats = np.array(others, dtype=float)
    good: _Floats = np.array(safe, dtype=float)
    directions = _choose_directions(widths, good, bad)
    # A row has one direction. `offsets` has the greatest short decimal that keeps each bad cell on the other side.
    magnitudes: _Floats = np.abs(np.array(root, dtype=float)).max(axis=1)[None]
    outer = _lift_points(magnitudes + widths)[0]
    minima: _Floats = _compute_minima(directions, bad) - _ROUNDING_MARGIN * (np.abs(directions) @ outer)[:, None]
    spreads: _Floats = np.abs(directions) @ (outer - _lift_points(magnitudes)[0])
    digits = _OFFSET_DIGITS - np.floor(np.log10(spreads)).astype(int)
    penalties: _Floats = _QUADRIC_PENALTY * directions[:, len(axes) :].any(axis=1)
    offsets = np.floor(minima * 10.0 ** digits[:, None])
    volumes = np.array([math.prod(get_shares(axes, root, cell)) for cell in safe])
    random = np.random.default_rng(0)
    chosen = good[random.choice(len(good), 4096, p=volumes / volumes.sum())]
    samples: _Floats = chosen[:, :, 0] + random.random(chosen.shape[:2]) * (chosen[:, :, 1] - chosen[:, :, 0])
    samples[:] = np.where([axis.is_integer for axis in axes], np.round(samples), samples)
    heights, is_uncovered = (
        directions @ _lift_points(samples).T * 10.0 ** digits[:, None],
        np.ones(len(samples), dtype=bool),
    )
    lowest: _Floats = offsets.min(axis=1)
    cubes: list[Cube] = []
    for _ in range(2 * _MAX_CUBES):
        is_late = bool(cubes) and not budget.get_remaining_seconds()
        if is_late or len(cubes) == _MAX_CUBES or is_uncovered.mean() < _MIN_CUBE_SHARE:
            break
        center: _Floats = samples[is_uncovered].mean(axis=0)
        distances: _Floats = np.linalg.norm((samples - center) / widths, axis=1)
        seed = int(np.argmin(np.where(is_uncovered, distances, np.inf)))
        below: _Floats = bad[:, :, 0] - samples[seed]
        above: _Floats = samples[seed] - bad[:, :, 1]
        gaps: _Floats = np.maximum(below, above).clip(0) / widths
        planes = _choose_planes(
            offsets, heights, penalties, seed, np.argsort(np.linalg.norm(gaps, axis=1)), is_uncovered
        )
        is_inside = np.all([heights[row] <= offset for row, offset in planes], axis=0)
        # One inequality that cuts off every bad cell is preferred, even if it keeps slightly less.
        shares: _Floats = (heights[:, is_uncovered] <= lowest[:, None]).mean(axis=1) - penalties
        if shares[best := int(shares.argmax())] >= (1 - _MAX_MERGING_LOSS) * is_inside[is_uncovered].mean():
            planes, is_inside = [(best, float(lowest[best]))], heights[best] <= lowest[best]
        if (is_inside & is_uncovered).mean() >= max(_MIN_CUBE_SHARE, _MIN_INEQUALITY_SHARE * len(planes)):
            bounds = [(directions[row], int(offset) * Fraction(10) ** -int(digits[row])) for row, offset in planes]
            cubes.append(tuple([SignCondition(LE, bound - _to_polynomial(axes, row)) for row, bound in bounds]))
        is_uncovered &= ~is_inside
        is_uncovered[seed] = False
    return cubes


def _choose_planes(
    offsets: _Floats,
    heights: _Floats,
    penalties: _Floats,
    seed: int,
    order: NDArray[np.intp],
    is_uncovered: NDArray[np.bool_],
) -> list[tuple[int, float]]:
    """Return (direction, offset) pairs that cut off every bad cell, and keep the `seed` and many uncovered samples."""
    planes: list[tuple[int, float]] = []
    is_cut, is_kept = np.zeros(offsets.shape[1], dtype=bool), is_uncovered.copy()
    for cell in order.tolist():
        if not is_cut[cell]:
            kept, uncut = _thin_out(is_kept, _MAX_SCORED_SAMPLES), _thin_out(~is_cut, _MAX_SCORED_CELLS)
            kept_counts = np.count_nonzero(heights[:, kept] <= offsets[:, [cell]], axis=1)
            cut_shares = (offsets[:, uncut] >= offsets[:, [cell]]).mean(axis=1)
            scores = kept_counts / max(len(kept), 1) + _MIN_CUBE_SHARE * cut_shares
            row = int(np.argmax(scores - penalties + 2 * (heights[:, seed] <= offsets[:, cell])))
            planes.append((row, float(offsets[row, cell])))
            is_cut |= offsets[row] >= offsets[row, cell]
            is_kept &= heights[row] <= offsets[row, cell]
    return _merge_planes(planes, offsets, heights[:, is_uncovered])


def _thin_out(mask: NDArray[np.bool_], max_count: int) -> NDArray[np.intp]:
    """Return at most `max_count` evenly spaced indices at which `mask` is true."""
    indices = np.flatnonzero(mask)
    return indices[:: len(indices) // max_count + 1]


def _merge_planes(planes: list[tuple[int, float]], offsets: _Floats, heights: _Floats) -> list[tuple[int, float]]:
    """Drop planes, and move the others inward until they cut off the same cells, while that loses few samples."""

    def count_inside(candidate: list[tuple[int, float]]) -> int:
        return int(np.all([heights[row] <= offset for row, offset in candidate], axis=0).sum())

    def drop_plane(position: int) -> list[tuple[int, float]]:
        rows, levels = map(np.array, zip(*planes[:position], *planes[position + 1 :], strict=True))
        shifts = (levels[:, None] - offsets[rows]) / (np.ptp(offsets[rows], axis=1, keepdims=True) + 1)
        owners = shifts.argmin(axis=0)
        pairs = enumerate(zip(rows.tolist(), levels, strict=True))
        return [(row, float(offsets[row, owners == owner].min(initial=level))) for owner, (row, level) in pairs]

    min_count = (1 - _MAX_MERGING_LOSS) * count_inside(planes)
    while (
        len(planes) > 1
        and count_inside(best := max(map(drop_plane, range(len(planes))), key=count_inside)) >= min_count
    ):
        planes = best
    return planes


def _to_polynomial(axes: Sequence[RegionAxis], direction: _Floats) -> Coefficient:
    monomials = (math.prod(make_symbol(axes[index].label) for index in item) for item in _list_monomials(len(axes)))
    pairs = zip(monomials, direction.tolist(), strict=True)
    return sum(Fraction(repr(weight)) * monomial for monomial, weight in pairs)
