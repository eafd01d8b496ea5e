"""Heuristics on zonotopes: order reduction, Lagrange multipliers, and the orientation of hulls."""

from collections.abc import Sequence

import numpy as np

from cpsverify.arithmetic.validated.matrices import Array, Indices, sum_magnitudes
from cpsverify.kernel.ode.advice import Frame
from cpsverify.kernel.ode.regions import Region

_NEGLIGIBLE = 1e-9
_WIDTH_FLOOR = 0.02


def choose_reduction(generators: Array, scale: Array, limit: int) -> tuple[Indices, Indices, Array] | None:
    """Keep up to `limit` / 2 generators. Another joins a nearly parallel one if that costs less than a box.

    The cost of a box is Girard's (2005): the 1-norm less the maximum norm.
    """
    count, total = generators.shape
    if total <= 3 * count:
        return None
    scaled = generators / scale[:, None]
    magnitudes = np.abs(scaled)
    sizes = magnitudes.sum(axis=0)
    costs = sizes - magnitudes.max(axis=0)
    is_significant = sizes > _NEGLIGIBLE * sizes.max()
    if total <= limit and 2 * is_significant.sum() > total:
        return None
    if is_significant.sum() <= limit:
        kept = np.flatnonzero(is_significant)
    else:
        # Systematic sampling keeps every costly generator, and spreads the rest over families of small ones.
        weights = np.sqrt(costs) + 1e-150
        cumulative = np.cumsum(weights)
        sampled = np.searchsorted(cumulative, (np.arange(limit // 4) + 0.5) * (cumulative[-1] / (limit // 4)))
        is_kept = np.zeros(total, dtype=bool)
        is_kept[sampled] = is_kept[np.argsort(-costs)[: limit // 4]] = True
        kept = np.flatnonzero(is_kept)
    if not len(kept):
        return None
    lengths = np.sqrt((scaled[:, kept] ** 2).sum(axis=0)) + 1e-150
    projections = (scaled[:, kept] / lengths).T @ scaled
    targets = np.abs(projections).argmax(axis=0)
    factors = projections[targets, np.arange(total)] / lengths[targets]
    factors *= 2 * np.abs(scaled - scaled[:, kept[targets]] * factors).sum(axis=0) < costs
    targets[kept], factors[kept] = np.arange(len(kept)), 1
    return kept, targets, factors


def find_multipliers(objectives: Array, constraints: Array, is_allowed: Array | None) -> Array:
    """Minimize each row's upper bound by coordinate descent. Each line search is a weighted median."""
    multipliers = np.zeros((len(objectives), len(constraints)))
    residual, rows = objectives[:, 1:].copy(), np.arange(len(objectives))
    order = np.argsort(np.abs(constraints[:, -len(constraints) :]).sum(axis=1) / sum_magnitudes(constraints[:, 1:]))
    for index in order.tolist() * min(len(constraints), 3):
        constraint = constraints[index, 1:]
        weights = np.abs(constraint)
        columns = np.flatnonzero(weights > 1e-9 * weights.max())
        if not len(columns):
            continue
        breakpoints = residual[:, columns] / constraint[columns]
        ranks = breakpoints.argsort(axis=1)
        threshold = (weights.sum() + constraints[index, 0]) / 2
        median = np.minimum((weights[columns][ranks].cumsum(axis=1) < threshold).sum(axis=1), len(columns) - 1)
        change = breakpoints[rows, ranks[rows, median]]
        if is_allowed is not None:
            change *= is_allowed[:, index]
        multipliers[:, index] += change
        residual -= change[:, None] * constraint
    return multipliers


def choose_smallest(matrices: Sequence[Array]) -> int:
    """Compare zonotopes by a volume along the coordinate axes and along their own principal axes."""
    widths = np.array([sum_magnitudes(matrix[:, 1:]) for matrix in matrices])
    scale = widths.min(axis=0) + 0.01 * widths.max(axis=0) + _NEGLIGIBLE * np.abs(matrices[0][:, 0]) + 1e-12
    volumes = []
    for matrix, own_widths in zip(matrices, widths, strict=True):
        scaled = matrix[:, 1:] / scale[:, None]
        principal = sum_magnitudes(np.linalg.eigh(scaled @ scaled.T)[1].T @ scaled)
        volumes.append(2 * np.log(own_widths / scale + _WIDTH_FLOOR).sum() + np.log(principal + _WIDTH_FLOOR).sum())
    return int(np.argmin(volumes))


def choose_projection(matrix: Array, constraints: Array) -> Array:
    """For each constraint in turn: ignore it, project by least squares, or eliminate its largest generator."""
    count = len(matrix)
    joint = np.vstack([matrix, constraints])
    multipliers = np.zeros((len(joint), len(constraints)))
    slacks = np.abs(constraints[:, -len(constraints) :]).sum(axis=1) / (sum_magnitudes(constraints[:, 1:]) + 1e-150)
    for index in np.argsort(slacks).tolist():
        constraint = joint[count + index].copy()
        weights = constraint[1 : -len(constraints)]
        if not weights.any():
            continue
        candidates = [np.zeros(len(joint)), joint[:, 1:] @ constraint[1:] / (constraint[1:] @ constraint[1:])]
        for column in np.argsort(-np.abs(weights))[:3].tolist():
            if abs(weights[column]) > 0.05 * np.abs(weights).max():
                candidates.append(joint[:, column + 1] / weights[column])
        factors = candidates[
            choose_smallest([joint[:count] - np.outer(choice[:count], constraint) for choice in candidates])
        ]
        multipliers += np.outer(factors, np.eye(len(constraints))[index] - multipliers[count + index])
        joint -= np.outer(factors, constraint)
    return multipliers[:count]


def _project_along_flow(region: Region) -> Array:
    """If a constraint is nearly an equation, eliminate time from it, which linearizes the Poincare map."""
    matrix, time = region.states.matrix, region.states.basis.size
    for constraint in region.constraints:
        slack = np.abs(constraint[-len(region.constraints) :]).sum()
        if time < len(constraint) - len(region.constraints) and slack < 0.3 * abs(constraint[time]):
            projected: Array = matrix - np.outer(matrix[:, time] / constraint[time], constraint)
            return projected
    return matrix


def propose_frames(regions: Sequence[Region]) -> list[Frame]:
    """Propose a box, a principal-axis parallelotope, and one around the middle region's polynomial."""
    boxes = np.array([region.tight_box for region in regions])
    centers = boxes.mean(axis=2).T
    low, high = boxes[..., 0].min(axis=0), boxes[..., 1].max(axis=0)
    center, scale = (low + high)[:, None] / 2, high - low + 1e-7 * np.abs(high) + 1e-12
    projected = list(map(_project_along_flow, regions))

    def find_normals(columns: list[Array]) -> Array:
        scaled = np.hstack(columns) / scale[:, None]
        normals: Array = np.linalg.eigh(scaled @ scaled.T)[1].T / scale
        return normals

    offsets = centers - centers.mean(axis=1, keepdims=True)
    frames = [
        Frame(center, np.eye(len(center))),
        Frame(center, find_normals([2 * offsets, *[matrix[:, 1:] for matrix in projected]])),
    ]
    basis = regions[0].states.basis
    if basis.size > 1 and all(region.states.basis is basis for region in regions):
        polynomial = projected[len(projected) // 2][:, : basis.size]
        residuals = [np.hstack([matrix[:, : basis.size] - polynomial, matrix[:, basis.size :]]) for matrix in projected]
        frames.append(Frame(polynomial, find_normals(residuals)))
    return frames
