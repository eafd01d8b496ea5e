"""Formatting of verdicts, numbers and formulas, shared by the text, plot and HTML outputs."""

from collections.abc import Iterable
from decimal import Context, Decimal
from fractions import Fraction

from cpsverify.model.linear import RELATION_SYMBOLS, And, Formula, InMode, LinearConstraint
from cpsverify.model.network import TIME, Network
from cpsverify.model.results import PropertyResult, Verdict
from cpsverify.util.digits import format_exact

_ROUNDED_DIGITS, _MAX_EXACT_DIGITS, _MAX_DIGITS = 6, 9, 40
_MIN_PLAIN_EXPONENT, _MAX_PLAIN_DIGITS = -6, 15


def sort_by_severity(properties: Iterable[PropertyResult]) -> list[PropertyResult]:
    return sorted(properties, key=lambda result: list(Verdict).index(result.verdict))


def format_value(value: object) -> str:
    """Return a value as every table and plot shows it. A number is a decimal, marked with ≈ if it is rounded."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, list | tuple):
        return ", ".join(map(format_value, value))
    return _format_decimal(value) if isinstance(value, Fraction) else format_exact(value)


def _format_decimal(value: Fraction) -> str:
    """Round to _ROUNDED_DIGITS, or to more where the result would look round and so hide a violated bound."""
    numerator = Decimal(value.numerator)
    decimal = Context(prec=_MAX_PLAIN_DIGITS if value.denominator == 1 else _MAX_EXACT_DIGITS).divide(
        numerator, value.denominator
    )
    if decimal != value:
        integer_digit_count = decimal.adjusted() + 1 if decimal.adjusted() < _MAX_PLAIN_DIGITS else 0
        for precision in range(max(_ROUNDED_DIGITS, integer_digit_count), _MAX_DIGITS):
            decimal = Context(prec=precision).divide(numerator, value.denominator)
            if decimal == value or any(decimal.as_tuple().digits[-2:]):
                break
    decimal = decimal.normalize(Context(prec=_MAX_DIGITS))
    notation = "f" if _MIN_PLAIN_EXPONENT <= decimal.adjusted() < _MAX_PLAIN_DIGITS else "e"
    return "≈" * (decimal != value) + format(decimal, notation)


def _format_constant(value: Fraction) -> str:
    """A formula keeps a simple fraction such as 1/3 exact."""
    text = format_value(value)
    return format_exact(value) if text.startswith("≈") and value.denominator < 100 else text


def format_linear_sum(terms: Iterable[tuple[str, Fraction]]) -> str:
    summands = []
    for name, coefficient in terms:
        factor = "" if abs(coefficient) == 1 else f"{_format_constant(abs(coefficient))} * "
        summands.append(f"{'-' if coefficient < 0 else '+'} {factor}{'time' if name == TIME else name}")
    return " ".join(summands).removeprefix("+ ")


def normalize_constraint(constraint: LinearConstraint) -> tuple[list[tuple[str, Fraction]], str, Fraction]:
    """Return the terms, comparison symbol and bound of `constraint`, scaled to a leading coefficient of 1."""
    leading_coefficient = constraint.terms[0][1]
    symbol = (
        RELATION_SYMBOLS[constraint.relation]
        if leading_coefficient > 0
        else RELATION_SYMBOLS[constraint.relation].replace("<", ">")
    )
    return (
        [(name, Fraction(coefficient, leading_coefficient)) for name, coefficient in constraint.terms],
        symbol,
        Fraction(constraint.bound, leading_coefficient),
    )


def format_formula(formula: Formula, network: Network, is_nested: bool = False) -> str:
    if isinstance(formula, LinearConstraint):
        if not formula.terms:
            return str(formula)
        terms, symbol, bound = normalize_constraint(formula)
        return f"{format_linear_sum(terms)} {symbol} {_format_constant(bound)}"
    if isinstance(formula, InMode):
        automaton = network.automata[formula.automaton]
        mode_tests = [f"{automaton.name}.{automaton.modes[mode].name}" for mode in sorted(formula.modes)]
        return "not " * (not formula.inside) + _join_operands(mode_tests, "or", is_nested or not formula.inside)
    operands = [
        format_formula(operand, network, is_nested or len(formula.operands) > 1) for operand in formula.operands
    ]
    return _join_operands(operands, "and" if isinstance(formula, And) else "or", is_nested)


def _join_operands(operands: list[str], connective: str, is_nested: bool) -> str:
    text = f" {connective} ".join(operands) or format_value(connective == "and")
    return f"({text})" if is_nested and len(operands) > 1 else text
