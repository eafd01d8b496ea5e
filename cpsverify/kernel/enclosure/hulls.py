"""Encloses pieces of zonotopes in one zonotope.

For any matrix G, a point of a piece is G times the piece's symbols plus a residual, and the residuals lie in a
parallelotope. Taking G from a typical piece keeps the dependence on the symbols, so a transversal crossing
loses only second-order terms. Taking G = 0 suits grazing contact and deep cuts. The smaller result is kept.
"""

import math
from math import inf

from cpsverify.kernel.enclosure.affine_forms import (
    AffineForm,
    bound_form,
    combine_forms,
    contract_domain,
    count_symbols,
    create_constant,
    create_form,
    create_symbol,
    eliminate_symbol,
    find_minimum,
    multiply_coefficients,
    restrict_symbols,
)
from cpsverify.kernel.enclosure.conditions import Piece, StateSet
from cpsverify.kernel.enclosure.scalars import Range, to_range
from cpsverify.kernel.enclosure.steps import replace_by_box

_EMPTY = Range(inf, -inf)
_TIME_WEIGHT = 1e-3


def to_piece(states: StateSet) -> Piece:
    return Piece(states, states.forms[:0], -1, states.forms[:0], -1)


def enclose_pieces(pieces: list[Piece], scales: list[float], tolerance: float) -> list[StateSet]:
    """Return one set that contains all `pieces`, or none if they are found to be empty."""
    box, nonempty = [_EMPTY] * len(scales), pieces[:0]
    for piece in pieces:
        bounds = [bound_form(form, piece.equations) for form in piece.states.forms]
        if all(value.low <= value.high for value in bounds):
            box = [value.join(bounds[row].meet(piece.states.box[row])) for row, value in enumerate(box)]
            nonempty = [*nonempty, piece]
    if not nonempty:
        return []
    if len(nonempty) == 1 and not nonempty[0].equations:
        forms = nonempty[0].states.forms
    else:
        forms = _enclose_by_shared_symbols(nonempty, scales)
        if any(form.radius > 0.5 * box[row].width + 0.1 * tolerance * scales[row] for row, form in enumerate(forms)):
            other = _enclose_by_parallelotope(nonempty, scales)
            if _estimate_volume(other, scales, tolerance) < _estimate_volume(forms, scales, tolerance):
                forms = other
    states = StateSet([_free_time_symbol(form, count_symbols(forms)) for form in forms], box)
    return [replace_by_box(states, [box[row].width < 0.5 * form.radius for row, form in enumerate(forms)])]


def _free_time_symbol(form: AffineForm, count: int) -> AffineForm:
    coefficients = [0.0] + [form.get_coefficient(symbol % count) for symbol in range(1, count + 1)]
    return AffineForm(form.center, coefficients, form.error, form.norm)


def _project_along_flow(piece: Piece, row: int) -> AffineForm:
    form = piece.states.forms[row]
    if piece.crossing < 0:
        return form
    equation = piece.equations[piece.crossing]
    return eliminate_symbol(form, equation, 0) if abs(equation.coefficients[0]) > 1e-4 * equation.norm else form


def _enclose_by_shared_symbols(pieces: list[Piece], scales: list[float]) -> list[AffineForm]:
    earlier, later = pieces[(len(pieces) - 1) // 2], pieces[len(pieces) // 2]
    shared = [
        create_form(
            0.0,
            combine_forms(0.5, _project_along_flow(earlier, row), 0.5, _project_along_flow(later, row)).coefficients,
            0.0,
        )
        for row in range(len(scales))
    ]
    domain = [_EMPTY] * count_symbols(shared)
    for piece in pieces:
        contracted = contract_domain(piece.equations, len(domain))
        domain = [value.join(other) for value, other in zip(domain, contracted, strict=True)]
    residuals = [
        [combine_forms(1.0, form, -1.0, shared[row]) for row, form in enumerate(piece.states.forms)] for piece in pieces
    ]
    enclosed = _enclose_rows(pieces, residuals, scales, len(domain))
    return [combine_forms(1.0, restrict_symbols(form, domain), 1.0, enclosed[row]) for row, form in enumerate(shared)]


def _enclose_by_parallelotope(pieces: list[Piece], scales: list[float]) -> list[AffineForm]:
    """An inequality that cuts the middle piece gives the first pair of faces."""
    cut = pieces[len(pieces) // 2].cut
    rows = [piece.states.forms + piece.normals[max(cut, 0) : cut + 1] for piece in pieces]
    return _enclose_rows(pieces, rows, scales, 1)[: len(scales)]


def _enclose_rows(
    pieces: list[Piece], rows: list[list[AffineForm]], scales: list[float], first_symbol: int
) -> list[AffineForm]:
    """Bound one row at a time, and subtract from the others their regression on it. `rows` is consumed."""
    for piece, forms in zip(pieces, rows, strict=True):
        for equation in piece.equations:
            # An orthogonal projection, after which the rows' centers and coefficients show their spread.
            length = multiply_coefficients(equation, equation) + 1e-200
            for row in range(len(forms)):
                forms[row] = combine_forms(
                    1.0, forms[row], -multiply_coefficients(forms[row], equation) / length, equation
                )
    count = len(rows[0])
    result = [create_constant(to_range(0.0))] * count
    priorities = [
        -_estimate_covariance(rows, row, row) / (scales[row] * scales[row]) if row < len(scales) else -inf
        for row in range(count)
    ]
    priorities[len(scales) - 1] *= _TIME_WEIGHT * _TIME_WEIGHT
    for symbol in range(first_symbol, first_symbol + count):
        pivot = find_minimum(priorities)
        priorities[pivot], bounds = inf, _EMPTY
        for piece, forms in zip(pieces, rows, strict=True):
            bounds = bounds.join(bound_form(forms[pivot], piece.equations))
        face = create_symbol(bounds if bounds.low <= bounds.high else to_range(0.0), symbol)
        result[pivot] = combine_forms(1.0, result[pivot], 1.0, face)
        variance = _estimate_covariance(rows, pivot, pivot)
        if variance > 1e-20 * (1e-100 + face.center * face.center) + 1e-4 * face.norm * face.norm:
            for row in range(count):
                if priorities[row] < inf:
                    factor = _estimate_covariance(rows, row, pivot) / variance
                    result[row] = combine_forms(1.0, result[row], factor, face)
                    for forms in rows:
                        forms[row] = combine_forms(1.0, forms[row], -factor, forms[pivot])
    return result


def _estimate_covariance(rows: list[list[AffineForm]], first: int, second: int) -> float:
    first_mean = sum(forms[first].center for forms in rows) / len(rows)
    second_mean = sum(forms[second].center for forms in rows) / len(rows)
    total = sum(
        (forms[first].center - first_mean) * (forms[second].center - second_mean)
        + multiply_coefficients(forms[first], forms[second]) / 3
        for forms in rows
    )
    return total / len(rows)


def _estimate_volume(forms: list[AffineForm], scales: list[float], tolerance: float) -> float:
    """Return the logarithm of the zonotope's volume times that of its bounding box, without `time`."""
    total, residuals = 0.0, forms[: len(forms) - 1]
    for row in range(len(residuals)):
        pivot, resolution = residuals[row], 0.1 * tolerance * scales[row]
        total += math.log(pivot.radius + resolution) + math.log(forms[row].radius + resolution)
        length = multiply_coefficients(pivot, pivot) + resolution * resolution
        for other in range(row + 1, len(residuals)):
            factor = multiply_coefficients(residuals[other], pivot) / length
            residuals[other] = combine_forms(1.0, residuals[other], -factor, pivot)
    return total
