"""Expressions of the YAML format, with names resolved and operands type-checked.

Nodes compare structurally, ignoring their source `location`. `reads_state` is true if a node's value depends
on variables or modes, not only on parameters and indices. The reader limits the depth, so recursive traversal
is safe.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from fractions import Fraction
from typing import ClassVar, Literal

from cpsverify.model.errors import SourceLocation

Arithmetic = Literal["+", "neg", "*", "/", "^", "min", "max", "abs", "sqrt", "exp", "log", "sin", "cos", "atan"]
Comparison = Literal["==", "<=", "<"]
Connective = Literal["and", "or", "not"]
ScenarioFunction = Literal["if", "tan", "tanh", "floor", "ceil", "sign", "mod", "round", "uniform", "normal"]
Operator = Arithmetic | Comparison | Connective | ScenarioFunction


@dataclass(frozen=True, slots=True)
class Constant:
    """A string is one of a parameter's `choices`."""

    value: Fraction | bool | str
    reads_state: ClassVar[bool] = False


@dataclass(frozen=True, slots=True)
class Index:
    """A name bound by `each`, by `any`, `all` or `sum`, or by a derived array."""

    name: str
    reads_state: ClassVar[bool] = False


@dataclass(frozen=True, slots=True)
class Parameter:
    """A parameter or a derived value, or with `index` one element of it."""

    name: str
    index: Expression | None
    location: SourceLocation = field(compare=False, repr=False)
    reads_state: ClassVar[bool] = False


@dataclass(frozen=True, slots=True)
class Indexed:
    """One instance of an automaton or of an event. Without `each` or brackets it has no indices."""

    name: str
    indices: tuple[Expression, ...]
    location: SourceLocation = field(compare=False, repr=False)


@dataclass(frozen=True, slots=True)
class Variable:
    """A variable or its `rate`. Shared variables and `network.TIME` have no owner."""

    owner: Indexed | None
    name: str
    rate: bool = False
    reads_state: ClassVar[bool] = True


@dataclass(frozen=True, slots=True)
class ModeTest:
    """True if the automaton `owner` is in the mode with index `mode`."""

    owner: Indexed
    mode: int
    reads_state: ClassVar[bool] = True


@dataclass(frozen=True, slots=True)
class Operation:
    """`+`, `min`, `max`, `and` and `or` take any number of operands.

    The reader rewrites `-`, `>`, `>=`, `!=`, `=>` and chains. `==` compares two numbers or two choices.
    """

    operator: Operator
    operands: tuple[Expression, ...]
    location: SourceLocation = field(compare=False, repr=False)
    reads_state: bool = field(init=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "reads_state", any(operand.reads_state for operand in self.operands))


@dataclass(frozen=True, slots=True)
class IndexRange:
    """`name in low..high`, both included. The bounds may read the indices before it."""

    name: str
    low: Expression
    high: Expression
    location: SourceLocation = field(compare=False, repr=False)


@dataclass(frozen=True, slots=True)
class Aggregate:
    """`sum`, `all` or `any`: the operator applied to the body's value at every index."""

    operator: Literal["+", "and", "or"]
    ranges: tuple[IndexRange, ...]
    body: Expression

    @property
    def reads_state(self) -> bool:
        return self.body.reads_state


Expression = Constant | Index | Parameter | Variable | ModeTest | Operation | Aggregate

TRUE = Constant(True)


def get_children(node: Expression) -> tuple[Expression, ...]:
    if isinstance(node, Operation):
        return node.operands
    if isinstance(node, Parameter):
        return () if node.index is None else (node.index,)
    if isinstance(node, Variable | ModeTest):
        return node.owner.indices if node.owner else ()
    if isinstance(node, Aggregate):
        return (*(bound for index_range in node.ranges for bound in (index_range.low, index_range.high)), node.body)
    return ()


def walk_expression(root: Expression) -> Iterator[Expression]:
    """Yield `root` and its descendants in preorder, including those in indices and ranges."""
    stack = [root]
    while stack:
        node = stack.pop()
        yield node
        stack.extend(reversed(get_children(node)))


def format_instance_name(name: str, indices: tuple[int, ...]) -> str:
    """Return the display name, such as `tank`, `train[2]` or `mutex[1,2]`."""
    return f"{name}[{','.join(map(str, indices))}]" if indices else name
