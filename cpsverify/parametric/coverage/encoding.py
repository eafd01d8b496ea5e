"""Encodes sign conditions for z3.

Invariant: every valid request and instance extends to a model of the assertions in which each symbol has its true
value wherever it is defined. So `unsat` is a proof, and a model is only a candidate: `exp`, `log`, `sin`, `cos`, `atan`
and powers are variables that only their interval bounds and the lemmas of `refine_functions` constrain.
"""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from fractions import Fraction
from math import ceil, floor, inf
from typing import NamedTuple, cast

from cpsverify.arithmetic.polynomial import Coefficient, Polynomial
from cpsverify.arithmetic.sign_condition import SignCondition
from cpsverify.lowering.real_enclosures import RealArithmetic
from cpsverify.lowering.symbolic.operators import Operator
from cpsverify.lowering.symbolic.query import ParameterValues, ParametricQuery, get_size_expression
from cpsverify.lowering.symbolic.symbols import Point, Symbol
from cpsverify.model.errors import InputError
from cpsverify.model.linear import EQ, LE, LT, Rational
from cpsverify.parametric.runtime.compiled_proof import CompiledProof
from cpsverify.parametric.runtime.instances import iter_parameter_names
from cpsverify.solvers.smt.solver import Solver, format_and, format_or, format_value

_RELATIONS = {EQ: "=", LE: "<=", LT: "<"}
_MAX_TABLE_SIZE, _MAX_SEARCHED_LENGTH = 1000, 16
_CONSTANT_SCALE = 10**30
_INCREASING_OPERATORS = (Operator.EXP, Operator.LOG, Operator.ATAN)


class Input(NamedTuple):
    """The z3 `term` of the parameter `name`, or of its element at the z3 term `index_term`."""

    name: str
    index_term: str | None
    term: str


def format_number(value: Rational) -> str:
    return format_value(Fraction(value))


def format_bounds(term: str, low: Rational | float | None, high: Rational | float | None) -> str:
    """A bound that is None or infinite is left out."""
    bounds = [] if isinstance(low, float | None) else [f"(<= {format_number(low)} {term})"]
    return format_and(bounds + ([] if isinstance(high, float | None) else [f"(<= {term} {format_number(high)})"]))


class ConditionEncoder:
    """Declares one variable for each distinct symbol definition, so proofs that share a symbol share its variable.

    It asserts the definitions as it goes, so it must not be called inside a scope of `solver`.
    """

    def __init__(self, solver: Solver, query: ParametricQuery) -> None:
        self._solver = solver
        self._query = query
        self._terms: dict[tuple[object, ...], str] = {}
        self._functions: list[tuple[Operator, list[str], str]] = []
        self._constant_bounds: dict[str, tuple[Rational, Rational]] = {}
        self.inputs: list[Input] = []

    def encode_proof(self, proof: CompiledProof) -> str:
        """Return the formula that holds where `proof` applies."""
        equations = [
            f"(= {self.encode_input(name, index)} {format_number(value)})"
            for (name, index), value in zip(proof.key_parameters, proof.key, strict=True)
        ]
        return format_and([*equations, self.encode_conjunction(proof.conditions, proof.symbols)])

    def encode_conjunction(self, conditions: Iterable[SignCondition], symbols: Mapping[str, Symbol]) -> str:
        terms: dict[str, str] = {}
        return format_and(
            f"({_RELATIONS[relation]} 0.0 {self._encode_polynomial(value, symbols, terms)})"
            for relation, value in conditions
        )

    def encode_input(self, name: str, index: int | None = None) -> str:
        operands = [] if index is None else [format_number(index)]
        return self._encode_symbol(Symbol(Operator.INPUT, (), -inf, inf, source=name), operands)

    def encode_index(self, dimension: int) -> str:
        return self._encode_symbol(Symbol(Operator.INDEX, (), -inf, inf, source=dimension), [])

    def format_multiples(self) -> list[str]:
        """Return the nonlinear equations that `_encode_multiple` relaxes to bounds."""
        return [f"(= {product} (* {key[1]} {key[2]}))" for key, product in self._terms.items() if key[0] == "*"]

    def refine_functions(self) -> bool:
        """Assert each transcendental function's value at its operands in the current model. False if there is none."""
        lemmas, arithmetic = [], RealArithmetic()
        for operator, operands, term in self._functions:
            arguments = [Fraction(value) for value in self._solver.get_values(operands)]
            with suppress(InputError):
                value = arithmetic.apply_operator(operator.value, [*arguments])
                low, high = arithmetic.compute_interval(value)
                numbers = list(map(format_number, arguments))
                if operator in _INCREASING_OPERATORS:
                    lemmas.append(f"(=> (<= {numbers[0]} {operands[0]}) {format_bounds(term, low, None)})")
                    lemmas.append(f"(=> (<= {operands[0]} {numbers[0]}) {format_bounds(term, None, high)})")
                else:
                    equations = format_and(map("(= {} {})".format, operands, numbers, strict=True))
                    lemmas.append(f"(=> {equations} {format_bounds(term, low, high)})")
        self._solver.add_assertions(*lemmas)
        return bool(lemmas)

    def _encode_polynomial(self, value: Coefficient, symbols: Mapping[str, Symbol], terms: dict[str, str]) -> str:
        if not isinstance(value, Polynomial):
            return format_number(value)
        summands = []
        for monomial, coefficient in sorted(value.terms.items()):
            factors = [format_number(coefficient)] if coefficient != 1 or not monomial else []
            for name in monomial:
                if name not in terms:
                    operands = [self._encode_polynomial(item, symbols, terms) for item in symbols[name].operands]
                    terms[name] = self._encode_symbol(symbols[name], operands)
                factors.append(terms[name])
            if len(monomial) == 2 and (constants := [term for term in factors if term in self._constant_bounds]):
                factors.remove(constants[0])
                factors.append(self._encode_multiple(constants[0], factors.pop()))
            summands.append(f"(* {' '.join(factors)})" if len(factors) > 1 else factors[0])
        return f"(+ {' '.join(summands)})" if len(summands) > 1 else summands[0]

    def _encode_multiple(self, constant: str, term: str) -> str:
        """Return a variable between the multiples of `term` by the bounds of `constant`, which keeps z3 linear."""
        if (key := ("*", constant, term)) not in self._terms:
            self._terms[key] = product = self._solver.declare_constant(f"s{len(self._terms)}")
            low, high = (f"(* {format_number(bound)} {term})" for bound in self._constant_bounds[constant])
            self._solver.add_assertions(
                f"(ite (<= 0.0 {term}) (<= {low} {product} {high}) (<= {high} {product} {low}))"
            )
        return self._terms[key]

    def _encode_symbol(self, symbol: Symbol, operands: list[str]) -> str:
        key = symbol.operator, symbol.source, *operands
        if key not in self._terms:
            is_integer = symbol.operator in (Operator.INDEX, Operator.FIND) or (
                symbol.operator is Operator.INPUT and self._query.template.parameters[str(symbol.source)].type != "real"
            )
            variable = self._solver.declare_constant(f"s{len(self._terms)}", "Int" if is_integer else "Real")
            self._terms[key] = term = f"(to_real {variable})" if is_integer else variable
            self._solver.add_assertions(*self._define_symbol(symbol, operands, term))
        return self._terms[key]

    def _define_symbol(self, symbol: Symbol, operands: list[str], term: str) -> list[str]:
        """Each definition is satisfiable whatever the operands are, since a proof's guards may not hold."""
        bounds, first = format_bounds(term, symbol.low, symbol.high), next(iter(operands), None)
        is_function = symbol.operator not in (Operator.INDEX, Operator.INPUT, Operator.FIND, Operator.ALIAS)
        if is_function and not any(isinstance(operand, Polynomial) for operand in symbol.operands):
            with suppress(InputError):
                point = Point({term: symbol}, ParameterValues({}, {}), ())
                low, high = point.real_arithmetic.compute_interval(point[term])
                scale = _CONSTANT_SCALE
                self._constant_bounds[term] = Fraction(floor(low * scale), scale), Fraction(ceil(high * scale), scale)
                return [format_bounds(term, *self._constant_bounds[term])]
        match symbol.operator:
            case Operator.INDEX:
                return []
            case Operator.INPUT:
                return [bounds, *self._define_input(Input(str(symbol.source), first, term))]
            case Operator.FIND:
                return [bounds, *self._define_find(str(symbol.source), operands, term)]
            case Operator.ALIAS:
                return [f"(= {term} {first})"]
            case Operator.MAX:
                equations = format_or(f"(= {term} {operand})" for operand in operands)
                return [*(f"(<= {operand} {term})" for operand in operands), equations]
            case Operator.RECIPROCAL:
                return [f"(=> (< 0.0 {first}) (and (= (* {term} {first}) 1.0) {bounds}))"]
            case Operator.SQRT:
                return [f"(<= 0.0 {term})", f"(=> (<= 0.0 {first}) (= (* {term} {term}) {first}))"]
        self._functions.append((symbol.operator, operands, term))
        return [bounds]

    def _define_find(self, name: str, operands: list[str], term: str) -> list[str]:
        """The result is left unconstrained in a long array, or in one whose length is open."""
        query, (value, rank) = self._query, operands
        size = get_size_expression(query.template, name)
        length = len(cast(tuple[object, ...], query.initial_values[name]))
        if length > _MAX_SEARCHED_LENGTH or {*iter_parameter_names(query.template, size)} & {*query.open}:
            return []
        matches = [f"(= {self.encode_input(name, index)} {value})" for index in range(1, length + 1)]
        position = "0.0"
        for index in range(length, 0, -1):
            count = " ".join(f"(ite {match} 1.0 0.0)" for match in matches[:index])
            position = f"(ite (= (+ 0.0 {count}) {rank}) {format_number(index)} {position})"
        return [f"(= {term} {position})"]

    def _define_input(self, added: Input) -> list[str]:
        if added.name not in self._query.open:
            table = self._query.tables.exact[added.name] if added.name in self._query.fixed else ()
            return [
                f"(=> (= {added.index_term} {format_number(index)}) (= {added.term} {format_number(value)}))"
                for index, value in enumerate(table[:_MAX_TABLE_SIZE], 1)
            ]
        declaration = self._query.template.parameters[added.name]
        if declaration.type in ("bool", "choice"):
            formulas = [format_bounds(added.term, 0, (len(declaration.choices) or 2) - 1)]
        else:
            formulas = [format_bounds(added.term, declaration.low, declaration.high)]
        for other in self.inputs:
            if other.name == added.name:
                formulas.append(f"(=> (= {added.index_term} {other.index_term}) (= {added.term} {other.term}))")
        self.inputs.append(added)
        return formulas
