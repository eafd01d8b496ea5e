"""Name resolution within one instance of a Lustre node."""

from collections import ChainMap
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from cpsverify.model.errors import format_suggestion
from cpsverify.model.terms import FALSE, Term, and_
from cpsverify.readers.lustre.flattened_program import Clock
from cpsverify.readers.lustre.parsing.tokens import Token, reject_unsupported_keyword
from cpsverify.readers.lustre.values import Type, Value


class LazyDefinition[T]:
    """A definition that is evaluated on first use, so that it may refer to later declarations."""

    def __init__(self, name: Token, compute: Callable[[], T], hint: str = "break the cycle") -> None:
        self._name, self._compute, self._hint = name, compute, hint
        self._is_started = False
        self._result: T | None = None

    def __call__(self) -> T:
        if self._result is None:
            if self._is_started:
                raise self._name.make_error(f"'{self._name.text}' is defined in terms of itself; {self._hint}")
            self._is_started = True
            self._result = self._compute()
        return self._result


def resolve_name[T](name: Token, table: ChainMap[str, T] | dict[str, T], description: str) -> T:
    if name.text not in table:
        reject_unsupported_keyword(name)
        raise name.make_error(f"unknown {description} '{name.text}'{format_suggestion(name.text, table)}")
    return table[name.text]


@dataclass(frozen=True, slots=True)
class Scope:
    """One node instance. `prefix` qualifies its variables' names, and `callers` is its call stack.

    `stateless_context` describes the context if it forbids `pre`, `->` and node calls. `last_values` has a frame's
    values of `last`. `is_guarded` is set where the value is unused in the first instant, and `is_index` within an array
    index.
    """

    names: ChainMap[str, Callable[[], Value]]
    prefix: str = ""
    clock: Clock = field(default_factory=Clock)
    callers: tuple[Token, ...] = ()
    stateless_context: str = ""
    is_guarded: bool = False
    is_index: bool = False
    index_premise: Term | None = None
    """An index must be in bounds only where this holds. Unless it is None, eager operators strengthen it too."""
    is_unread: Term = FALSE
    """Under a `pre`, the instant in which that does not read its operand."""
    types: Mapping[str, Type] = field(default_factory=dict)
    """The values of the type parameters."""
    bound_names: frozenset[str] = frozenset()
    shared_instances: dict[object, list[Value]] | None = None
    universal_quantifiers: frozenset[Token] = frozenset()
    """The quantifiers that a free constant can replace in the current property."""
    call_indices: dict[str, int] = field(default_factory=dict)
    modes: dict[str, Callable[[], Term]] = field(default_factory=dict)
    last_values: dict[str, Callable[[], Value]] = field(default_factory=dict)

    def declare_name(self, name: Token, get_value: Callable[[], Value]) -> None:
        if name.text in self.names.maps[0]:
            raise name.make_error(f"'{name.text}' is declared twice; rename or remove one")
        self.names[name.text] = get_value

    def bind_name(self, name: Token, value: Value) -> Scope:
        names = self.names.new_child({name.text: lambda: value})
        return replace(self, names=names, bound_names=self.bound_names | {name.text})

    def share_instances(self) -> Scope:
        return replace(self, shared_instances={}) if self.shared_instances is None else self

    def with_guarded(self, is_guarded: bool) -> Scope:
        return self if is_guarded == self.is_guarded else replace(self, is_guarded=is_guarded)

    def add_index_premise(self, condition: Term) -> Scope:
        premise = self.index_premise
        return self if premise is None else replace(self, index_premise=and_(premise, condition))

    def check_state_allowed(self, token: Token) -> None:
        if self.stateless_context:
            raise token.make_error(f"'{token.text}' needs memory, which {self.stateless_context} lacks; use a node")
