"""Real-valued nonlinear terms, as rational linear combinations of variables and function applications.

An `Application` is a `str` that also holds its operator and operands, so it can stand wherever a linear
constraint has a variable name. A constraint over applications is thereby a nonlinear constraint, and
constraints and formulas need no second type. Terms are canonical up to reordering of sums and scaling of
factors; two terms with equal text have equal values. The text is valid in the YAML format.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from fractions import Fraction
from functools import cached_property
from operator import mul
from typing import Any, Literal

from cpsverify.model.linear import And, Formula, LinearConstraint, get_variables, is_primed, to_unprimed

type Number = Fraction | int
type Primitive = Literal["*", "^", "abs", "ramp", "step", "sqrt", "exp", "log", "sin", "cos"]
"""`^` has a constant integer exponent. `ramp` is max(x, 0). `step` is its derivative: [0, 1] at 0."""

MAX_EXPONENT = 1000
_EXACT_VALUES = {("exp", 0): 1, ("log", 1): 0, ("sin", 0): 0, ("cos", 0): 1, ("sqrt", 0): 0, ("sqrt", 1): 1}
_FLOAT_FUNCTIONS: dict[str, Callable[..., float]] = {
    "*": mul,
    "^": math.pow,
    "abs": abs,
    "ramp": lambda value: max(value, 0.0),
    **{name: getattr(math, name) for name in ("sqrt", "exp", "log", "sin", "cos")},
}


class Application(str):
    """A primitive operator applied to terms. It compares and hashes as its text."""

    operator: Primitive
    operands: tuple[RealTerm, ...]

    def __new__(cls, operator: Primitive, operands: tuple[RealTerm, ...]) -> Application:
        if operator in ("*", "^"):
            text = operator.join([_parenthesize_term(operand) for operand in operands])
        else:
            text = f"max({operands[0]}, 0)" if operator == "ramp" else f"{operator}({operands[0]})"
        application = super().__new__(cls, text)
        application.operator, application.operands = operator, operands
        return application

    def __reduce__(self) -> tuple[Any, ...]:
        return Application, (self.operator, self.operands)


class RealTerm:
    """`constant` plus the weighted sum of the keys of `weights`: variable names and applications."""

    def __init__(self, weights: Mapping[str, Number], constant: Number = 0) -> None:
        self.weights = {name: weights[name] for name in sorted(weights) if weights[name]}
        self.constant = constant

    @cached_property
    def text(self) -> str:
        parts = [
            name if weight == 1 else f"-{name}" if weight == -1 else f"{weight}*{name}"
            for name, weight in self.weights.items()
        ]
        if self.constant or not parts:
            parts.append(str(self.constant))
        return " + ".join(parts).replace(" + -", " - ")

    @cached_property
    def variables(self) -> frozenset[str]:
        """The variables read, also inside applications."""
        return frozenset().union(*map(get_read_variables, self.weights))

    @cached_property
    def is_affine(self) -> bool:
        return not any(isinstance(name, Application) for name in self.weights)

    def __str__(self) -> str:
        return self.text

    __repr__ = __str__

    def __hash__(self) -> int:
        return hash(self.text)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, RealTerm) and self.text == other.text

    def __add__(self, other: RealTerm | Number) -> RealTerm:
        return sum_terms([(1, self), (1, to_term(other))])

    def __sub__(self, other: RealTerm | Number) -> RealTerm:
        return sum_terms([(1, self), (-1, to_term(other))])

    def __neg__(self) -> RealTerm:
        return sum_terms([(-1, self)])

    def __mul__(self, other: RealTerm | Number) -> RealTerm:
        return apply_operator("*", [self, to_term(other)])

    def __truediv__(self, other: RealTerm | Number) -> RealTerm:
        return apply_operator("/", [self, to_term(other)])

    def substitute(self, replacements: Mapping[str, RealTerm]) -> RealTerm:
        """Replace variables simultaneously, and simplify."""
        if self.variables.isdisjoint(replacements):
            return self

        def replace(name: str) -> RealTerm:
            if isinstance(name, Application):
                operands = [operand.substitute(replacements) for operand in name.operands]
                return apply_operator(name.operator, operands)
            return replacements.get(name) or to_term(name)

        return self._map_summands(replace) + self.constant

    def approximate(self, values: Mapping[str, Number | float]) -> float:
        """Evaluate in floats, for display. The result is NaN outside the term's domain."""

        def evaluate(name: str) -> float:
            if name in values or not isinstance(name, Application):
                return float(values[name])
            return _FLOAT_FUNCTIONS[name.operator](*[operand.approximate(values) for operand in name.operands])

        try:
            return sum([weight * evaluate(name) for name, weight in self.weights.items()], float(self.constant))
        except ArithmeticError, ValueError:
            return math.nan

    def differentiate(self, rates: Mapping[str, RealTerm]) -> RealTerm:
        """Return the Lie derivative along `rates`. A variable without an entry is constant."""

        def differentiate_summand(name: str) -> RealTerm:
            if isinstance(name, Application) and not get_read_variables(name).isdisjoint(rates):
                return _differentiate_application(name, rates)
            return rates.get(name, ZERO)

        return self._map_summands(differentiate_summand)

    def _map_summands(self, transform: Callable[[str], RealTerm]) -> RealTerm:
        return sum_terms([(weight, transform(name)) for name, weight in self.weights.items()])


ZERO, ONE = RealTerm({}), RealTerm({}, 1)


def to_term(value: RealTerm | str | Number) -> RealTerm:
    if isinstance(value, RealTerm):
        return value
    return RealTerm({value: 1}) if isinstance(value, str) else RealTerm({}, value)


def get_read_variables(name: str) -> frozenset[str]:
    """Return the variables that a variable name or an application reads."""
    if isinstance(name, Application):
        return frozenset().union(*[operand.variables for operand in name.operands])
    return frozenset([name])


def find_variables(formula: Formula) -> set[str]:
    """Return the names that `formula` reads, also inside applications. A primed name stays primed."""
    return {variable for name in get_variables(formula) for variable in get_read_variables(name)}


def find_primed_variables(constraints: Iterable[LinearConstraint]) -> set[str]:
    """Return the variables whose rate, or whose value after a jump, `constraints` mention."""
    return {to_unprimed(name) for name in find_variables(And(tuple(constraints))) if is_primed(name)}


def sum_terms(weighted_terms: Iterable[tuple[Number, RealTerm]]) -> RealTerm:
    weights: dict[str, Number] = {}
    constant: Number = 0
    for factor, term in weighted_terms:
        for name, weight in term.weights.items():
            scaled = weight if factor == 1 else factor * weight
            weights[name] = weights[name] + scaled if name in weights else scaled
        if term.constant:
            constant += factor * term.constant
    return RealTerm(weights, constant)


def apply_operator(operator: str, operands: list[RealTerm]) -> RealTerm:
    """Apply a primitive, or `/`, `min`, `max`, `tan` or a general `^`, which reduce to primitives."""
    first = operands[0]
    match operator:
        case "*":
            return _multiply_terms(first, operands[1])
        case "/":
            return _multiply_terms(first, _raise_to_power(operands[1], to_term(-1)))
        case "^":
            return _raise_to_power(first, operands[1])
        case "tan":
            return apply_operator("sin", operands) / apply_operator("cos", operands)
        case "min":
            return -apply_operator("max", [-operand for operand in operands])
        case "max":
            if len(operands) == 1:
                return first
            # The base appears twice, so it is the shorter side. If it is a constant, intervals evaluate this exactly.
            halves = [apply_operator("max", operands[start::2]) for start in (0, 1)]
            base, other = sorted(halves, key=lambda term: (bool(term.weights), len(term.text), term.text))
            return base + apply_operator("ramp", [other - base])
    if not first.weights:
        value = first.constant
        if operator in ("abs", "ramp"):
            return to_term(value if value > 0 else -value if operator == "abs" else 0)
        if (operator, value) in _EXACT_VALUES:
            return to_term(_EXACT_VALUES[operator, value])  # type: ignore[index]
    return to_term(Application(operator, (first,)))  # type: ignore[arg-type]


def _parenthesize_term(term: RealTerm) -> str:
    name = term.text
    if list(term.weights) == [name] and getattr(next(iter(term.weights)), "operator", "") not in ("*", "^"):
        return name
    return name if name.isdigit() else f"({name})"


def _extract_factor(term: RealTerm) -> tuple[Number, RealTerm]:
    factor = next(iter(term.weights.values()))
    return factor, term if factor == 1 else sum_terms([(1 / Fraction(factor), term)])


def _multiply_terms(left: RealTerm, right: RealTerm) -> RealTerm:
    if not right.weights:
        return sum_terms([(right.constant, left)])
    if not left.weights:
        return sum_terms([(left.constant, right)])
    (left_factor, left), (right_factor, right) = _extract_factor(left), _extract_factor(right)
    if left == right:
        return RealTerm({Application("^", (left, to_term(2))): left_factor * right_factor})
    return RealTerm({Application("*", tuple(sorted([left, right], key=str))): left_factor * right_factor})


def _raise_to_power(base: RealTerm, exponent: RealTerm) -> RealTerm:
    power = exponent.constant
    if exponent.weights or power.denominator > 2 or not -MAX_EXPONENT <= power <= MAX_EXPONENT:
        return apply_operator("exp", [exponent * apply_operator("log", [base])])
    if power.denominator == 2:
        return _raise_to_power(apply_operator("sqrt", [base]), to_term(power.numerator))
    if power in (0, 1):
        return base if power else ONE
    if not base.weights and (base.constant or power > 0) and len(base.text) * abs(power.numerator) <= MAX_EXPONENT:
        return to_term(Fraction(base.constant) ** power.numerator)
    return to_term(Application("^", (base, to_term(power.numerator))))


def _differentiate_application(application: Application, rates: Mapping[str, RealTerm]) -> RealTerm:
    operand, value = application.operands[0], to_term(application)
    inner = operand.differentiate(rates)
    match application.operator:
        case "*":
            other = application.operands[1]
            return inner * other + operand * other.differentiate(rates)
        case "^":
            exponent = application.operands[1]
            outer = exponent * _raise_to_power(operand, exponent - 1)
        case "abs":
            outer = apply_operator("step", [operand]) * 2 - 1
        case "ramp":
            outer = apply_operator("step", [operand])
        case "sqrt":
            outer = ONE / value / 2
        case "exp":
            outer = value
        case "log":
            outer = ONE / operand
        case "sin":
            outer = apply_operator("cos", [operand])
        case "cos":
            outer = -apply_operator("sin", [operand])
        case "step":
            raise ValueError(f"{application} is discontinuous and has no derivative")
    return outer * inner
