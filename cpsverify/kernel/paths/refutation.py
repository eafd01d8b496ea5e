"""Shows that a path is infeasible, in floating-point arithmetic with bounded errors.

Invariant: each solution of a path has each slot within its range. A range's end is infinite or below MAX_MAGNITUDE.
Each end of a coefficient's range is 0, infinite, or correctly rounded and from 1e-100 to 1e100 in magnitude.
A comparison with NaN refutes nothing.
"""

import math
from dataclasses import dataclass

from cpsverify.kernel.enclosure.scalars import MAX_MAGNITUDE, Range, inflate, round_down, round_up, to_range
from cpsverify.kernel.paths.graphs import MAX_ROWS, Graph, Step, Term

_SUM_ERROR = 2.0**-40
"""Over 30 times the relative error of a sum of MAX_SLOTS rounded products, and of a division after it."""
_UNDERFLOW = 1e-200
_ZERO = Range(0.0, 0.0)
_UNBOUNDED = Range(-math.inf, math.inf)


@dataclass
class StepRanges:
    """The ranges of the slots that `step` reads, and of the `state` after it."""

    step: Step
    slots: list[Range]
    state: list[Range]


@dataclass
class Coefficients:
    """`rounded` has the ends of each coefficient, `midpoints` an estimate, and `enclosures` a range that contains it.

    An alias is 0 for an integer that its ends equal. Otherwise it is k + 1 if the coefficient equals the one at index
    k, or -(k + 1) if it equals its negation.
    """

    rounded: list[Range]
    midpoints: list[float]
    enclosures: list[Range]
    aliases: list[int]


def create_coefficients(ends: list[float], aliases: list[int]) -> Coefficients:
    rounded = [Range(ends[2 * index], ends[2 * index + 1]) for index in range(len(aliases))]
    enclosures = [
        Range(round_down(value.low), round_up(value.high)) if alias else value
        for value, alias in zip(rounded, aliases)  # noqa: B905  # Compiled code checks the lengths.
    ]
    return Coefficients(rounded, [(value.low + value.high) / 2 for value in rounded], enclosures, aliases)


def _get_least_product(weight: Range, value: Range) -> float:
    if weight.low > 0:
        return value.low * (weight.low if value.low >= 0 else weight.high)
    if weight.high < 0:
        return value.high * (weight.high if value.high <= 0 else weight.low)
    return 0.0 if weight.low == 0 and weight.high == 0 else -weight.magnitude * value.magnitude


def _bound_remainder(
    bound: float, sign: float, terms: list[Term], skipped_slot: int, slots: list[Range], coefficients: list[Range]
) -> float:
    """Return an upper bound of `bound - sign * sum(terms)`, without the term of `skipped_slot`. It may be NaN."""
    total, magnitude = bound, abs(bound)
    for term in terms:
        if term.slot != skipped_slot:
            value = slots[term.slot]
            product = _get_least_product(coefficients[term.coefficient], value if sign > 0 else -value)
            total -= product
            magnitude += abs(product)
    return total + (magnitude * _SUM_ERROR + _UNDERFLOW)


def propagate_ranges(ranges: StepRanges, previous_state: list[Range], coefficients: list[Range]) -> bool:
    """Compute `ranges` from its step's rows. Return False if those have no solution."""
    step, slots = ranges.step, ranges.slots
    for slot in range(len(previous_state) + step.variable_count):
        slots[slot] = previous_state[slot] if slot < len(previous_state) else _UNBOUNDED
    has_new_end = True
    while has_new_end:
        has_new_end = False
        for row in step.rows:
            bound = coefficients[row.bound].high
            if not row.terms and bound < 0:
                return False
            for term in row.terms:
                weight, old = coefficients[term.coefficient], slots[term.slot]
                remainder = _bound_remainder(bound, 1.0, row.terms, term.slot, slots, coefficients)
                if weight.low > 0:
                    high = remainder / (weight.low if remainder >= 0 else weight.high)
                    if high < old.high and abs(high) < MAX_MAGNITUDE:
                        slots[term.slot] = Range(old.low, high)
                        has_new_end = has_new_end or old.high == math.inf
                elif weight.high < 0:
                    low = remainder / (weight.high if remainder >= 0 else weight.low)
                    if low > old.low and abs(low) < MAX_MAGNITUDE:
                        slots[term.slot] = Range(low, old.high)
                        has_new_end = has_new_end or old.low == -math.inf
                if slots[term.slot].low > slots[term.slot].high:
                    return False
    for slot in range(len(previous_state)):
        ranges.state[slot] = slots[slot]
    for update in step.updates:
        constant = coefficients[update.constant]
        low = -_bound_remainder(-constant.low, 1.0, update.terms, -1, slots, coefficients)
        high = _bound_remainder(constant.high, -1.0, update.terms, -1, slots, coefficients)
        ranges.state[update.slot] = Range(
            low if abs(low) < MAX_MAGNITUDE else -math.inf, high if abs(high) < MAX_MAGNITUDE else math.inf
        )
    return True


def check_multipliers(
    graph: Graph, path: list[StepRanges], multipliers: list[tuple[int, float]], coefficients: Coefficients
) -> bool:
    """Return True if the rows of `path`, each identified in `multipliers`, sum to a contradiction (Farkas, 1902).

    Going backwards, the sum is `weights * slots <= bounds * coefficients`. Rounding leaves a small weight on each
    step's variables, whose effect their ranges limit (Neumaier and Shcherbina, "Safe bounds in linear and mixed-integer
    linear programming", 2004). Sums of small integers are exact, so aliases cancel, and the sum may be 0 < 0.
    Raises ArithmeticError at an overflow.
    """
    weights, updated = [_ZERO] * graph.slot_count, [_ZERO] * graph.state_count
    bounds, residue, is_strict = [_ZERO] * len(coefficients.aliases), 0.0, False
    for offset in range(len(path)):
        depth = len(path) - 1 - offset
        step = path[depth].step
        for update in step.updates:
            updated[update.slot] = weights[update.slot]
            weights[update.slot] = _ZERO
        for update in step.updates:
            if (weight := updated[update.slot]).magnitude != 0:
                _add_terms(weights, weight, update.terms, coefficients)
                _add_bound(bounds, -weight, update.constant, coefficients)
        for identifier, multiplier in multipliers:
            if identifier // MAX_ROWS == depth and 0 < multiplier < MAX_MAGNITUDE:
                row = step.rows[identifier % MAX_ROWS]
                _add_terms(weights, to_range(multiplier), row.terms, coefficients)
                _add_bound(bounds, to_range(multiplier), row.bound, coefficients)
                is_strict = is_strict or row.is_strict
        for slot in range(graph.state_count, graph.state_count + step.variable_count):
            if weights[slot].magnitude != 0:
                residue += inflate(weights[slot].magnitude * path[depth].slots[slot].magnitude)
                weights[slot] = _ZERO
    total = _ZERO
    for index, factor in enumerate(bounds):
        total += _multiply_ranges(factor, coefficients.enclosures[index])
    return inflate(residue) < -total.high or (is_strict and residue == 0 and total.high <= 0)


def _multiply_ranges(factor: Range, coefficient: Range) -> Range:
    if factor.magnitude == 0 or coefficient.magnitude == 0:
        return _ZERO
    if not coefficient.magnitude < MAX_MAGNITUDE:
        raise ArithmeticError("a coefficient is too large")
    return factor * coefficient


def _add_terms(weights: list[Range], factor: Range, terms: list[Term], coefficients: Coefficients) -> None:
    for term in terms:
        weights[term.slot] += _multiply_ranges(factor, coefficients.enclosures[term.coefficient])


def _add_bound(bounds: list[Range], factor: Range, index: int, coefficients: Coefficients) -> None:
    if (alias := coefficients.aliases[index]) < 0:
        bounds[-alias - 1] -= factor
    else:
        bounds[alias - 1 if alias else index] += factor
