"""Type-checks a scenario's expressions: those of a model, with the scenario's names and a few more functions.

Every name of a scenario becomes a `Parameter`, whether or not it changes over time.
"""

import math
from dataclasses import dataclass, field
from typing import ClassVar, get_args

from cpsverify.model.errors import format_suggestion
from cpsverify.model.expressions import Constant, Expression, Index, Operation, Parameter, ScenarioFunction
from cpsverify.readers.yaml_model import symbol_table
from cpsverify.readers.yaml_model.expression_parser import OffsetLocator, SyntaxNode
from cpsverify.readers.yaml_model.type_checker import CONSTANT_CONTEXT, FUNCTIONS, ExpressionResolver, infer_type
from cpsverify.sim.evaluation import ValueType

_ARGUMENT_COUNTS: dict[str, tuple[float, float]] = {
    **dict.fromkeys([*FUNCTIONS, *get_args(ScenarioFunction), "atan"], (1, 1)),
    **dict.fromkeys(["mod", "uniform", "normal"], (2, 2)),
    **dict.fromkeys(["min", "max"], (2, math.inf)),
    "round": (1, 2),
    "if": (3, 3),
}


@dataclass(frozen=True, slots=True)
class Symbol:
    kind: ValueType
    is_array: bool = False
    reads_state: bool = False
    is_random: bool = False


@dataclass
class ScenarioSymbols:
    """The symbols and choice names declared so far."""

    symbols: dict[str, Symbol] = field(default_factory=dict)
    choices: list[str] = field(default_factory=list)

    def infer_kind(self, node: Expression) -> ValueType:
        match node:
            case Parameter():
                return self.symbols[node.name].kind
            case Constant(str() as choice):
                return frozenset([choice])
            case Operation("if", (_, then, otherwise)):
                kind, other_kind = self.infer_kind(then), self.infer_kind(otherwise)
                return kind | other_kind if isinstance(kind, frozenset) and isinstance(other_kind, frozenset) else kind
        return "bool" if infer_type(node, symbol_table.SymbolTable()) == "bool" else "number"

    def make_resolver(self, locate: OffsetLocator, indices: tuple[str, ...] = ()) -> ScenarioResolver:
        scope = symbol_table.NameScope(symbol_table.SymbolTable(), indices={name: name for name in indices})
        return ScenarioResolver(scope, CONSTANT_CONTEXT, locate, names=self)


def _describe_kind(kind: ValueType) -> str:
    if isinstance(kind, frozenset):
        return f"one of {', '.join(sorted(kind))}" if len(kind) > 1 else f"the name {min(kind)}"
    return "a number" if kind == "number" else "a condition"


@dataclass(kw_only=True)
class ScenarioResolver(ExpressionResolver):
    names: ScenarioSymbols
    max_depth: ClassVar[int] = 80

    def resolve_as(self, node: SyntaxNode, kind: ValueType | None) -> Expression:
        """Resolve `node`, which must be of `kind`, or of some of its choices."""
        return self._check_kind(node, self.resolve_expression(node, None), kind)

    def _check_kind(self, node: SyntaxNode, result: Expression, kind: ValueType | None) -> Expression:
        actual = self.names.infer_kind(result)
        is_subset = isinstance(actual, frozenset) and isinstance(kind, frozenset) and actual <= kind
        if kind not in (None, actual) and not is_subset:
            raise self._make_error(node, f"this is {_describe_kind(actual)}; give {_describe_kind(kind)}")
        return result

    def _check_type(
        self, node: SyntaxNode, result: Expression, expected_type: symbol_table.ValueType | None
    ) -> Expression:
        return self._check_kind(node, result, expected_type and ("bool" if expected_type == "bool" else "number"))

    def _resolve_same_kind(self, first: Expression, node: SyntaxNode, must_overlap: bool) -> Expression:
        second = self.resolve_expression(node, None)
        kind, other_kind = self.names.infer_kind(first), self.names.infer_kind(second)
        are_choices = isinstance(kind, frozenset) and isinstance(other_kind, frozenset)
        return (
            second
            if are_choices and not (must_overlap and {*kind}.isdisjoint(other_kind))
            else self._check_kind(node, second, kind)
        )

    def _is_index_name_taken(self, name: str, scope: symbol_table.NameScope) -> bool:
        return name in scope.indices or name in self.names.symbols

    def _resolve_member(self, node: SyntaxNode, expected_type: symbol_table.ValueType | None) -> Expression:
        return self._resolve_rate(node)

    def _resolve_rate(self, node: SyntaxNode) -> Expression:
        raise self._make_error(node, "a scenario reads only its own names, without `.` or `'`; declare it here")

    def _resolve_name(self, node: SyntaxNode) -> Expression:
        name, symbol = node.text, self.names.symbols.get(node.text)
        known_names = [*self.names.symbols, *self.scope.indices, *self.names.choices]
        if name not in known_names and name.lower() not in ("true", "false"):
            raise self._make_error(node, f"'{name}' is not declared above{format_suggestion(name, known_names)}")
        if symbol and symbol.is_array:
            return Parameter(name, self.resolve_element_index(node), self.locate(node.offset))
        if node.children:
            raise self._make_error(node, f"{name} is not an array; remove the index")
        if symbol:
            return Parameter(name, None, self.locate(node.offset))
        if name in self.scope.indices:
            return Index(name)
        return Constant(name if name in self.names.choices else name.lower() == "true")

    def resolve_element_index(self, node: SyntaxNode) -> Expression:
        """Resolve the single index of the array reference `node`."""
        if len(node.children) != 1:
            raise self._make_error(node, f"{node.text} is an array; give it one index, as in {node.text}[1]")
        return self.resolve_expression(node.children[0], "real")

    def _resolve_equality(self, node: SyntaxNode) -> Expression:
        left = self.resolve_expression(node.children[0], None)
        return self._make_operation(
            node, "==", left, self._resolve_same_kind(left, node.children[1], must_overlap=True)
        )

    def _resolve_call(self, node: SyntaxNode) -> Expression:
        name, count = node.text, len(node.children)
        if name not in _ARGUMENT_COUNTS:
            raise self._make_error(node, f"unknown function '{name}'{format_suggestion(name, _ARGUMENT_COUNTS)}")
        min_count, max_count = _ARGUMENT_COUNTS[name]
        if not min_count <= count <= max_count:
            hint = f"give it at least {min_count}" if count < min_count else f"give it at most {max_count}"
            usage = "write if(CONDITION, THEN, OTHERWISE), with three arguments" if name == "if" else hint
            raise self._make_error(node, f"{name} has {count} arguments; {usage}")
        if name != "if":
            return self._make_operation(
                node, name, *[self.resolve_expression(child, "real") for child in node.children]
            )
        condition, then = (
            self.resolve_expression(node.children[0], "bool"),
            self.resolve_expression(node.children[1], None),
        )
        return self._make_operation(
            node, name, condition, then, self._resolve_same_kind(then, node.children[2], must_overlap=False)
        )
