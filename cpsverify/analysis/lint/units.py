"""Checks that the units given for parameters agree with each other and with time.

A unit is a vector of exponents, so a product is a sum and each comparison is a linear equation in the unknown units of
the variables (Kennedy, "Dimension types", ESOP 1994). The equations are solved one at a time, and one that contradicts
the earlier ones is reported. A numeral, or a parameter without a unit, fits any unit.
"""

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cache, reduce
from typing import Any

lazy import pint

from cpsverify.analysis.lint.findings import LintFinding, format_names
from cpsverify.model.errors import SourceLocation
from cpsverify.model.expressions import Aggregate, Constant, Expression, Operation, Parameter, Variable
from cpsverify.model.network import TIME
from cpsverify.model.template import Template

_SCALE = "scale"
"""The coordinate that holds the logarithm of a unit's size in base units."""
_TOLERANCE = 1e-9
_SECOND: dict[_Coordinate, float] = {"[time]": 1.0}
_BASE_SYMBOLS = {"[length]": "m", "[mass]": "kg", "[time]": "s", "[temperature]": "K", "[current]": "A"}
# Pint evaluates arithmetic in a unit, so only names with short exponents reach it.
_FACTOR = r"[( ]*(1|[^\W\d_][^\W\d]*|%|°\w?)(\)*(\^|\*\*)-?\d{1,2}(\.\d{1,3})?)?[) ]*"
_UNIT_PATTERN = re.compile(rf"(?=.{{1,60}}$)(?>{_FACTOR})([*/·]?(?>{_FACTOR}))*")

type _Coordinate = str | tuple[str, str]
"""A base dimension, `_SCALE`, or the unknown unit of (automaton, variable)."""


@dataclass(frozen=True)
class _Unit:
    """`sources` names the parameters from whose units this one follows."""

    exponents: Mapping[_Coordinate, float] = field(default_factory=dict)
    sources: frozenset[str] = frozenset()

    @property
    def unknowns(self) -> list[tuple[str, str]]:
        return [key for key in self.exponents if isinstance(key, tuple)]

    def multiply_by(self, other: _Unit, power: float = 1) -> _Unit:
        keys = {**self.exponents, **other.exponents}
        totals = {key: self.exponents.get(key, 0) + power * other.exponents.get(key, 0) for key in keys}
        return _Unit(
            {key: total for key, total in totals.items() if abs(total) > _TOLERANCE}, self.sources | other.sources
        )

    def __str__(self) -> str:
        factors = [
            _BASE_SYMBOLS.get(str(key), str(key)) + f"^{power:g}" * (power != 1)
            for key, power in self.exponents.items()
            if key != _SCALE
        ]
        scale = [f"{math.exp(self.exponents[_SCALE]):.4g}"] if _SCALE in self.exponents else []
        return " ".join([*scale, *factors]) or "1"


def lint_units(template: Template) -> Iterator[LintFinding]:
    declarations = [declaration for declaration in template.parameters.values() if declaration.unit]
    for declaration in declarations:
        if _parse_unit(declaration.unit) is None:
            message = f"the unit '{declaration.unit}' of {declaration.name} is not known, so it is not checked"
            yield LintFinding("unknown_unit", message, declaration.location, "note")
    # C and F mean degrees, unless the model is more consistent with coulombs and farads.
    as_temperatures = {entry.name: re.sub(r"(?<![\w°])([CF])\b", r"deg\1", entry.unit) for entry in declarations}
    as_written = {entry.name: entry.unit for entry in declarations}
    yield from min((_find_conflicts(template, units) for units in (as_temperatures, as_written)), key=len)


def _find_conflicts(template: Template, unit_texts: Mapping[str, str]) -> list[LintFinding]:
    """Check the dimensions, and then the scales. Time is in seconds online, and in any one unit otherwise."""
    units = {name: unit for name, text in unit_texts.items() if (unit := _parse_unit(text)) is not None}
    dimensions = {name: {key: unit[key] for key in unit if key != _SCALE} for name, unit in units.items()}
    time_unit = _Unit(_SECOND if template.cycle else {("", TIME): 1})
    checkers = _UnitChecker(template, dimensions, _Unit(_SECOND)), _UnitChecker(template, units, time_unit)
    return next(filter(None, (checker.check_template() for checker in checkers)), [])


@cache
def _load_registry() -> Any:
    return pint.UnitRegistry()


@cache
def _parse_unit(text: str) -> dict[_Coordinate, float] | None:
    """Return None if `text` is not a known unit. The offset of a temperature scale is ignored."""
    if not _UNIT_PATTERN.fullmatch(text):
        return None
    registry = _load_registry()
    try:
        unit = registry.parse_units(text)
        scale = math.log(registry.get_root_units(unit, check_nonmult=False)[0])
    except Exception:  # Pint's parser raises errors of many types.
        return None
    return {**{str(key): float(power) for key, power in unit.dimensionality.items()}, _SCALE: scale}


def _evaluate_constant(node: Expression) -> Fraction | None:
    match node:
        case Constant(Fraction() as value):
            return value
        case Operation("neg", (operand,)) if (operand_value := _evaluate_constant(operand)) is not None:
            return -operand_value
        case Operation("/", (Constant(Fraction() as numerator), Constant(Fraction() as denominator))) if denominator:
            return numerator / denominator
    return None


class _UnitChecker:
    """None stands for an expression that fits any unit."""

    def __init__(self, template: Template, units: Mapping[str, Mapping[_Coordinate, float]], time_unit: _Unit) -> None:
        self._template, self._time_unit = template, time_unit
        self._named_units: dict[str, _Unit | None] = {
            name: _Unit().multiply_by(_Unit(exponents, frozenset([name]))) for name, exponents in units.items()
        }
        self._solutions: dict[_Coordinate, _Unit] = {}
        self._findings: dict[frozenset[str], LintFinding] = {}

    def check_template(self) -> list[LintFinding]:
        template = self._template
        for name, derived in template.derived.items():
            self._named_units[name] = self._infer_unit(derived.value)
        if template.horizon:
            self._unify_units([self._time_unit, self._infer_unit(template.horizon)], template.location)
        self._infer_unit(template.initially)
        plants = [automaton for automaton in template.automata.values() if not automaton.is_controller]
        for automaton in plants:
            self._infer_unit(automaton.initially)
        for automaton in plants:
            for mode in automaton.modes:
                self._infer_unit(mode.invariant)
                self._infer_unit(mode.flow)
            for jump in automaton.jumps:
                self._infer_unit(jump.guard)
                for assignment in jump.assignments:
                    operands = assignment.target, assignment.low, assignment.high or assignment.low
                    self._unify_units(map(self._infer_unit, operands), assignment.location)
        for declared in template.properties.values():
            self._infer_unit(declared.bad)
        return list(self._findings.values())

    def _infer_unit(self, node: Expression) -> _Unit | None:
        match node:
            case Parameter():
                return self._named_units.get(node.name)
            case Variable():
                owner = node.owner.name if node.owner else ""
                if node.name == TIME or (owner and node.name in self._template.automata[owner].clocks):
                    return self._time_unit
                return _Unit({(owner, node.name): 1}).multiply_by(self._time_unit, -node.rate)
            case Aggregate():
                return self._infer_unit(node.body)
            case Operation():
                return self._infer_operation_unit(node, [self._infer_unit(operand) for operand in node.operands])
        return None

    def _infer_operation_unit(self, node: Operation, units: list[_Unit | None]) -> _Unit | None:
        known_units = [unit for unit in units if unit is not None]
        match node.operator:
            case "+" | "neg" | "abs" | "min" | "max":
                return self._unify_units(units, node.location)
            case "==" | "<=" | "<":
                self._unify_units(units, node.location)
            case "*" | "/" if len(known_units) == len(units):
                power = 1 if node.operator == "*" else -1
                return reduce(lambda left, right: left.multiply_by(right, power), known_units)
            case "sqrt" | "^" if units[0] is not None:
                exponent = Fraction(1, 2) if node.operator == "sqrt" else _evaluate_constant(node.operands[1])
                if exponent is not None and abs(exponent) <= 10:
                    return _Unit().multiply_by(units[0], float(exponent))
            case "exp" | "sin" | "cos":
                self._unify_units([_Unit(), *units], node.location)
                return _Unit()
        return None

    def _substitute_solutions(self, unit: _Unit) -> _Unit:
        while key := next((key for key in unit.unknowns if key in self._solutions), None):
            unit = unit.multiply_by(self._solutions[key], -unit.exponents[key])
        return unit

    def _unify_units(self, units: Iterable[_Unit | None], location: SourceLocation) -> _Unit | None:
        """Require `units` to be equal, and return the first. A solution is an equation with exponent 1 at its key."""
        known_units = [unit for unit in units if unit is not None]
        for unit in known_units[1:]:
            left, right = self._substitute_solutions(known_units[0]), self._substitute_solutions(unit)
            ratio = left.multiply_by(right, -1)
            if key := next(iter(ratio.unknowns), None):
                self._solutions[key] = _Unit().multiply_by(ratio, 1 / ratio.exponents[key])
            elif ratio.exponents and ratio.sources:
                sides = f"differ by {ratio}" if left.unknowns else f"are {left} and {right}"
                message = f"the units here {sides}; check those of {format_names(sorted(ratio.sources))}"
                self._findings.setdefault(ratio.sources, LintFinding("units", message, location))
        return known_units[0] if known_units else None
