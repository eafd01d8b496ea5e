"""The symbol table of a YAML model, the scope of an expression, and the validation of names."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from cpsverify.model.expressions import Indexed
from cpsverify.model.terms import Sort
from cpsverify.readers.parameters import BOOLEANS, format_value
from cpsverify.readers.yaml_nodes import YamlNode, require_scalar

ValueType = Literal["real", "bool", "choice"]

RESERVED_WORDS = frozenset({"and", "or", "not", "time", *BOOLEANS})
MAX_NAME_LENGTH = 200
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e]")
_IDENTIFIER = re.compile(r"[^\W\d]\w*")


class ParameterSignature(NamedTuple):
    """The type of a parameter or derived value."""

    value_type: ValueType
    is_array: bool = False
    choices: tuple[str, ...] = ()


class AutomatonSignature(NamedTuple):
    """The externally visible names of an automaton. `arity` is the number of indices in its `each`.

    `outputs` is set only for a controller, and maps each of its `variables` to a sort.
    """

    arity: int
    variables: tuple[str, ...]
    clocks: tuple[str, ...]
    modes: Mapping[str, int]
    outputs: Mapping[str, Sort] | None = None

    def has_variable(self, variable: str) -> bool:
        return variable in self.variables or variable in self.clocks


@dataclass
class SymbolTable:
    """Filled in as the file is read. `pending_derived` names the derived values that are not yet defined.

    `outputs_read` contains each (controller, output) pair that some expression reads.
    """

    parameters: dict[str, ParameterSignature] = field(default_factory=dict)
    pending_derived: set[str] = field(default_factory=set)
    shared_variables: list[str] = field(default_factory=list)
    automata: dict[str, AutomatonSignature] = field(default_factory=dict)
    outputs_read: set[tuple[str, str]] = field(default_factory=set)
    notes: dict[str, None] = field(default_factory=dict)
    is_linear: bool = True

    def find_owners(self, variable: str) -> list[str]:
        """Return the automata that declare `variable`, excluding controllers, whose outputs need a prefix."""
        return [
            name
            for name, signature in self.automata.items()
            if signature.has_variable(variable) and signature.outputs is None
        ]


class NameScope(NamedTuple):
    """`automaton` encloses the expression. `indices` maps each visible index to a unique name."""

    symbol_table: SymbolTable
    automaton: Indexed | None = None
    indices: Mapping[str, str] = {}

    def add_index(self, name: str) -> NameScope:
        """Return a scope with the index `name`, renamed if it shadows one that `automaton` may still use."""
        unique_name = f"{self.indices[name]}#" if name in self.indices else name
        return self._replace(indices={**self.indices, name: unique_name})


def read_identifier(node: YamlNode, description: str) -> str:
    """Read a name that must be a valid, unreserved identifier."""
    name = require_scalar(node, f"the name of {description}").value
    if not _IDENTIFIER.fullmatch(name) or len(name) > MAX_NAME_LENGTH:
        hint = "list several as [x, y]" if "," in name else "use letters, digits and _, starting with a letter"
        raise node.make_error(f"{format_value(name)} cannot be the name of {description}; {hint}")
    if name in RESERVED_WORDS:
        raise node.make_error(f"'{name}' is a reserved word, so it cannot be the name of {description}; rename it")
    return name


def read_label(node: YamlNode, description: str) -> str:
    """Read a name that may be any single line of text."""
    name = require_scalar(node, f"the name of {description}").value.strip()
    if not name or _CONTROL_CHARACTER.search(name) or len(name) > MAX_NAME_LENGTH:
        raise node.make_error(f"{format_value(name)} cannot be the name of {description}; use one short line of text")
    return name


def require_unique_names(nodes: list[YamlNode], names: list[str]) -> tuple[str, ...]:
    seen = set()
    for node, name in zip(nodes, names, strict=True):
        if name in seen:
            raise node.make_error(f"{format_value(name)} is declared twice; remove or rename one")
        seen.add(name)
    return tuple(names)
