"""The kernel statements of Esterel, to which the parser reduces every derived statement.

Names are parser tokens, so they carry a line and column. Nodes compare by identity: each `Pause` has its own register,
named after the line of its `token`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from lark import Token

from cpsverify.model.errors import SourceLocation
from cpsverify.readers.source import Source

TICK = "tick"


@dataclass(frozen=True, eq=False, slots=True)
class Expression:
    """`op` is an operator, "call", the type of a `literal`, or the way in which `token` is read.

    The ways are "name", "value", "previous_value" and "trap_value". For "test", `literal` is a signal expression.
    """

    op: str
    token: Token
    operands: tuple[Expression, ...] = ()
    literal: Any = None


@dataclass(frozen=True, eq=False, slots=True)
class Declaration:
    """A constant, a variable, or a valued signal or trap. `combiner` is an operator or a function's name."""

    name: Token
    type_name: Token
    initial: Expression | None = None
    combiner: Token | None = None


@dataclass(frozen=True, eq=False, slots=True)
class Pre:
    signal: Token


@dataclass(frozen=True, eq=False, slots=True)
class Exited:
    """A handler's test that `trap` was exited."""

    trap: Token


@dataclass(frozen=True, eq=False, slots=True)
class Connective:
    op: Literal["not", "and", "or"]
    operands: tuple[Test, ...]


Test = Token | Pre | Exited | Connective | Expression


@dataclass(frozen=True, eq=False, slots=True)
class Delay:
    """Elapses when the test has held `count` times, not counting the first instant unless `immediate`."""

    test: Test
    count: int | Expression = 1
    immediate: bool = False

    @property
    def token(self) -> Token:
        test = self.test
        while isinstance(test, Connective):
            test = test.operands[0]
        assert not isinstance(test, Exited | Expression)
        return test.signal if isinstance(test, Pre) else test


@dataclass(frozen=True, eq=False, slots=True)
class Pause:
    token: Token


@dataclass(frozen=True, eq=False, slots=True)
class Halt:
    token: Token


@dataclass(frozen=True, eq=False, slots=True)
class Emit:
    signal: Token
    value: Expression | None = None


@dataclass(frozen=True, eq=False, slots=True)
class Exit:
    trap: Token
    value: Expression | None = None


@dataclass(frozen=True, eq=False, slots=True)
class Assign:
    variable: Token
    value: Expression


@dataclass(frozen=True, eq=False, slots=True)
class Call:
    procedure: Token
    references: tuple[Token, ...]
    values: tuple[Expression, ...]


@dataclass(frozen=True, eq=False, slots=True)
class Variables:
    declarations: tuple[Declaration, ...]
    body: Statement


@dataclass(frozen=True, eq=False, slots=True)
class Sequence:
    statements: tuple[Statement, ...]


@dataclass(frozen=True, eq=False, slots=True)
class Parallel:
    """If `is_derived`, the branches implement a weak abortion, and its count may read what its body writes."""

    branches: tuple[Statement, ...]
    is_derived: bool = False


@dataclass(frozen=True, eq=False, slots=True)
class Present:
    """The first case whose test holds is taken."""

    cases: tuple[tuple[Test, Statement], ...]
    otherwise: Statement


@dataclass(frozen=True, eq=False, slots=True)
class Loop:
    """Runs `body` `times` times (at least once), or forever if `times` is None.

    `keyword` is None in a derived statement whose body always pauses.
    """

    body: Statement
    keyword: Token | None = None
    times: int | Expression | None = None


@dataclass(frozen=True, eq=False, slots=True)
class Abort:
    """Strong abortion, followed by the handler of the first case whose delay elapses."""

    body: Statement
    cases: tuple[tuple[Delay, Statement], ...]


@dataclass(frozen=True, eq=False, slots=True)
class Suspend:
    body: Statement
    test: Test


@dataclass(frozen=True, eq=False, slots=True)
class Trap:
    """The handler starts when any of the traps is exited."""

    names: Mapping[Token, Declaration | None]
    body: Statement
    handler: Statement


@dataclass(frozen=True, eq=False, slots=True)
class Local:
    signals: Mapping[Token, Declaration | None]
    body: Statement


@dataclass(frozen=True, eq=False, slots=True)
class Run:
    """`renamings` are (actual, formal) pairs of signals, and `data_renamings` (kind, actual, formal)."""

    module: Token
    renamings: tuple[tuple[Token, Token], ...] = ()
    data_renamings: tuple[tuple[str, Expression, Token], ...] = ()


_SimpleStatement = Pause | Halt | Emit | Exit | Assign | Call
Statement = _SimpleStatement | Sequence | Parallel | Present | Loop | Abort | Suspend | Trap | Local | Variables | Run
NOTHING = Sequence(())


@dataclass(frozen=True, slots=True)
class InputRelation:
    """The signals exclude each other (`#`), or the first implies the second (`=>`)."""

    op: Literal["#", "=>"]
    signals: tuple[Token, ...]


@dataclass(frozen=True, slots=True)
class DataDeclarations:
    """A function has (parameter types, result type), and a procedure (reference types, value types)."""

    types: list[Token] = field(default_factory=list)
    constants: dict[Token, Declaration] = field(default_factory=dict)
    functions: dict[Token, tuple[tuple[Token, ...], Token]] = field(default_factory=dict)
    procedures: dict[Token, tuple[tuple[Token, ...], tuple[Token, ...]]] = field(default_factory=dict)
    valued_signals: dict[Token, Declaration] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Module:
    """`interface` maps each signal to "input", "output", "inputoutput" or "sensor", in order of declaration."""

    source: Source
    name: Token
    interface: dict[Token, str]
    relations: tuple[InputRelation, ...]
    body: Statement
    data: DataDeclarations

    def locate_token(self, token: Token) -> SourceLocation:
        return self.source.get_location(token.line or 0, token.column or 0)

    @cached_property
    def statements(self) -> list[Statement]:
        statements = [self.body]
        for statement in statements:
            statements.extend(_get_children(statement))
        return statements

    @cached_property
    def callee_names(self) -> list[Token]:
        """The module name of each `run` statement."""
        return [statement.module for statement in self.statements if isinstance(statement, Run)]


def _get_children(statement: Statement) -> tuple[Statement, ...]:
    match statement:
        case Sequence(children) | Parallel(children):
            return children
        case Present(cases, child) | Abort(child, cases):
            return (child, *[branch for _, branch in cases])
        case Loop(body) | Suspend(body) | Local(_, body) | Variables(_, body):
            return (body,)
        case Trap(_, body, handler):
            return body, handler
    return ()
