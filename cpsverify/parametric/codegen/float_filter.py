"""Compiles sign conditions to a floating-point filter, which reports a sign as uncertain within its error bound.

Each value is computed with a magnitude and a rounding count, as in Burnikel, Funke and Seel ("Exact geometric
predicates using cascaded computation", 1998). Declared ranges make most magnitudes constants.

Invariant: |value| <= magnitude, and |value - true value| <= rounding_count * ERROR_UNIT * magnitude, unless the
magnitude is not finite; every comparison with such a bound is uncertain.
"""

from collections.abc import Iterable, Sequence
from functools import reduce
from itertools import islice, starmap
from math import frexp, ldexp, nan
from typing import NamedTuple

from cpsverify.arithmetic.polynomial import Coefficient, Monomial, get_terms
from cpsverify.arithmetic.sign_condition import SignCondition
from cpsverify.lowering.symbolic.operators import Operator
from cpsverify.lowering.symbolic.query import to_nearest_float
from cpsverify.lowering.symbolic.symbols import Symbol, SymbolTable
from cpsverify.model.linear import EQ, Rational
from cpsverify.parametric.codegen.program import (
    LIBRARY_ULPS,
    Assignment,
    Instruction,
    Opcode,
    Operand,
    SignTest,
    Statement,
    remove_dead_code,
)

ERROR_UNIT = 2.0**-50
"""Eight times the rounding error of one operation. The slack covers second-order terms and the magnitudes'
own rounding, as long as the count of roundings stays below _MAX_ROUNDINGS."""

_MAX_ROUNDINGS = 2**20
_MAX_CONSTANT_MAGNITUDE = 10**6
# Magnitudes are kept above these, so that the underflow error is far below the error bound.
_MAGNITUDE_FLOOR, _MIN_MAGNITUDE = 1e-100, 1e-200


class BoundedValue(NamedTuple):
    """A `value` with its error bound. `min_magnitude` is a lower bound of `magnitude`."""

    value: Operand
    magnitude: Operand
    rounding_count: int
    min_magnitude: float


def build_filter(symbols: SymbolTable, conditions: Sequence[SignCondition]) -> list[Statement]:
    """Return a program with one SignTest for each of `conditions`, in order."""
    builder, statements, emitted_count = FilterBuilder(symbols), list[Statement](), 0
    for condition_index, condition in enumerate(conditions):
        test = builder.build_test(condition_index, condition)
        statements += [*starmap(Assignment, islice(builder.definitions.items(), emitted_count, None)), test]
        emitted_count = len(builder.definitions)
    return remove_dead_code(statements)


def _to_weight(number: Rational) -> float:
    """Return NaN, which makes the sign uncertain, if a product with `number` could overflow or underflow."""
    weight = to_nearest_float(number)
    return weight if _MAGNITUDE_FLOOR <= abs(weight) <= 1 / _MAGNITUDE_FLOOR else nan


def _round_up(weight: float) -> float:
    return ldexp(1.0, -(-frexp(weight)[1] // 4) * 4) if 0 < weight < 1e300 else weight


class FilterBuilder:
    """`definitions` has the instruction of each variable, in order. A `parent` shares its own with this builder."""

    def __init__(self, symbols: SymbolTable, parent: FilterBuilder | None = None) -> None:
        self.definitions: dict[str, Instruction] = parent.definitions if parent else {}
        self._targets: dict[Instruction, str] = parent._targets if parent else {}
        self._symbols = symbols
        self._monomial_cache: dict[Monomial, BoundedValue] = {(): BoundedValue(1.0, 1.0, 0, 1.0)}

    def build_test(self, condition_index: int, condition: SignCondition) -> SignTest:
        result = self.emit_polynomial(condition.value)
        error = None if self._symbols.is_exact_integer(condition.value) else self.emit_error_bound(result)
        assert condition.relation is not EQ or error is None
        return SignTest(condition_index, condition.relation, result.value, error)

    def emit(self, opcode: Opcode, *operands: Operand, weights: tuple[float, ...] = (), source: str | int = "") -> str:
        instruction = Instruction(opcode, operands, weights, source)
        if instruction not in self._targets:
            self._targets[instruction] = f"v{len(self._targets)}"
            self.definitions[self._targets[instruction]] = instruction
        return self._targets[instruction]

    def _emit_sum(self, terms: Iterable[tuple[float, Operand]]) -> Operand:
        """Emit the sum of weight * operand over `terms`, with the constant terms added up in advance."""
        constant, retained = 0.0, []
        for weight, operand in terms:
            if isinstance(operand, str):
                retained.append((weight, operand))
            else:
                constant += weight * operand
        if not retained:
            return constant
        weights, operands = zip(*retained, *([(constant, 1.0)] if constant else []), strict=True)
        return operands[0] if weights == (1,) else self.emit(Opcode.SUM, *operands, weights=weights)

    def emit_error_bound(self, bounded: BoundedValue) -> Operand:
        if bounded.rounding_count > _MAX_ROUNDINGS:
            return nan
        magnitude, terms = bounded.magnitude, [(1.0, bounded.magnitude)]
        if not isinstance(magnitude, str):
            terms = [(magnitude, 1.0)]
        elif (instruction := self.definitions[magnitude]).opcode is Opcode.SUM:
            terms = list(zip(instruction.weights, instruction.operands, strict=True))
        # Weights are rounded up to powers of 16, so that conditions share their bounds.
        scale = (bounded.rounding_count + 1) * ERROR_UNIT
        return self._emit_sum((_round_up(scale * weight), operand) for weight, operand in terms)

    def _bound_value(
        self, value: Operand, magnitude: Operand, rounding_count: int, min_magnitude: float = 0.0
    ) -> BoundedValue:
        if not isinstance(magnitude, str):
            if not magnitude < 1 / _MIN_MAGNITUDE:
                return BoundedValue(value, nan, rounding_count, 1.0)
            magnitude = max(magnitude, _MIN_MAGNITUDE)
            return BoundedValue(value, magnitude, rounding_count, magnitude)
        if min_magnitude < _MIN_MAGNITUDE:
            magnitude, min_magnitude = self._emit_sum([(1.0, magnitude), (1.0, _MAGNITUDE_FLOOR)]), _MAGNITUDE_FLOOR
        return BoundedValue(value, magnitude, rounding_count, min(min_magnitude, 1.0))

    def emit_polynomial(self, value: Coefficient) -> BoundedValue:
        terms = [
            (_to_weight(weight), self._emit_monomial(monomial)) for monomial, weight in sorted(get_terms(value).items())
        ]
        if list(get_terms(value).values()) == [1]:
            return terms[0][1]
        return self._bound_value(
            self._emit_sum((weight, term.value) for weight, term in terms),
            self._emit_sum((abs(weight), term.magnitude) for weight, term in terms),
            max([term.rounding_count for _, term in terms], default=0) + len(terms) + 2,
            max([abs(weight) * term.min_magnitude for weight, term in terms], default=0.0),
        )

    def _emit_monomial(self, monomial: Monomial) -> BoundedValue:
        if monomial not in self._monomial_cache:
            self._monomial_cache[monomial] = (
                self._emit_symbol(self._symbols[monomial[0]])
                if len(monomial) == 1
                else self._emit_product(self._emit_monomial(monomial[:-1]), self._emit_monomial(monomial[-1:]))
            )
        return self._monomial_cache[monomial]

    def _emit_product(self, left: BoundedValue, right: BoundedValue) -> BoundedValue:
        variable, other = sorted([left.magnitude, right.magnitude], key=lambda operand: not isinstance(operand, str))
        return self._bound_value(
            self.emit(Opcode.MULTIPLY, left.value, right.value),
            self.emit(Opcode.MULTIPLY, variable, other)
            if isinstance(other, str)
            else self._emit_sum([(other, variable)]),
            left.rounding_count + right.rounding_count + 1,
            left.min_magnitude * right.min_magnitude,
        )

    def _emit_symbol(self, symbol: Symbol) -> BoundedValue:
        operands = list(map(self.emit_polynomial, symbol.operands))
        match symbol.operator:
            case Operator.INDEX | Operator.INPUT:
                return self._emit_input(symbol, operands)
            case Operator.FIND:
                index = self.emit(Opcode.FIND, *(operand.value for operand in operands), source=symbol.source)
                return self._bound_value(index, float(symbol.high), 0)
            case Operator.ALIAS | Operator.MAX:
                return reduce(self._emit_maximum, operands)
            case Operator.RECIPROCAL:
                return self._emit_reciprocal(operands[0], self._symbols.get_interval(symbol.operands[0])[0])
            case Operator.POWER:
                logarithm = self._emit_function(Opcode.LOG, operands[0])
                return self._emit_function(Opcode.EXP, self._emit_product(logarithm, operands[1]))
        return self._emit_function(Opcode[symbol.operator.name], operands[0])

    def _emit_input(self, symbol: Symbol, operands: list[BoundedValue]) -> BoundedValue:
        """The one rounding covers both readings of a float: its binary value, and the decimal that it prints as."""
        if operands:
            value = self.emit(Opcode.ELEMENT, self.emit(Opcode.OFFSET, operands[0].value), source=symbol.source)
        else:
            value = self.emit(
                Opcode.INDEX if symbol.operator is Operator.INDEX else Opcode.PARAMETER, source=symbol.source
            )
        size = max(-symbol.low, symbol.high)
        is_constant = symbol.is_integer or size <= _MAX_CONSTANT_MAGNITUDE
        return self._bound_value(value, float(size) if is_constant else self.emit(Opcode.ABS, value), 1)

    def _emit_maximum(self, left: BoundedValue, right: BoundedValue) -> BoundedValue:
        return self._bound_value(
            self.emit(Opcode.MAX, left.value, right.value),
            self._emit_sum([(1.0, left.magnitude), (1.0, right.magnitude)]),
            max(left.rounding_count, right.rounding_count),
            max(left.min_magnitude, right.min_magnitude),
        )

    def _emit_relative_magnitude(self, operand: BoundedValue) -> str:
        """Emit the magnitude of `operand` over a lower bound of its true value: not finite if that may be 0 or less."""
        lower_bound = self._emit_sum([(1.0, operand.value), (-1.0, self.emit_error_bound(operand))])
        return self.emit(Opcode.DIVIDE, operand.magnitude, self.emit(Opcode.MAX, lower_bound, 0.0))

    def _emit_reciprocal(self, operand: BoundedValue, low: Rational | float) -> BoundedValue:
        """`low` is the least value of `operand` within the declared ranges."""
        value, magnitude = self.emit(Opcode.DIVIDE, 1.0, operand.value), operand.magnitude
        rounding_count = operand.rounding_count + 2
        if not isinstance(magnitude, str) and magnitude <= low * 1000 and rounding_count < _MAX_ROUNDINGS:
            return self._bound_value(value, 2 * magnitude / float(low) / float(low), rounding_count)
        magnitude = self.emit(Opcode.MULTIPLY, self._emit_relative_magnitude(operand), self.emit(Opcode.ABS, value))
        return self._bound_value(value, magnitude, rounding_count)

    def _emit_function(self, opcode: Opcode, operand: BoundedValue) -> BoundedValue:
        value, magnitude, rounding_count = operand.value, operand.magnitude, operand.rounding_count + LIBRARY_ULPS
        result = self.emit(opcode, self.emit(Opcode.MAX, value, 0.0) if opcode is Opcode.SQRT else value)
        if opcode is Opcode.SQRT:
            # Near 0 the error is the root of the operand's, which this floor on the divisor accounts for.
            floor = self.emit(Opcode.MAX, value, self._emit_sum([(ERROR_UNIT, magnitude)]))
            return self._bound_value(
                result, self.emit(Opcode.DIVIDE, magnitude, self.emit(opcode, floor)), rounding_count
            )
        if opcode is Opcode.LOG:
            terms = [(1.0, self.emit(Opcode.ABS, result)), (1.0, self._emit_relative_magnitude(operand))]
            return self._bound_value(result, self._emit_sum(terms), rounding_count)
        magnitude = self._emit_sum([(1.0, magnitude), (1.0, 1.0)])
        if opcode is Opcode.EXP:
            slope = self.emit(opcode, self._emit_sum([(1.0, value), (1.0, self.emit_error_bound(operand))]))
            magnitude = self.emit(Opcode.MULTIPLY, self._emit_sum([(1.0, slope), (1.0, _MAGNITUDE_FLOOR)]), magnitude)
            return self._bound_value(result, magnitude, rounding_count, _MAGNITUDE_FLOOR)
        # SIN, COS and ATAN have slopes of at most 1, and values of at most 1 + |operand|.
        return self._bound_value(result, magnitude, rounding_count, 1.0)
