"""Translates the estimator's Python functions to C99, so that the exported monitor runs the same algorithm.

The subset is a part of `native`'s that allocates nothing: numbers, dataclasses, and lists that the caller provides.
A frozen dataclass is a value, any other a pointer, and a list is a pointer with a length. Indices are not checked.
"""

import ast
import builtins
import inspect
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import is_dataclass
from types import NoneType
from typing import Any, NamedTuple

from cpsverify.native.data_layout import DataType, get_members, is_list, is_reference
from cpsverify.native.translation import get_annotations
from cpsverify.writers.c.identifiers import format_double

PREFIX = "cpsverify_estimator_"

_SCALAR_TYPES = {float: "double", int: "int32_t", bool: "bool", NoneType: "void"}
_OPERATORS: dict[type, str] = {
    ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.FloorDiv: "/", ast.Mod: "%",
    ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=",
    ast.And: "&&", ast.Or: "||",
}  # fmt: skip


class _Value(NamedTuple):
    code: str
    type: DataType


def format_value(value: Any) -> str:
    """Return the initializer of a number or a frozen dataclass."""
    if is_dataclass(value):
        return "{" + ", ".join(map(format_value, vars(value).values())) + "}"
    return format_double(value) if isinstance(value, float) else str(value).lower()


class CTranslator:
    """`math_calls` has a format string for each function of `math`. Values of the `constant_types` are read-only."""

    def __init__(self, math_calls: Mapping[str, str], constant_types: Sequence[DataType]) -> None:
        self.math_calls, self._constant_types = math_calls, constant_types
        self.type_definitions: dict[str, str] = {}
        self.function_definitions: dict[Callable[..., Any], str] = {}

    def get_type_name(self, data_type: DataType) -> str:
        """Define the type, after those of its members, if it is new."""
        if data_type in _SCALAR_TYPES:
            return _SCALAR_TYPES[data_type]
        if is_list(data_type):
            element_type = get_members(data_type)[0]
            name = f"{PREFIX}{element_type.__name__.lower()}_list"
            members = [self._format_pointer(element_type) + "items", "int32_t length"]
        else:
            name = PREFIX + data_type.__name__.lower()
            members = [f"{self.get_type_name(item)} {field}" for field, item in get_members(data_type).items()]
        body = "".join(f"    {member};\n" for member in members)
        self.type_definitions.setdefault(name, f"typedef struct {{\n{body}}} {name};\n")
        return name

    def _format_pointer(self, data_type: DataType) -> str:
        return f"{'const ' * (data_type in self._constant_types)}{self.get_type_name(data_type)} *"

    def format_declaration(self, data_type: DataType, name: str) -> str:
        return (
            self._format_pointer(data_type) if is_reference(data_type) else self.get_type_name(data_type) + " "
        ) + name

    def translate_function(self, function: Callable[..., Any]) -> str:
        """Define `function`, after those that it calls, and return its name. Raises SyntaxError outside the subset."""
        name = PREFIX + function.__name__.lstrip("_")
        if function not in self.function_definitions:
            self.function_definitions[function] = _FunctionTranslator(self, function).translate_definition(name)
        return name


class _FunctionTranslator:
    def __init__(self, module: CTranslator, function: Callable[..., Any]) -> None:
        self._module, self._function = module, function
        self._parameters, self._result_type = get_annotations(function)
        self._types = dict(self._parameters)
        self._loop_count = 0

    def translate_definition(self, name: str) -> str:
        (definition,) = ast.parse(inspect.getsource(self._function)).body
        assert isinstance(definition, ast.FunctionDef)
        body, declare = list(self._translate_block(definition.body)), self._module.format_declaration
        parameters = ", ".join(declare(data_type, parameter) for parameter, data_type in self._parameters.items())
        local_names = [local for local in self._types if local not in self._parameters]
        lines = [*[f"    {declare(self._types[local], local)};" for local in local_names], *body]
        return "\n".join([f"static {declare(self._result_type, name)}({parameters})", "{", *lines, "}\n"])

    def _refuse(self, node: ast.AST) -> SyntaxError:
        return SyntaxError(f"{self._function.__qualname__}: `{ast.unparse(node)}` is outside the subset for C")

    def _translate_block(self, statements: Sequence[ast.stmt]) -> Iterator[str]:
        return ("    " + line for statement in statements for line in self._translate_statement(statement))

    def _declare_local(self, node: ast.AST, name: str, data_type: DataType) -> None:
        if self._types.setdefault(name, data_type) != data_type:
            raise self._refuse(node)

    def _translate_statement(self, node: ast.stmt) -> list[str]:
        match node:
            case ast.Expr(ast.Constant()):
                return []
            case ast.Expr(call):
                return [f"{self._format_operand(call)};"]
            case ast.Assign([target], source):
                value = self._translate_expression(source)
                if isinstance(target, ast.Name):
                    self._declare_local(node, target.id, value.type)
                return [f"{self._format_operand(target)} = {_strip_parentheses(value.code)};"]
            case ast.AugAssign(target, ast.Add() | ast.Mult() as operator, source):
                return [f"{self._format_operand(target)} {_OPERATORS[type(operator)]}= {self._format_operand(source)};"]
            case ast.Return(ast.expr() as result):
                return [f"return {self._format_operand(result)};"]
            case ast.Return():
                return ["return;"]
            case ast.Continue():
                return ["continue;"]
            case ast.If(test, body, orelse):
                lines = [f"if ({self._format_operand(test)}) {{", *self._translate_block(body)]
                if len(orelse) == 1 and isinstance(orelse[0], ast.If):
                    first, *remaining_lines = self._translate_statement(orelse[0])
                    return [*lines, f"}} else {first}", *remaining_lines]
                return [*lines, *["} else {"] * bool(orelse), *self._translate_block(orelse), "}"]
            case ast.While(test, body, []):
                return [f"while ({self._format_operand(test)}) {{", *self._translate_block(body), "}"]
            case ast.For(ast.Name(name), ast.Call(ast.Name("range"), [*starts, end]), body, []) if len(starts) <= 1:
                self._loop_count += 1
                limit, first = f"end{self._loop_count}", self._format_operand(starts[0]) if starts else "0"
                self._declare_local(node, name, int)
                self._declare_local(node, limit, int)
                header = f"for ({name} = {first}, {limit} = {self._format_operand(end)}; {name} < {limit}; ++{name}) {{"
                return [header, *self._translate_block(body), "}"]
        raise self._refuse(node)

    def _format_operand(self, node: ast.expr) -> str:
        return _strip_parentheses(self._translate_expression(node).code)

    def _get_global(self, node: ast.expr) -> Any:
        if isinstance(node, ast.Attribute):
            return None if (owner := self._get_global(node.value)) is None else getattr(owner, node.attr)
        if not isinstance(node, ast.Name) or node.id in self._types:
            return None
        return self._function.__globals__.get(node.id, getattr(builtins, node.id, None))

    def _translate_expression(self, node: ast.expr) -> _Value:
        if (constant := node.value if isinstance(node, ast.Constant) else self._get_global(node)) is not None:
            cast = f"({self._module.get_type_name(type(constant))})" * is_dataclass(constant)
            return _Value(cast + format_value(constant), type(constant))
        match node:
            case ast.Name(name):
                return _Value(name, self._types[name])
            case ast.Attribute(owner_node, name):
                owner = self._translate_expression(owner_node)
                return _Value(
                    owner.code + ("->" if is_reference(owner.type) else ".") + name, get_members(owner.type)[name]
                )
            case ast.Subscript(owner_node, index):
                owner = self._translate_expression(owner_node)
                return _Value(f"{owner.code}.items[{self._format_operand(index)}]", get_members(owner.type)[0])
            case ast.UnaryOp(ast.Not() | ast.USub() as sign, operand):
                value = self._translate_expression(operand)
                return _Value(f"({'!' if isinstance(sign, ast.Not) else '-'}{value.code})", value.type)
            case ast.BinOp(left, operator, right):
                values = [self._translate_expression(left), self._translate_expression(right)]
                cast = "(double)" * (isinstance(operator, ast.Div) and _unify_types(values) is int)
                code = f"({cast}{values[0].code} {_OPERATORS[type(operator)]} {values[1].code})"
                return _Value(code, float if cast else _unify_types(values))
            case ast.Compare(left, [comparison], [right]):
                return self._join_operands(comparison, [left, right])
            case ast.BoolOp(connective, operands):
                return self._join_operands(connective, operands)
            case ast.IfExp(test, body, orelse):
                condition, *values = map(self._translate_expression, (test, body, orelse))
                return _Value(f"({condition.code} ? {values[0].code} : {values[1].code})", _unify_types(values))
            case ast.Call(function, arguments, []):
                return self._translate_call(
                    node, self._get_global(function), [*map(self._translate_expression, arguments)]
                )
        raise self._refuse(node)

    def _join_operands(self, operator: ast.AST, operands: Sequence[ast.expr]) -> _Value:
        codes = [self._translate_expression(operand).code for operand in operands]
        return _Value("(" + f" {_OPERATORS[type(operator)]} ".join(codes) + ")", bool)

    def _translate_call(self, node: ast.Call, function: Any, values: list[_Value]) -> _Value:
        arguments = ", ".join(_strip_parentheses(value.code) for value in values)
        if inspect.isfunction(function):
            return _Value(f"{self._module.translate_function(function)}({arguments})", get_annotations(function)[1])
        if is_dataclass(function):
            return _Value(f"({self._module.get_type_name(function)}){{{arguments}}}", function)
        if function in (min, max) and len(values) == 2 and _unify_types(values) is int:
            return _Value(f"CPSVERIFY_{function.__name__.upper()}({arguments})", int)
        if function in _FLOAT_BUILTINS:
            return _Value(f"{self._module.translate_function(_FLOAT_BUILTINS[function])}({arguments})", float)
        if function is len:
            return _Value(f"{values[0].code}.length", int)
        if function is int:
            return _Value(f"(int32_t)({arguments})", int)
        if function is getattr(math, name := function.__name__, None):
            return _Value(self._module.math_calls[name].format(arguments), float)
        raise self._refuse(node)


def _select_min(first: float, second: float) -> float:
    return second if second < first else first


def _select_max(first: float, second: float) -> float:
    return second if second > first else first


def _remove_sign(value: float) -> float:
    return -value if value < 0 else value


_FLOAT_BUILTINS: dict[Any, Callable[..., float]] = {min: _select_min, max: _select_max, abs: _remove_sign}


def _unify_types(values: Sequence[_Value]) -> DataType:
    return float if any(value.type is float for value in values) else values[0].type


def _strip_parentheses(code: str) -> str:
    """Remove a pair of parentheses that encloses all of `code`."""
    depth = 0
    for match in re.finditer(r"[()]", code):
        depth += 1 if match[0] == "(" else -1
        if depth == 0:
            return code[1:-1] if code[0] == "(" and match.end() == len(code) else code
    return code
