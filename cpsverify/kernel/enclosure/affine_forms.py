"""Affine arithmetic (de Figueiredo and Stolfi, 2004), and linear programs over its symbols.

A list of forms is a zonotope. An equation is a form that is 0 at the points of interest.
"""

from dataclasses import dataclass
from math import inf

from cpsverify.kernel.enclosure.scalars import EPSILON, Ball, Range, inflate

_SMALLEST_PIVOT = 1e-9
_SIMPLEX_SWEEPS = 4


@dataclass(frozen=True)
class AffineForm:
    """`center`, plus `coefficients` times shared symbols in [-1, 1], plus at most `error`.

    Missing coefficients are 0. `norm` bounds the sum of their magnitudes.
    """

    center: float
    coefficients: list[float]
    error: float
    norm: float

    @property
    def radius(self) -> float:
        return inflate(self.norm + self.error)

    def get_coefficient(self, symbol: int) -> float:
        return self.coefficients[symbol] if symbol < len(self.coefficients) else 0.0

    def __neg__(self) -> AffineForm:
        return AffineForm(-self.center, [-value for value in self.coefficients], self.error, self.norm)

    def to_range(self) -> Range:
        return Ball(self.center, self.radius).to_range()

    def shift(self, offset: Ball) -> AffineForm:
        center = Ball(self.center, self.error) + offset
        return AffineForm(center.midpoint, self.coefficients, center.radius, self.norm)


def create_form(center: float, coefficients: list[float], error: float) -> AffineForm:
    return AffineForm(center, coefficients, error, inflate(sum(abs(value) for value in coefficients)))


def create_constant(value: Range) -> AffineForm:
    ball = value.to_ball()
    return AffineForm(ball.midpoint, [], ball.radius, 0.0)


def create_symbol(value: Range, symbol: int) -> AffineForm:
    ball = value.to_ball()
    return create_form(ball.midpoint, [0.0] * symbol + [ball.radius], 0.0)


def count_symbols(forms: list[AffineForm]) -> int:
    count = 1
    for form in forms:
        count = max(count, len(form.coefficients))
    return count


def combine_forms(left_weight: float, left: AffineForm, right_weight: float, right: AffineForm) -> AffineForm:
    if len(left.coefficients) < len(right.coefficients):
        left_weight, left, right_weight, right = right_weight, right, left_weight, left
    coefficients = [left_weight * value for value in left.coefficients]
    for symbol, value in enumerate(right.coefficients):
        coefficients[symbol] += right_weight * value
    size = abs(left_weight) * (abs(left.center) + left.norm) + abs(right_weight) * (abs(right.center) + right.norm)
    error = inflate(abs(left_weight) * left.error + abs(right_weight) * right.error + 2 * EPSILON * size)
    return create_form(left_weight * left.center + right_weight * right.center, coefficients, error)


def multiply_forms(left: AffineForm, right: AffineForm) -> AffineForm:
    product = combine_forms(
        right.center, left, left.center, AffineForm(0.0, right.coefficients, right.error, right.norm)
    )
    return product.shift(Ball(0.0, inflate(left.radius * right.radius)))


def multiply_coefficients(left: AffineForm, right: AffineForm) -> float:
    """Return the inner product, approximately."""
    count = min(len(left.coefficients), len(right.coefficients))
    return sum(left.coefficients[symbol] * right.coefficients[symbol] for symbol in range(count))


def restrict_symbols(form: AffineForm, domain: list[Range]) -> AffineForm:
    """Rescale each symbol so that [-1, 1] stands for its part of `domain`."""
    center, coefficients = Ball(form.center, form.error), form.coefficients[:]
    for symbol, value in enumerate(form.coefficients):
        if domain[symbol].width < 2:
            ball = domain[symbol].to_ball()
            center = center.add_product(Ball(value, 0.0), Ball(ball.midpoint, EPSILON))
            coefficients[symbol] = value * ball.radius
    return create_form(center.midpoint, coefficients, center.radius)


def contract_domain(equations: list[AffineForm], count: int) -> list[Range]:
    """Bound each of the first `count` symbols, by one equation at a time."""
    domain = [Range(-1.0, 1.0)] * count
    for equation in equations:
        # Each symbol's term can move from its extreme by at most the distance from the form's extreme to 0.
        slack = inflate(equation.radius - abs(equation.center) + 2 * EPSILON * equation.radius)
        for symbol, value in enumerate(equation.coefficients[:count]):
            if 0 <= slack < 2 * abs(value):
                limit = inflate(slack / abs(value)) - 1 + 2 * EPSILON
                is_upper_bound = (value > 0) == (equation.center > 0)
                domain[symbol] = domain[symbol].meet(Range(-1.0, limit) if is_upper_bound else Range(-limit, 1.0))
    return domain


def eliminate_symbol(form: AffineForm, equation: AffineForm, symbol: int) -> AffineForm:
    return combine_forms(1.0, form, -form.get_coefficient(symbol) / equation.coefficients[symbol], equation)


def _find_pivot(objective: AffineForm, equation: AffineForm) -> int:
    """Return the symbol whose elimination gives the least upper bound, which is a weighted median; or -1."""
    weights = [abs(value) for value in equation.coefficients]
    smallest, target = _SMALLEST_PIVOT * equation.norm, (equation.norm + equation.center) / 2
    ratios = [
        objective.get_coefficient(symbol) / value if abs(value) > smallest else inf
        for symbol, value in enumerate(equation.coefficients)
    ]
    low, high, pivot = -inf, inf, -1
    while True:
        heaviest = 0.0
        for symbol, (weight, ratio) in enumerate(zip(weights, ratios, strict=True)):
            if weight > heaviest and low < ratio < high:
                heaviest, pivot = weight, symbol
        if heaviest == 0:
            return pivot
        below, through = 0.0, 0.0
        for weight, ratio in zip(weights, ratios, strict=True):
            below += weight if ratio < ratios[pivot] else 0.0
            through += weight if ratio <= ratios[pivot] else 0.0
        if below > target:
            high = ratios[pivot]
        elif through < target:
            low = ratios[pivot]
        else:
            return pivot


def maximize_form(objective: AffineForm, equations: list[AffineForm]) -> float:
    """Return an upper bound of `objective` on `equations`, or -inf if they are found to have no solution.

    This is the simplex method of Barrodale and Roberts (1973). Each pivot gives a valid bound.
    """
    bound, rows = objective.to_range().high, equations[:]
    for _ in range(_SIMPLEX_SWEEPS):
        previous = bound
        for index in range(len(rows)):
            equation = rows[index]
            if abs(equation.center) > equation.radius:
                return -inf
            pivot = _find_pivot(objective, equation)
            if pivot >= 0:
                objective = eliminate_symbol(objective, equation, pivot)
                bound = min(bound, objective.to_range().high)
                for other in range(len(rows)):
                    if other != index:
                        rows[other] = eliminate_symbol(rows[other], equation, pivot)
        if len(rows) < 2 or previous - bound <= 1e-3 * objective.radius:
            break
    return bound


def bound_form(form: AffineForm, equations: list[AffineForm]) -> Range:
    """The ends are in reverse order if `equations` are found to have no solution."""
    if not equations or form.norm <= form.error:
        return form.to_range()
    return Range(-maximize_form(-form, equations), maximize_form(form, equations))


def reduce_order(forms: list[AffineForm], scales: list[float], capacity: int) -> list[AffineForm]:
    """Turn errors into symbols, and the least significant symbols past `capacity` into errors (Girard, 2005).

    The results have equally many coefficients. Symbol 0 stays, and the others keep their indices if they can.
    """
    count = count_symbols(forms)
    sources, errors = [symbol for symbol in range(count)], [form.error for form in forms]  # noqa: C416
    if count + len(forms) > capacity:
        scores = _score_symbols(forms, scales, count)
        for _ in range(count + len(forms) - capacity):
            dropped = find_minimum(scores)
            scores[dropped], sources[dropped] = inf, -1
            for row, form in enumerate(forms):
                errors[row] += abs(form.get_coefficient(dropped))
    # A source of `count + row` stands for that row's error.
    unplaced = [source for source in sources[capacity:] if source >= 0] + [
        count + row
        for row, form in enumerate(forms)
        if errors[row] > 0.01 * form.norm + 1e-12 * (abs(form.center) + scales[row])
    ]
    sources, placed = sources[:capacity], 0
    for symbol in range(len(sources)):
        if sources[symbol] < 0 and placed < len(unplaced):
            sources[symbol] = unplaced[placed]
            placed += 1
    sources = sources + unplaced[placed:]
    return [_permute_symbols(form, sources, count + row, inflate(errors[row])) for row, form in enumerate(forms)]


def _score_symbols(forms: list[AffineForm], scales: list[float], count: int) -> list[float]:
    totals, largest = [0.0] * count, [0.0] * count
    for row, form in enumerate(forms):
        weight = 1 / scales[row]
        for symbol, value in enumerate(form.coefficients):
            totals[symbol] += weight * abs(value)
            largest[symbol] = max(largest[symbol], weight * abs(value))
    return [inf] + [totals[symbol] - 0.9 * largest[symbol] for symbol in range(1, count)]


def _permute_symbols(form: AffineForm, sources: list[int], error_source: int, error: float) -> AffineForm:
    coefficients = [0.0] * len(sources)
    for symbol, source in enumerate(sources):
        if source == error_source:
            coefficients[symbol], error = error, 0.0
        elif source >= 0:
            coefficients[symbol] = form.get_coefficient(source)
    return create_form(form.center, coefficients, error)


def find_minimum(values: list[float]) -> int:
    """Return the index of the first least value."""
    best, least = 0, inf
    for index, value in enumerate(values):
        if value < least:
            best, least = index, value
    return best
