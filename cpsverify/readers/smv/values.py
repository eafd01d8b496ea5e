"""The value of an SMV expression: a typed term or set, with the conditions under which it is undefined."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from cpsverify.model.terms import FALSE, TRUE, Op, Term, and_, const, eq, ite, make_operation, not_, or_

# Symbols are encoded as integers from this value up, above any integer in a mixed enumeration.
FIRST_SYMBOL_CODE = 2**64


class Type(NamedTuple):
    kind: str
    width: int = 0

    def __str__(self) -> str:
        return f"{self.kind}[{self.width}]" if self.width else self.kind


BOOLEAN, INTEGER, ENUMERATION = Type("boolean"), Type("integer"), Type("enumeration")


class OperandTypeError(Exception):
    """An operator's operands are invalid. The evaluator adds the source location."""


class ErrorSite(NamedTuple):
    message: str
    token_index: int


type ErrorConditions = Mapping[ErrorSite, Term]
NO_ERRORS: ErrorConditions = MappingProxyType({})


class Branches(NamedTuple):
    """A conditional set: the content of the first true guard, or else the last content."""

    guards: Sequence[Term]
    contents: Sequence[Content]


type Content = Term | range | Branches | list[Content]


class Value(NamedTuple):
    """`content` is a term or a set; a list is a union. `error_conditions` says when each error occurs."""

    type: Type
    content: Content
    error_conditions: ErrorConditions = NO_ERRORS

    @property
    def term(self) -> Term:
        if not isinstance(self.content, Term):
            raise OperandTypeError("a set is used where one value is needed; test it with 'in'")
        return self.content

    @property
    def condition(self) -> Term:
        if self.type != BOOLEAN:
            hint = "write TRUE or FALSE, not 1 or 0" if self.content in (const(0), const(1)) else "compare it"
            raise OperandTypeError(f"expected a boolean, found {describe_type(self.type)}; {hint}")
        return self.term

    @property
    def integer_term(self) -> Term:
        if self.type != INTEGER:
            hint = "" if self.type == ENUMERATION else "; convert it with toint()"
            raise OperandTypeError(f"expected an integer, found {describe_type(self.type)}{hint}")
        return self.term

    @property
    def constant(self) -> int:
        if self.integer_term.op is not Op.CONST or self.error_conditions:
            raise OperandTypeError("expected a constant integer; write a number, or a DEFINE of one")
        return int(self.term.value)


def describe_type(value_type: Type) -> str:
    return f"{'an' if value_type.kind[0] in 'aeiou' else 'a'} {value_type}"


def unify_types(types: Iterable[Type]) -> Type:
    first, *others = dict.fromkeys(types)
    if not others:
        return first
    if {first, *others} == {INTEGER, ENUMERATION}:
        return ENUMERATION
    hint = "write TRUE or FALSE for a boolean, not 1 or 0" if {first, others[0]} == {BOOLEAN, INTEGER} else ""
    raise OperandTypeError(
        f"{describe_type(first)} does not go with {describe_type(others[-1])}; {hint or 'convert one of them'}"
    )


def merge_error_conditions(mappings: Iterable[ErrorConditions]) -> ErrorConditions:
    merged: dict[ErrorSite, Term] = {}
    for error_conditions in mappings:
        for error_site, condition in error_conditions.items():
            if condition is not FALSE:
                merged[error_site] = or_(merged.get(error_site, FALSE), condition)
    return merged or NO_ERRORS


def guard_error_conditions(guard: Term, error_conditions: ErrorConditions) -> ErrorConditions:
    return {error_site: and_(guard, condition) for error_site, condition in error_conditions.items()}


def build_ite_chain(guards: Sequence[Term], terms: Sequence[Term]) -> Term:
    result = terms[-1]
    for index in reversed(range(len(terms) - 1)):
        result = ite(guards[index], terms[index], result)
    return result


def build_case(guards: Sequence[Value], branches: Sequence[Value], default_error: ErrorSite) -> Value:
    """Build a case expression. A branch's error conditions apply only when the branch is taken."""
    conditions = [guard.condition for guard in guards]
    error_conditions: list[ErrorConditions] = []
    not_taken = TRUE
    if TRUE not in conditions or any(value.error_conditions for value in (*guards, *branches)):
        for guard, branch in zip(guards, branches, strict=True):
            error_conditions += [
                guard_error_conditions(not_taken, guard.error_conditions),
                guard_error_conditions(and_(not_taken, guard.term), branch.error_conditions),
            ]
            not_taken = and_(not_taken, not_(guard.term))
        error_conditions.append({default_error: not_taken})
    contents = [branch.content for branch in branches]
    terms = [content for content in contents if isinstance(content, Term)]
    value_type = unify_types([branch.type for branch in branches])
    content = build_ite_chain(conditions, terms) if len(terms) == len(contents) else Branches(conditions, contents)
    return Value(value_type, content, merge_error_conditions(error_conditions))


def build_exists(content: Content, predicate: Callable[[Term | range], Term]) -> Term:
    """Return the condition that some member of `content` satisfies `predicate`."""
    if isinstance(content, Branches):
        return build_ite_chain(content.guards, [build_exists(branch, predicate) for branch in content.contents])
    if isinstance(content, list):
        return or_(*[build_exists(member, predicate) for member in content])
    return predicate(content)


def build_membership(content: Content, term: Term) -> Term:
    def is_member(member: Term | range) -> Term:
        if isinstance(member, Term):
            return eq(term, member)
        return and_(make_operation(Op.LE, const(member.start), term), make_operation(Op.LT, term, const(member.stop)))

    return build_exists(content, is_member)


def build_not_subset(content: Content, allowed: Content) -> Term:
    """Return the condition that some member of `content` is not in `allowed`."""

    def is_outside(member: Term | range) -> Term:
        if isinstance(member, Term):
            return not_(build_membership(allowed, member))
        if isinstance(allowed, range):
            return const(member.start < allowed.start or member.stop > allowed.stop)
        if member.stop - member.start > 2**16:
            raise OperandTypeError("this range has too many values to test one by one; compare with its bounds")
        return or_(*[not_(build_membership(allowed, const(value))) for value in member])

    return build_exists(content, is_outside)
