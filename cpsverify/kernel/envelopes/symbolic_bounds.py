"""Interval arithmetic whose ends are polynomials in a proof's symbols.

Invariant: each result is a bound wherever the recorded `conditions` hold. Every symbol made here is defined
at all values, so a condition may be tested anywhere.
"""

from collections.abc import Callable, Iterable, Mapping
from fractions import Fraction
from hashlib import sha256
from math import inf
from typing import NamedTuple

from cpsverify.arithmetic.polynomial import Coefficient, Polynomial, get_terms, make_symbol
from cpsverify.arithmetic.sign_condition import SignCondition
from cpsverify.kernel.ode.conditions import Bounds, Case
from cpsverify.kernel.parametric.farkas import require
from cpsverify.lowering.symbolic.evaluator import SymbolicEvaluator
from cpsverify.lowering.symbolic.operators import Operator
from cpsverify.model.linear import LE, LT
from cpsverify.model.real_terms import ONE, Application, RealTerm, get_read_variables, to_term

_LEAST_DIVISOR = Fraction(1, 2**20)
_MAX_EXPONENT = 600
_MAX_POWER = 8


class Band(NamedTuple):
    low: Coefficient
    high: Coefficient

    def orient(self, sign: int) -> Band:
        """Return the band of `sign` times the value."""
        return self if sign > 0 else Band(-self.high, -self.low)


type Box = Mapping[str, Band]
type Expansion = dict[RealTerm, Coefficient]
"""A sum of terms of the state, with coefficients in the parameters. ONE has the constant."""

INPUT_BAND = Band(-1, 1)


class BoundArithmetic:
    """`get_sign` gives a value's sign at the proof's seed, which selects branches and is not trusted.

    `branches` has the outcome of each such test, so the same steps are taken wherever they hold.
    """

    def __init__(self, evaluator: SymbolicEvaluator, get_sign: Callable[[Coefficient], int | None]) -> None:
        self._evaluator, self._symbols, self._get_sign = evaluator, evaluator.symbols, get_sign
        self.conditions: dict[SignCondition, None] = {}
        self.branches: dict[SignCondition, None] = {}
        self._maxima: dict[frozenset[Coefficient], Coefficient] = {}
        self._products: dict[tuple[Band, Band], Band] = {}

    def is_nonnegative(self, value: Coefficient) -> bool:
        """Whether the declared ranges imply it."""
        return self._symbols.get_interval(value)[0] >= 0

    def assume(self, condition: SignCondition) -> None:
        if not self._symbols.is_implied_by_intervals(condition):
            require(isinstance(condition.value, Polynomial), "a condition of the envelopes is false at all values")
            self.conditions[condition] = None

    def assume_any(self, alternatives: Iterable[SignCondition]) -> None:
        """Record that one of the inequalities `alternatives` holds."""
        possible = [item for item in alternatives if self._symbols.get_interval(item.value)[1] >= 0]
        if not any(map(self._symbols.is_implied_by_intervals, possible)):
            possible = [item for item in possible if self._symbols.get_interval(item.value)[1] > 0]
            require(bool(possible), "the envelopes do not exclude a state at any values")
            self.assume(
                SignCondition(LT, self.take_max(*[item.value for item in possible])) if possible[1:] else possible[0]
            )

    def try_positive(self, value: Coefficient) -> bool:
        """Return whether `value` is clearly positive at the seed, and if so assume it."""
        low, high = self._symbols.get_interval(excess := value - _LEAST_DIVISOR)
        if low > 0 or high <= 0:
            return low > 0
        is_positive = self._get_sign(excess) == 1
        self.branches[SignCondition(LT, excess) if is_positive else SignCondition(LE, -excess)] = None
        if is_positive:
            self.assume(SignCondition(LT, excess))
        return is_positive

    def _define(self, operator: Operator, *operands: Coefficient) -> Polynomial:
        """A name that spelled out the definition would grow exponentially with its depth."""
        digest = sha256(f"{operator}{operands}".encode()).hexdigest()[:24]
        return self._symbols.apply_operator(operator, operands, f"{operator.name.lower()}:{digest}")

    def take_max(self, *values: Coefficient) -> Coefficient:
        if (operands := frozenset(values)) not in self._maxima:
            self._maxima[operands] = self._build_max(operands) if len(operands) > 1 else values[0]
        return self._maxima[operands]

    def _build_max(self, operands: Iterable[Coefficient]) -> Coefficient:
        kept: list[Coefficient] = []
        for value in sorted(operands, key=str):
            if not any(self.is_nonnegative(other - value) for other in kept):
                kept = [*(other for other in kept if not self.is_nonnegative(value - other)), value]
        return self._define(Operator.MAX, *kept) if kept[1:] else kept[0]

    def take_min(self, *values: Coefficient) -> Coefficient:
        return -self.take_max(*[-value for value in values])

    def multiply(self, left: Coefficient, right: Coefficient) -> Coefficient:
        if not isinstance(left, Polynomial) or not isinstance(right, Polynomial):
            return left * right
        return self._abbreviate(left) * self._abbreviate(right)

    def _abbreviate(self, value: Polynomial) -> Coefficient:
        terms = get_terms(value)
        if len(terms) == 1 and len(next(iter(terms))) == 1:
            return value
        sign = 1 if terms[max(terms)] > 0 else -1
        return sign * self._define(Operator.ALIAS, sign * value)

    def invert(self, value: Coefficient) -> Coefficient:
        """Return 1 / max(value, a small constant), which is 1 / value after `try_positive`."""
        value = self.take_max(value, _LEAST_DIVISOR)
        return self._define(Operator.RECIPROCAL, value) if isinstance(value, Polynomial) else 1 / Fraction(value)

    def exponentiate(self, value: Coefficient) -> Coefficient:
        self.assume(SignCondition(LE, _MAX_EXPONENT - value))
        return self._define(Operator.EXP, self.take_min(value, _MAX_EXPONENT)) if value else 1

    def multiply_bands(self, left: Band, right: Band) -> Band:
        if (left, right) not in self._products:
            self._products[left, right] = self._build_product(left, right)
        return self._products[left, right]

    def _build_product(self, left: Band, right: Band) -> Band:
        for first, second in ((left, right), (right, left)):
            for sign in (1, -1):
                if self.is_nonnegative((factor := first.orient(sign)).low):
                    low, high = second.orient(sign)
                    return Band(-self._multiply_upper(factor, -low), self._multiply_upper(factor, high))
        products = [self.multiply(one, other) for one in left for other in right]
        return Band(self.take_min(*products), self.take_max(*products))

    def _multiply_upper(self, factor: Band, high: Coefficient) -> Coefficient:
        ends = factor[1:] if self.is_nonnegative(high) else factor[:1] if self.is_nonnegative(-high) else factor
        return self.take_max(*[self.multiply(end, high) for end in ends])

    def expand_term(self, term: RealTerm) -> Expansion:
        """Move the parameters out of products and into the coefficients."""
        expansion: Expansion = {ONE: term.constant}
        for name, weight in term.weights.items():
            parts: Expansion = {to_term(name): 1}
            if self._is_constant(name):
                band = self._bound_name(name, {})
                require(band.low == band.high, f"{name} has no closed form")
                parts = {ONE: band.low}
            elif isinstance(name, Application) and name.operator == "*":
                for factor, other in (name.operands, name.operands[::-1]):
                    if all(map(self._is_constant, factor.weights)):
                        scale = self.expand_term(factor)[ONE]
                        parts = {key: self.multiply(scale, value) for key, value in self.expand_term(other).items()}
            for key, value in parts.items():
                expansion[key] = expansion.get(key, 0) + weight * value
        return {key: value for key, value in expansion.items() if value or key == ONE}

    def _is_constant(self, name: str) -> bool:
        return get_read_variables(name) <= self._evaluator.symbol_by_variable.keys()

    def bound_term(self, term: RealTerm, box: Box) -> Band:
        return self.bound_expansion(self.expand_term(term), box)

    def bound_expansion(self, expansion: Expansion, box: Box) -> Band:
        """A variable that is not in `box` must be an input."""
        low: Coefficient = 0
        high: Coefficient = 0
        for key, weight in expansion.items():
            value = Band(1, 1) if key == ONE else self._bound_name(next(iter(key.weights)), box)
            summand = self.multiply_bands(Band(weight, weight), value)
            low, high = low + summand.low, high + summand.high
        return Band(low, high)

    def _bound_name(self, name: str, box: Box) -> Band:
        if isinstance(name, Application):
            return self._bound_application(name, box)
        if symbol := self._evaluator.symbol_by_variable.get(name):
            return Band(make_symbol(symbol), make_symbol(symbol))
        require(name in box or name.startswith("#"), f"nothing bounds {name}")
        return box.get(name, INPUT_BAND)

    def _bound_application(self, application: Application, box: Box) -> Band:
        value = self.bound_term(application.operands[0], box)
        match application.operator:
            case "*":
                return self._bound_product(application.operands, box)
            case "^":
                return self._bound_power(value, int(application.operands[1].constant))
            case "abs":
                return self._bound_absolute(value)
            case "ramp":
                return Band(*[self.take_max(end, 0) for end in value])
            case "exp":
                return Band(*map(self.exponentiate, value))
            case "sqrt" | "log":
                least = _LEAST_DIVISOR if application.operator == "log" else 0
                self.assume(SignCondition(LE, value.low - least))
                return Band(*[self._define(Operator(application.operator), self.take_max(end, least)) for end in value])
            case "sin" | "cos" if value.low == value.high:
                return Band(*[self._define(Operator(application.operator), value.low)] * 2)
        return INPUT_BAND

    def _bound_absolute(self, value: Band) -> Band:
        high = self.take_max(value.high, -value.low, 0)
        return Band(high if value.low == value.high else self.take_max(value.low, -value.high, 0), high)

    def _bound_product(self, operands: tuple[RealTerm, ...], box: Box) -> Band:
        for factor, other in (operands, operands[::-1]):
            if other in (to_term(Application("abs", (factor,))), to_term(Application("abs", (-factor,)))):
                # z * abs(z) is increasing.
                return Band(*[self.multiply(end, self.take_max(end, -end)) for end in self.bound_term(factor, box)])
        return self.multiply_bands(*[self.bound_term(operand, box) for operand in operands])

    def _bound_power(self, base: Band, exponent: int) -> Band:
        require(-_MAX_POWER <= exponent <= _MAX_POWER, f"an exponent exceeds {_MAX_POWER}")
        if exponent < 0:
            sign = 1 if self.try_positive(base.low) else -1
            require(self.try_positive((divisor := base.orient(sign)).low), "a divisor may be 0")
            base, exponent = Band(self.invert(divisor.high), self.invert(divisor.low)).orient(sign), -exponent
        result = base = base if exponent % 2 else self._bound_absolute(base)
        for _ in range(exponent - 1):
            result = Band(*map(self.multiply, result, base, strict=True))
        return result

    def list_exclusions(self, case: Case, box: Box) -> list[SignCondition]:
        """Return conditions of which each shows that no state of `box` satisfies `case`."""
        exclusions = []
        for term, bounds in case.items():
            value = self.bound_term(term, box)
            for sign, limit, is_strict in iter_limits(bounds):
                exclusions.append(SignCondition(LE if is_strict else LT, value.orient(sign).low - limit))
        return exclusions


def iter_limits(bounds: Bounds) -> Iterable[tuple[int, Coefficient, bool]]:
    """Yield (sign, limit, is_strict) for each finite end: sign times the value is at most the limit."""
    for sign, (value, offset) in ((-1, bounds.lower), (1, bounds.upper)):
        if not isinstance(value, float) or abs(value) < inf:
            yield sign, sign * Fraction(value), offset != 0
