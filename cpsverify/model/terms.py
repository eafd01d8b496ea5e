"""Expressions of a discrete controller: a DAG of Boolean, integer and real operations.

Terms are interned, so equal terms are one object and compare by identity. Their depth can be in the
thousands: traverse them with `iter_postorder`, never by recursion.
"""

import math
import operator
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from enum import StrEnum
from fractions import Fraction
from typing import Any

Value = bool | int | Fraction


class Sort(StrEnum):
    BOOL = "Bool"
    INT = "Int"
    REAL = "Real"


class Op(StrEnum):
    """Except for the three leaves, names and semantics follow SMT-LIB, but division by zero gives 0."""

    CONST = "const"
    VAR = "var"
    NEXT = "next"
    NOT = "not"
    AND = "and"
    OR = "or"
    ITE = "ite"
    EQ = "="
    LE = "<="
    LT = "<"
    ADD = "+"
    SUB = "-"
    MUL = "*"
    DIVIDE = "/"
    DIV = "div"
    MOD = "mod"
    TO_REAL = "to_real"
    TO_INT = "to_int"


class Term:
    """`value` is a constant's value or a variable's name. Build terms with the functions below."""

    __slots__ = ("args", "op", "sort", "value")

    op: Op
    sort: Sort
    args: tuple[Term, ...]
    value: Any

    def __new__(cls, op: Op, sort: Sort, args: tuple[Term, ...] = (), value: Any = None) -> Term:
        key = (op, sort, args, value)
        term = _interned.get(key)
        if term is None:
            term = _interned[key] = super().__new__(cls)
            term.op, term.sort, term.args, term.value = key
        return term

    def __reduce__(self) -> tuple[Any, ...]:
        order = {term: index for index, term in enumerate(iter_postorder([self]))}
        return _unpickle_term, (
            [(node.op, node.sort, [order[arg] for arg in node.args], node.value) for node in order],
        )

    def __repr__(self) -> str:
        return f"<{self.op} {self.value}>" if not self.args else f"<{self.op} of {len(self.args)}>"


_interned: dict[tuple[Op, Sort, tuple[Term, ...], Any], Term] = {}


def _unpickle_term(nodes: list[tuple[Op, Sort, list[int], Any]]) -> Term:
    terms: list[Term] = []
    for op, sort, args, value in nodes:
        terms.append(Term(op, sort, tuple(terms[index] for index in args), value))
    return terms[-1]


def const(value: Value) -> Term:
    sort = Sort.BOOL if isinstance(value, bool) else Sort.INT if isinstance(value, int) else Sort.REAL
    return Term(Op.CONST, sort, (), value)


TRUE, FALSE = const(True), const(False)


def var(name: str, sort: Sort = Sort.BOOL) -> Term:
    return Term(Op.VAR, sort, (), name)


def make_next(variable: Term) -> Term:
    """Return the term for the value of `variable` in the next instant."""
    return Term(Op.NEXT, variable.sort, (), variable.value)


def not_(term: Term) -> Term:
    if term.op is Op.CONST:
        return const(not term.value)
    return term.args[0] if term.op is Op.NOT else Term(Op.NOT, Sort.BOOL, (term,))


def _make_connective(op: Op, terms: Iterable[Term], neutral: Term, absorbing: Term) -> Term:
    operands = dict.fromkeys(terms)
    operands.pop(neutral, None)
    if absorbing in operands:
        return absorbing
    return Term(op, Sort.BOOL, tuple(operands)) if len(operands) > 1 else next(iter(operands), neutral)


def and_(*terms: Term) -> Term:
    return _make_connective(Op.AND, terms, TRUE, FALSE)


def or_(*terms: Term) -> Term:
    return _make_connective(Op.OR, terms, FALSE, TRUE)


def implies(premise: Term, conclusion: Term) -> Term:
    return or_(not_(premise), conclusion)


def ite(condition: Term, then: Term, otherwise: Term) -> Term:
    if condition is TRUE or then is otherwise:
        return then
    if condition is FALSE:
        return otherwise
    if then is TRUE:
        return or_(condition, otherwise)
    if then is FALSE:
        return and_(not_(condition), otherwise)
    if otherwise is TRUE:
        return or_(not_(condition), then)
    if otherwise is FALSE:
        return and_(condition, then)
    return Term(Op.ITE, then.sort, (condition, then, otherwise))


def eq(left: Term, right: Term) -> Term:
    if left is right:
        return TRUE
    if left.op is Op.CONST:
        left, right = right, left
    if right.op is Op.CONST and right.sort is Sort.BOOL:
        return left if right.value else not_(left)
    return _make_arithmetic(Op.EQ, (left, right))


OPERATOR_FUNCTIONS: dict[Op, Callable[..., Any]] = {
    Op.NOT: operator.not_,
    Op.AND: lambda *values: all(values),
    Op.OR: lambda *values: any(values),
    Op.ITE: lambda condition, then, otherwise: then if condition else otherwise,
    Op.EQ: operator.eq,
    Op.LE: operator.le,
    Op.LT: operator.lt,
    Op.ADD: lambda *values: sum(values),
    Op.SUB: operator.sub,
    Op.MUL: operator.mul,
    Op.DIVIDE: lambda left, right: Fraction(left) / right if right else Fraction(0),
    Op.DIV: lambda left, right: (left - left % abs(right)) // right if right else 0,
    Op.MOD: lambda left, right: left % abs(right) if right else 0,
    Op.TO_REAL: Fraction,
    Op.TO_INT: math.floor,
}
DIVISION_OPERATORS = frozenset({Op.DIVIDE, Op.DIV, Op.MOD})
_RESULT_SORT = {
    Op.EQ: Sort.BOOL,
    Op.LE: Sort.BOOL,
    Op.LT: Sort.BOOL,
    Op.TO_REAL: Sort.REAL,
    Op.TO_INT: Sort.INT,
}
_SIMPLIFYING_CONSTRUCTORS: dict[Op, Callable[..., Term]] = {
    Op.NOT: not_,
    Op.AND: and_,
    Op.OR: or_,
    Op.ITE: ite,
    Op.EQ: eq,
}


def _make_arithmetic(op: Op, args: tuple[Term, ...]) -> Term:
    if all(arg.op is Op.CONST for arg in args):
        return const(OPERATOR_FUNCTIONS[op](*(arg.value for arg in args)))
    return Term(op, _RESULT_SORT.get(op, args[0].sort), args)


def make_operation(op: Op, *args: Term) -> Term:
    """Apply the non-leaf `op`, folding constants. `args` must have one sort: cast with TO_REAL."""
    return _SIMPLIFYING_CONSTRUCTORS[op](*args) if op in _SIMPLIFYING_CONSTRUCTORS else _make_arithmetic(op, args)


def iter_postorder(roots: Iterable[Term], excluded: Container[Term] = ()) -> Iterator[Term]:
    """Yield each term once, after its operands, without descending into `excluded` terms."""
    seen: set[Term] = set()
    stack = [(root, False) for root in roots][::-1]
    while stack:
        term, expanded = stack.pop()
        if expanded:
            yield term
        elif term not in seen and term not in excluded:
            seen.add(term)
            stack.append((term, True))
            stack.extend([(arg, False) for arg in reversed(term.args)])


def substitute_terms(roots: Iterable[Term], replacements: Mapping[Term, Term]) -> list[Term]:
    roots = list(roots)
    rewritten = dict(replacements)
    for term in iter_postorder(roots, replacements):
        rewritten[term] = make_operation(term.op, *[rewritten[arg] for arg in term.args]) if term.args else term
    return [rewritten[root] for root in roots]


def get_conjuncts(root: Term) -> list[Term]:
    """Return the operands of nested conjunctions, flattened."""
    visited: dict[Term, None] = {}
    stack = [root]
    while stack:
        term = stack.pop()
        if term not in visited:
            visited[term] = None
            if term.op is Op.AND:
                stack += reversed(term.args)
    return [term for term in visited if term.op is not Op.AND and term is not TRUE]


def get_variables(roots: Iterable[Term]) -> list[Term]:
    """Return the VAR and NEXT terms in `roots`, in order of first use."""
    return [term for term in iter_postorder(roots) if term.op is Op.VAR or term.op is Op.NEXT]


class TermEvaluator:
    """Evaluates `roots` repeatedly, given values for their variables and for the `input_terms`."""

    def __init__(self, roots: Iterable[Term], input_terms: Container[Term] = ()) -> None:
        terms = list(iter_postorder(roots, input_terms))
        self._constants = {term: term.value for term in terms if term.op is Op.CONST}
        self._steps = [(term, OPERATOR_FUNCTIONS[term.op], term.args) for term in terms if term.args]

    def __call__(self, variables: Mapping[Term, Value]) -> dict[Term, Value]:
        """Return the value of every root and subterm."""
        values = {**variables, **self._constants}
        get_value = values.__getitem__
        for term, function, args in self._steps:
            values[term] = function(*map(get_value, args))
        return values


def encode_at_most_one(terms: Sequence[Term]) -> Term:
    """Return a term of linear size and logarithmic depth that holds if at most one of `terms` does."""
    conflicts = []
    while len(terms) > 1:
        pairs = list(zip(terms[::2], terms[1::2], strict=False))
        conflicts += [and_(*pair) for pair in pairs]
        terms = [*(or_(*pair) for pair in pairs), *terms[2 * len(pairs) :]]
    return not_(or_(*conflicts))
