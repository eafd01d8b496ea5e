"""Proposes polynomial solutions of a nonlinear ODE, in time and in the symbols of a set of states.

Sample points of the set are integrated by Gauss collocation, which is stable on stiff systems, and their
increments are fitted by least squares.
"""

from functools import cache

import numpy as np

from cpsverify.arithmetic.validated.intervals import EnclosureError
from cpsverify.arithmetic.validated.matrices import Array
from cpsverify.arithmetic.validated.taylor_models import MonomialBasis
from cpsverify.engines.ode.sampling import get_evaluator
from cpsverify.kernel.ode.flows.vector_fields import VectorField
from cpsverify.kernel.ode.state_sets import StateSet

TIME_DEGREE = 5
_MAX_NEWTON_ITERATIONS = 12
# Samples near the center make the fit approach the Taylor polynomial, whose defect the kernel bounds best.
_SMOOTH_SAMPLE_RADIUS = 0.3


@cache
def _get_integration_matrices() -> tuple[Array, Array]:
    """Map derivatives at the Gauss nodes to the integral from -1: at the nodes, and as monomial coefficients."""
    powers = np.arange(1, TIME_DEGREE + 1)
    nodes = np.linalg.eigvalsh(np.diag(powers[:-1] / np.sqrt(4 * powers[:-1] ** 2 - 1), -1))
    integrated = np.linalg.inv(np.vander(nodes, increasing=True)) / powers[:, None]
    coefficients = np.vstack([-((-1.0) ** powers) @ integrated, integrated])
    return np.vander(nodes, TIME_DEGREE + 1, increasing=True) @ coefficients, coefficients


@cache
def _get_fit(basis: MonomialBasis, radius: float) -> tuple[Array, Array]:
    """Return the monomials' values at symmetric quasi-random points, and the least-squares inverse."""
    roots = np.sqrt([number for number in range(2, 400) if all(number % factor for factor in range(2, number))])
    half = np.cos(np.pi * (np.outer(np.arange(1, basis.size + 3), roots[: basis.symbol_count]) % 1))
    points = np.vstack([half, -half]) if basis.symbol_count else half[:1]
    values = np.ones((basis.size, len(points)))
    for index, monomial in enumerate(basis.monomials[1:], 1):
        values[index] = values[basis.indices[monomial[:-1]]] * points[:, monomial[-1]]
    scales = radius ** basis.degrees.astype(float)
    return values * scales[:, None], np.linalg.solve(values @ values.T, values).T / scales


def has_kink(field: VectorField) -> bool:
    return any(instruction.operator in ("abs", "ramp") for instruction in field.program.instructions)


def approximate_solution(field: VectorField, states: StateSet, duration: float, tolerance: Array) -> Array:
    """Return coefficients by power of the scaled time, variable and monomial. The inputs are 0."""
    evaluate, count = get_evaluator(field.program), len(field.variables)
    monomials, fit = _get_fit(states.basis, 1.0 if has_kink(field) else _SMOOTH_SAMPLE_RADIUS)
    to_nodes, to_coefficients = (matrix * (duration / 2) for matrix in _get_integration_matrices())
    polynomial = states.matrix[:, : states.basis.size]
    _, jacobian = evaluate.estimate_jacobian(np.append(polynomial[:, 0], np.zeros(len(field.inputs))))
    size = count * TIME_DEGREE
    coupling = (jacobian[:, None, :count, None] * to_nodes[None, :, None, :]).reshape(size, size)
    try:
        newton = np.linalg.inv(np.eye(size) - coupling)
    except np.linalg.LinAlgError:
        raise EnclosureError("the enclosure grows without bound") from None
    starts = (polynomial @ monomials)[:, None, :]
    points = np.zeros((count + len(field.inputs), TIME_DEGREE, starts.shape[2]))
    slopes = np.zeros_like(points[:count])
    for _ in range(_MAX_NEWTON_ITERATIONS):
        points[:count] = starts + to_nodes @ slopes
        residual = evaluate(points.reshape(len(points), -1)).reshape(size, -1) - slopes.reshape(size, -1)
        correction = (newton @ residual).reshape(slopes.shape)
        slopes += correction
        if (np.abs(correction).max(axis=(1, 2)) * duration <= tolerance).all():
            break
    else:
        if not (np.abs(correction).max(axis=(1, 2)) * duration <= 100 * tolerance).all():
            raise EnclosureError("the enclosure grows without bound")
    solution: Array = (to_coefficients @ (slopes @ fit)).transpose(1, 0, 2).copy()
    solution[0] += polynomial
    return solution
