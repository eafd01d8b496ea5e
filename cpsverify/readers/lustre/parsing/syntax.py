"""The abstract syntax tree of a Lustre program."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from cpsverify.readers.lustre.parsing.tokens import Token


class Expr(NamedTuple):
    """An expression or a type expression. `op` determines the contents of `args` and `value`."""

    op: str
    token: Token
    args: tuple[Expr, ...] = ()
    value: Any = None
    type_arguments: tuple[Expr, ...] = ()

    def collect_names(self) -> dict[str, Token]:
        """Return the identifiers that the expression reads, including those that it binds itself."""
        names, pending = {}, [self]
        while pending:
            expr = pending.pop()
            if expr.op in ("name", "last"):
                names[expr.token.text] = expr.token
            pending += expr.args
            if expr.op == "clocked call":
                pending += expr.value.values()
            elif expr.op in ("forall", "exists"):
                pending += [declaration.type for declaration in expr.value]
            elif expr.op == "subrange":
                pending += filter(None, expr.value)
        return names


class Declaration(NamedTuple):
    """A constant without `value` has an arbitrary value of its type. With a `value`, `type` is optional."""

    name: Token
    type: Expr | None
    value: Expr | None = None
    is_constant: bool = False


class Target(NamedTuple):
    """The left side of an equation. `A[i]` defines every element."""

    name: Token
    indices: tuple[Token, ...] = ()


class Equation(NamedTuple):
    targets: list[Target]
    value: Expr


class IfBlock(NamedTuple):
    """If `is_lazy`, as in a `when` or `cond` block, a branch runs only in the instants that select it."""

    condition: Expr
    then_statements: list[Statement]
    else_statements: list[Statement]
    is_lazy: bool = False


class RestartBlock(NamedTuple):
    statements: list[Statement]
    condition: Expr


class Frame(NamedTuple):
    """A variable that the body leaves undefined keeps its last value."""

    names: list[Token]
    initial: list[Equation]
    body: list[Statement]


class PropertyDeclaration(NamedTuple):
    """`steps` are the first and the last instant in which a `reachable` condition counts."""

    kind: Literal["assert", "check", "reachable", "assume", "guarantee", "require", "ensure"]
    name: str
    condition: Expr
    steps: tuple[Expr | None, Expr | None] = (None, None)


type Statement = Equation | IfBlock | RestartBlock | Frame | PropertyDeclaration


class Mode(NamedTuple):
    name: Token
    properties: list[PropertyDeclaration]


class Import(NamedTuple):
    name: Token
    inputs: list[Expr]
    outputs: list[Expr]
    type_arguments: tuple[Expr, ...]


@dataclass
class Body:
    """The body of a node or of a contract."""

    declarations: list[Declaration] = field(default_factory=list)
    equations: list[Statement] = field(default_factory=list)
    properties: list[PropertyDeclaration] = field(default_factory=list)
    modes: list[Mode] = field(default_factory=list)
    imports: list[Import] = field(default_factory=list)


@dataclass
class Node:
    """A node, a function or a contract. An imported one has no `body`. `callees` names the nodes that it calls."""

    kind: str
    name: Token
    inputs: list[Declaration]
    outputs: list[Declaration]
    contract: Body | None = None
    body: Body | None = None
    is_main: bool = False
    is_transparent: bool = False
    type_parameters: list[Token] = field(default_factory=list)
    callees: set[str] = field(default_factory=set)


@dataclass
class Program:
    """`is_jkind_dialect` is true if no file has syntax that only Kind 2 reads."""

    is_jkind_dialect: bool = True
    is_compositional: bool = False
    type_parameters: dict[str, list[Token]] = field(default_factory=dict)
    types: dict[str, Expr] = field(default_factory=dict)
    constants: list[Declaration] = field(default_factory=list)
    enumerations: list[Expr] = field(default_factory=list)
    nodes: dict[str, Node] = field(default_factory=dict)
    contracts: dict[str, Node] = field(default_factory=dict)
    texts: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    _warned: set[tuple[str, int]] = field(default_factory=set)

    def add_warning(self, token: Token, message: str) -> None:
        """Add a note at `token`, unless it already has one."""
        if (key := (token.source.name, token.offset)) not in self._warned:
            self._warned.add(key)
            self.notes.append(f"{token.location}: {message}")
