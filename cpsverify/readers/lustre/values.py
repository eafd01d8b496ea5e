"""Lustre's types and values. A record, tuple or array value is a flat list of its scalars."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from cpsverify.model.terms import Sort, Term, ite
from cpsverify.readers.lustre.parsing.tokens import Token

Range = tuple[float, float]
"""The least and the greatest integer, either of which may be infinite."""


@dataclass(frozen=True)
class Type:
    """Equality is type compatibility, so it ignores `range` and the refinement `predicate`.

    A scalar has a `sort`; an enumeration is an integer with `labels`, and a machine integer has a `width`. Other
    types have `components`.
    """

    name: str
    sort: Sort | None = None
    labels: tuple[str, ...] = ()
    components: tuple[tuple[str | int, Type], ...] = ()
    width: int = 0
    range: Range | None = field(default=None, compare=False)
    predicate: Callable[[Value], Term] | None = field(default=None, compare=False)

    @property
    def intrinsic_range(self) -> Range | None:
        """The range that no value can leave, unlike a subrange, which is a proof obligation."""
        return self.range if self.labels or self.width else None

    @property
    def base_type(self) -> Type:
        """The type without subranges and refinements."""
        components = tuple((key, component.base_type) for key, component in self.components)
        return replace(self, components=components, range=self.intrinsic_range, predicate=None)

    @cached_property
    def scalars(self) -> list[tuple[str, Type]]:
        """Each scalar's selector suffix, such as `.x[0]`, and its type."""
        if self.sort:
            return [("", self)]
        return [
            (f"[{key}]{suffix}" if isinstance(key, int) else f".{key}{suffix}", scalar_type)
            for key, component_type in self.components
            for suffix, scalar_type in component_type.scalars
        ]

    @cached_property
    def spans(self) -> dict[str | int, tuple[Type, slice]]:
        """Each component's type, and its slice of the scalars, by key."""
        spans, start = {}, 0
        for key, component_type in self.components:
            spans[key] = component_type, slice(start, start + len(component_type.scalars))
            start += len(component_type.scalars)
        return spans

    def __str__(self) -> str:
        if self.name == "array":
            return f"{self.components[0][1]}^{len(self.components)}" if self.components else "an empty array"
        if self.name == "record":
            return f"struct {{{'; '.join(f'{key}: {component_type}' for key, component_type in self.components)}}}"
        return (
            f"[{', '.join(str(component_type) for _, component_type in self.components)}]"
            if self.name == "tuple"
            else self.name
        )


BOOL, INT, REAL = Type("bool", Sort.BOOL), Type("int", Sort.INT), Type("real", Sort.REAL)
TYPES_BY_SORT = {scalar_type.sort: scalar_type for scalar_type in (BOOL, INT, REAL)}


def make_sequence_type(name: str, component_types: list[Type]) -> Type:
    return Type(name, components=tuple(enumerate(component_types)))


class Value(NamedTuple):
    type: Type
    terms: tuple[Term, ...]

    def get_component(self, key: str | int) -> Value:
        component_type, span = self.type.spans[key]
        return Value(component_type, self.terms[span])

    def iter_nested_values(self) -> Iterator[Value]:
        """Yield this value and its components at every depth."""
        yield self
        for key, _ in self.type.components:
            yield from self.get_component(key).iter_nested_values()


def make_scalar(term: Term) -> Value:
    return Value(TYPES_BY_SORT[term.sort], (term,))


def make_aggregate(aggregate_type: Type, components: list[Value]) -> Value:
    return Value(aggregate_type, tuple([term for component in components for term in component.terms]))


def check_types(values: list[Value], types: list[Type], token: Token, description: str) -> None:
    if len(values) != len(types):
        raise token.make_error(f"{description} needs {len(types)} value(s) but gets {len(values)}; make them agree")
    for value, expected_type in zip(values, types, strict=True):
        if value.type is not expected_type and value.type != expected_type:
            mixes_int_and_real = {value.type, expected_type} == {INT, REAL}
            hint = (
                "write reals as 1.0, or cast with real(x) or int(x)" if mixes_int_and_real else "make the types agree"
            )
            raise token.make_error(f"{description} needs {expected_type} but gets {value.type}; {hint}")


def make_conditional(condition: Term, then_value: Value, else_value: Value) -> Value:
    pairs = zip(then_value.terms, else_value.terms, strict=True)
    return Value(then_value.type, tuple([ite(condition, left, right) for left, right in pairs]))
