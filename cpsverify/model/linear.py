"""Linear constraints, and Boolean formulas over constraints and mode tests.

A constraint has coprime integer coefficients, so equal constraints are equal tuples and arithmetic on them
needs no fractions. Formulas are in negation normal form: `negate_formula` negates the atoms.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from enum import IntEnum
from fractions import Fraction
from functools import lru_cache
from math import gcd, lcm
from typing import NamedTuple

Rational = Fraction | int


class Relation(IntEnum):
    EQ = 0
    LE = 1
    LT = 2


EQ, LE, LT = Relation.EQ, Relation.LE, Relation.LT
RELATION_SYMBOLS = {EQ: "==", LE: "<=", LT: "<"}


class LinearConstraint(NamedTuple):
    """`sum(weight * variable) RELATION bound`, with `terms` sorted by variable name."""

    terms: tuple[tuple[str, int], ...]
    relation: Relation
    bound: int

    def is_satisfied_by(self, values: Mapping[str, Rational]) -> bool:
        total = sum(weight * values[name] for name, weight in self.terms)
        if self.relation is LE:
            return total <= self.bound
        return total < self.bound if self.relation is LT else total == self.bound

    def __str__(self) -> str:
        if not self.terms:
            return "true" if self.is_satisfied_by({}) else "false"
        leading_weight = self.terms[0][1]
        left = " + ".join(
            {1: name, -1: f"-{name}"}.get(ratio, f"{ratio}*{name}")  # type: ignore[call-overload]
            for name, ratio in ((name, Fraction(weight, leading_weight)) for name, weight in self.terms)
        )
        symbol = (
            RELATION_SYMBOLS[self.relation] if leading_weight > 0 else RELATION_SYMBOLS[self.relation].replace("<", ">")
        )
        return f"{left.replace('+ -', '- ')} {symbol} {Fraction(self.bound, leading_weight)}"


TRUE_CONSTRAINT = LinearConstraint((), LE, 0)
FALSE_CONSTRAINT = LinearConstraint((), LT, 0)


def make_integer_constraint(weights: Mapping[str, int], relation: Relation, bound: int) -> LinearConstraint:
    """Return the canonical constraint; without variables, TRUE_CONSTRAINT or FALSE_CONSTRAINT."""
    terms = sorted([term for term in weights.items() if term[1]])
    if not terms:
        return TRUE_CONSTRAINT if LinearConstraint((), relation, bound).is_satisfied_by({}) else FALSE_CONSTRAINT
    divisor = gcd(bound, *weights.values())
    if relation is EQ and terms[0][1] < 0:
        divisor = -divisor
    if divisor != 1:
        terms = [(name, weight // divisor) for name, weight in terms]
        bound //= divisor
    return LinearConstraint(tuple(terms), relation, bound)


def make_constraint(weights: Mapping[str, Rational], relation: Relation, bound: Rational) -> LinearConstraint:
    scale = lcm(bound.denominator, *(weight.denominator for weight in weights.values()))
    scaled = {name: weight.numerator * (scale // weight.denominator) for name, weight in weights.items()}
    return make_integer_constraint(scaled, relation, bound.numerator * (scale // bound.denominator))


def rename_variables(constraint: LinearConstraint, rename: Callable[[str], str]) -> LinearConstraint:
    """Apply `rename` to each variable, adding the weights of those that get the same name."""
    weights: dict[str, int] = {}
    for name, weight in constraint.terms:
        new_name = rename(name)
        weights[new_name] = weights.get(new_name, 0) + weight
    return make_integer_constraint(weights, constraint.relation, constraint.bound)


def to_inequalities(constraint: LinearConstraint) -> tuple[LinearConstraint, ...]:
    """Return inequalities whose conjunction is `constraint`."""
    if constraint.relation is not EQ:
        return (constraint,)
    return LinearConstraint(constraint.terms, LE, constraint.bound), LinearConstraint(
        tuple([(n, -w) for n, w in constraint.terms]), LE, -constraint.bound
    )


def negate_constraint(constraint: LinearConstraint) -> tuple[LinearConstraint, ...]:
    """Return inequalities whose disjunction is the negation of `constraint`."""
    return tuple(
        LinearConstraint(
            tuple([(n, -w) for n, w in inequality.terms]), LE if inequality.relation is LT else LT, -inequality.bound
        )
        for inequality in to_inequalities(constraint)
    )


class Primed(str):
    """The rate of `variable` in a flow, or its post-state value in a jump. It sorts and prints as `variable'`."""

    __slots__ = ("variable",)
    variable: str


@lru_cache(maxsize=2**16)
def to_primed(name: str) -> str:
    primed = Primed(f"{name}'")
    primed.variable = name
    return primed


def to_unprimed(name: str) -> str:
    return name.variable if isinstance(name, Primed) else name


def is_primed(name: str) -> bool:
    return isinstance(name, Primed)


@dataclass(frozen=True, slots=True)
class InMode:
    """True if the automaton with index `automaton` is in one of `modes`; negated if `inside` is false."""

    automaton: int
    modes: frozenset[int]
    inside: bool = True


@dataclass(frozen=True, slots=True)
class And:
    operands: tuple[Formula, ...]


@dataclass(frozen=True, slots=True)
class Or:
    operands: tuple[Formula, ...]


Formula = LinearConstraint | InMode | And | Or
TRUE = And(())
FALSE = Or(())
_COMPOUND = And, Or


def _make_connective(kind: type[And] | type[Or], operands: Iterable[Formula]) -> Formula:
    absorbing = FALSE if kind is And else TRUE
    flattened: list[Formula] = []
    for operand in operands:
        if isinstance(operand, LinearConstraint):
            if operand.terms:
                flattened.append(operand)
                continue
            operand = TRUE if operand.is_satisfied_by({}) else FALSE
        if isinstance(operand, kind):
            flattened.extend(operand.operands)
        elif isinstance(operand, _COMPOUND) and not operand.operands:
            return absorbing
        else:
            flattened.append(operand)
    return flattened[0] if len(flattened) == 1 else kind(tuple(flattened))


def make_and(operands: Iterable[Formula]) -> Formula:
    return _make_connective(And, operands)


def make_or(operands: Iterable[Formula]) -> Formula:
    return _make_connective(Or, operands)


def map_atoms(formula: Formula, transform: Callable[[LinearConstraint | InMode], Formula]) -> Formula:
    """Return `formula` with `transform` applied to each atom, and constants folded."""
    if not isinstance(formula, _COMPOUND):
        return make_and([transform(formula)])
    operands = (
        map_atoms(operand, transform) if isinstance(operand, _COMPOUND) else transform(operand)
        for operand in formula.operands
    )
    return _make_connective(type(formula), operands)


def negate_formula(formula: Formula) -> Formula:
    if isinstance(formula, LinearConstraint):
        return make_or(negate_constraint(formula))
    if isinstance(formula, InMode):
        return InMode(formula.automaton, formula.modes, not formula.inside)
    return _make_connective(Or if isinstance(formula, And) else And, map(negate_formula, formula.operands))


def iter_atoms(formula: Formula) -> Iterator[LinearConstraint | InMode]:
    for operand in formula.operands if isinstance(formula, _COMPOUND) else [formula]:
        if isinstance(operand, _COMPOUND):
            yield from iter_atoms(operand)
        else:
            yield operand


def get_conjuncts(formula: Formula) -> tuple[Formula, ...]:
    return formula.operands if isinstance(formula, And) else (formula,)


def get_disjuncts(formula: Formula) -> tuple[Formula, ...]:
    return formula.operands if isinstance(formula, Or) else (formula,)


def get_variables(formula: Formula) -> set[str]:
    return {name for atom in iter_atoms(formula) if isinstance(atom, LinearConstraint) for name, _ in atom.terms}


def is_satisfied(formula: Formula, location: tuple[int, ...], values: Mapping[str, Rational]) -> bool:
    """Evaluate `formula` in the state (`location`, `values`). `location` has each automaton's mode."""
    if isinstance(formula, LinearConstraint):
        return formula.is_satisfied_by(values)
    if isinstance(formula, InMode):
        return (location[formula.automaton] in formula.modes) == formula.inside
    combine = all if isinstance(formula, And) else any
    return combine(is_satisfied(operand, location, values) for operand in formula.operands)


def substitute_location(formula: Formula, location: tuple[int, ...]) -> Formula:
    """Return `formula` with each mode test replaced by its value in `location`."""

    def evaluate_mode_test(atom: LinearConstraint | InMode) -> Formula:
        if isinstance(atom, LinearConstraint):
            return atom
        return TRUE if is_satisfied(atom, location, {}) else FALSE

    return map_atoms(formula, evaluate_mode_test)
