"""Translates annotated Python functions to LLVM IR.

The subset has assignment, `if`, `while`, `for` (over a list, `range`, `zip` or `enumerate`), `raise` and
`try`; arithmetic and comparisons; lists with `+`, `*`, slices and comprehensions; tuples; dataclasses with
methods, properties and operators; and `len`, `abs`, `min`, `max`, `sum`, `any`, `all`, `int`, `float`,
`time.monotonic` and parts of `math`. There is no recursion, and one kind of exception: `ArithmeticError`.

It differs from the interpreter in that integers have 64 bits, floats follow IEEE 754 and raise nothing,
`//` and `%` truncate, and only a literal index may be negative. Each index is checked. No floating-point
operation is reordered or fused.
"""

import ast
import builtins
import inspect
import math
import struct
import textwrap
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, is_dataclass
from functools import partial, reduce
from types import GenericAlias, NoneType
from typing import Any, get_type_hints

from cpsverify.native.assembly import FunctionAssembler, Status, Value
from cpsverify.native.data_layout import (
    DataType,
    format_type,
    get_members,
    get_reachable_types,
    is_list,
    resolve_type,
    retain,
)

_ARITHMETIC: dict[type, tuple[str, str, str]] = {
    ast.Add: ("add", "fadd", "__add__"),
    ast.Sub: ("sub", "fsub", "__sub__"),
    ast.Mult: ("mul", "fmul", "__mul__"),
    ast.Div: ("", "fdiv", "__truediv__"),
    ast.FloorDiv: ("sdiv", "", "__floordiv__"),
    ast.Mod: ("srem", "", "__mod__"),
}
_COMPARISONS: dict[type, tuple[str, str]] = {
    ast.Eq: ("eq", "oeq"),
    ast.NotEq: ("ne", "une"),
    ast.Lt: ("slt", "olt"),
    ast.LtE: ("sle", "ole"),
    ast.Gt: ("sgt", "ogt"),
    ast.GtE: ("sge", "oge"),
}
_INTRINSICS: dict[Any, str] = {abs: "fabs"} | {
    getattr(math, name): name for name in ("sqrt", "exp", "log", "sin", "cos", "fma")
}
_DECLARATIONS = """
declare i32 @PyTime_MonotonicRaw(ptr)
declare i1 @llvm.expect.i1(i1, i1)
declare i64 @llvm.fptosi.sat.i64.f64(double)
declare double @llvm.fma.f64(double, double, double)
""" + "".join(f"declare double @llvm.{name}.f64(double)\n" for name in _INTRINSICS.values() if name != "fma")


@dataclass(frozen=True)
class Signature:
    """`stores` has the types of the caller's objects into which the function may store a temporary pointer.

    `retained_stores` has those for the results of `retain`.
    """

    name: str
    parameters: dict[str, DataType]
    result: DataType
    stores: frozenset[DataType]
    retained_stores: frozenset[DataType]


def get_annotations(function: Callable[..., Any], owner: DataType = None) -> tuple[dict[str, DataType], DataType]:
    """Return the types of the parameters and of the result. `owner` is the type of `self`."""
    hints = get_type_hints(function)
    parameters = {name: resolve_type(hints.get(name, owner)) for name in inspect.signature(function).parameters}
    return parameters, resolve_type(hints["return"])


class ModuleTranslator:
    def __init__(self) -> None:
        self.definitions = [_DECLARATIONS]
        self._signatures: dict[Callable[..., Any], Signature] = {}

    def translate_function(self, function: Callable[..., Any], owner: DataType = None) -> Signature:
        """Raises SyntaxError for code outside the subset."""
        if function not in self._signatures:
            self._signatures[function] = _FunctionTranslator(self, function, owner).translate()
        return self._signatures[function]

    def export_function(self, function: Callable[..., Any]) -> None:
        """Define `status NAME(arena, result, arguments)`. The last two point to words."""
        signature = self.translate_function(function)
        layout = format_type(GenericAlias(tuple, tuple(signature.parameters.values())))
        result_type = f"{{i64, {format_type(signature.result)}}}"
        types = list(map(format_type, signature.parameters.values()))
        arguments = "".join(f", {data_type} %a{index}" for index, data_type in enumerate(types))
        self.definitions += [
            f"define i64 @{function.__name__}(ptr %arena, ptr %result, ptr %arguments) {{",
            f"%all = load {layout}, ptr %arguments, align 8",
            *(f"%a{index} = extractvalue {layout} %all, {index}" for index in range(len(types))),
            f'%returned = call fastcc {result_type} @"{signature.name}"(ptr %arena{arguments})',
            f"%value = extractvalue {result_type} %returned, 1",
            f"store {format_type(signature.result)} %value, ptr %result, align 8",
            f"%status = extractvalue {result_type} %returned, 0",
            "ret i64 %status\n}",
        ]


class _FunctionTranslator(FunctionAssembler):
    def __init__(self, module: ModuleTranslator, function: Callable[..., Any], owner: DataType) -> None:
        super().__init__()
        self._module, self._function = module, function
        self._parameters, self._result_type = get_annotations(function, owner)
        self._result = self.create_variable(Value("zeroinitializer", self._result_type))
        self._locals: dict[str, tuple[str, DataType]] = {}
        self._loops: list[tuple[str, str]] = []
        self._handler = f"fail{Status.RAISED}"
        self._stores: set[DataType] = set()
        self._retained_stores: set[DataType] = set()

    def translate(self) -> Signature:
        function = self._function
        (definition,) = ast.parse(textwrap.dedent(inspect.getsource(function))).body
        assert isinstance(definition, ast.FunctionDef)
        parameters = [Value(f"%p.{name}", data_type) for name, data_type in self._parameters.items()]
        for name, value in zip(self._parameters, parameters, strict=True):
            self._assign(ast.Name(name), value)
        self._translate_block(definition.body)
        reachable = frozenset().union(*map(get_reachable_types, self._parameters.values()))
        stores, retained_stores = reachable & self._stores, reachable & self._retained_stores
        freed = 0 if stores or get_reachable_types(self._result_type) else 1 if retained_stores else 2
        name = f"{function.__module__}.{function.__qualname__}"
        self._module.definitions.append(self.finish(name, parameters, Value(self._result, self._result_type), freed))
        return Signature(name, self._parameters, self._result_type, stores, retained_stores)

    def _refuse(self, node: ast.AST, problem: str = "is outside the compiled subset") -> SyntaxError:
        return SyntaxError(f"{self._function.__qualname__}: `{ast.unparse(node)}` {problem}")

    def _translate_block(self, statements: Sequence[ast.stmt]) -> None:
        for statement in statements:
            self._translate_statement(statement)

    def _translate_statement(self, node: ast.stmt) -> None:
        match node:
            case ast.Pass() | ast.Expr(ast.Constant()):
                pass
            case ast.Expr(value):
                self._evaluate(value)
            case ast.Assign([target], value):
                is_retained = isinstance(value, ast.Call) and self._get_global(value.func) is retain
                expected = self._locals.get(getattr(target, "id", ""), ("", None))[1]
                self._assign(target, self._evaluate(value, expected), is_retained)
            case ast.AnnAssign(target, annotation, ast.expr() as value):
                expected = resolve_type(eval(ast.unparse(annotation), self._function.__globals__))
                self._assign(target, self._evaluate(value, expected))
            case ast.AugAssign(target, operator, value):
                if is_list((old := self._evaluate(target)).type):
                    raise self._refuse(node, "mutates a list's length")
                self._assign(target, self._apply_operator(node, operator, old, self._evaluate(value)))
            case ast.Return(value):
                if value:
                    self.store(self._result, self._evaluate(value, self._result_type))
                self.jump("exit")
            case ast.Raise():
                self.jump(self._handler)
            case ast.Break() | ast.Continue():
                self.jump(self._loops[-1][isinstance(node, ast.Break)])
            case ast.If(test, body, orelse):
                end = self.create_label()
                with self.when(self._test(test)):
                    self._translate_block(body)
                    self.jump(end)
                self._translate_block(orelse)
                self.jump(end, end)
            case ast.While(test, body, []):
                head, end = self.create_label(), self.create_label()
                self.jump(head, head)
                self._loops.append((head, end))
                with self.when(self._test(test)):
                    self._translate_block(body)
                    self.jump(head)
                self.jump(self._loops.pop()[1], end)
            case ast.For(target, iterable, body, []):
                length, get_item = self._iterate(iterable)
                self._loops.append((self.create_label(), self.create_label()))
                with self.emit_loop(length, *self._loops[-1]) as index:
                    self._assign(target, get_item(index))
                    self._translate_block(body)
                self._loops.pop()
            case ast.Try(body, [ast.ExceptHandler(_, None, recovery)], [], []):
                outer, self._handler, end = self._handler, self.create_label(), self.create_label()
                self._translate_block(body)
                self.jump(end, self._handler)
                self._handler = outer
                self._translate_block(recovery)
                self.jump(end, end)
            case _:
                raise self._refuse(node)

    def _assign(self, target: ast.expr, value: Value, is_retained: bool = False) -> None:
        match target:
            case ast.Tuple(targets) if len(targets) == len(get_members(value.type)):
                for index, part in enumerate(targets):
                    self._assign(part, self.get_member(value, index))
                return
            case ast.Name("_"):
                return
            case ast.Name(name):
                if name not in self._locals:
                    self._locals[name] = self.create_slot(value.type), value.type
                address, data_type = self._locals[name]
            case ast.Attribute(owner, name):
                address, data_type = self.locate_member(container := self._evaluate(owner), name)
            case ast.Subscript(owner, index_node):
                address, data_type = self._locate_checked(container := self._evaluate(owner), index_node)
            case _:
                raise self._refuse(target)
        if not isinstance(target, ast.Name) and get_reachable_types(data_type):
            (self._retained_stores if is_retained else self._stores).add(container.type)
        self.store(address, self._convert(target, value, data_type))

    def _locate_checked(self, items: Value, index_node: ast.expr) -> tuple[str, DataType]:
        index, length = self._evaluate(index_node, int).code, self.get_length(items)
        if isinstance(index_node, ast.UnaryOp) and isinstance(index_node.operand, ast.Constant):
            index = self.emit(f"add i64 {index}, {length}")
        self.fail_if(self.emit(f"icmp uge i64 {index}, {length}"), Status.INDEX_ERROR)
        return self.locate_element(items, index)

    def _convert(self, node: ast.AST, value: Value, expected: DataType) -> Value:
        if expected is None or value.type == expected:
            return value
        if value.type in (int, bool) and expected is float:
            return Value(self.emit(f"sitofp {value} to double"), float)
        if value.type is bool and expected is int:
            return Value(value.code, int)
        raise self._refuse(node, f"has the type {value.type}, not {expected}")

    def _get_global(self, node: ast.expr) -> Any:
        """Return the object that a global name, or an attribute of one, refers to; otherwise None."""
        if isinstance(node, ast.Attribute):
            return None if (owner := self._get_global(node.value)) is None else getattr(owner, node.attr)
        if not isinstance(node, ast.Name) or node.id in self._locals:
            return None
        if node.id in self._function.__code__.co_varnames:
            raise self._refuse(node, "is read before its first assignment")
        return self._function.__globals__.get(node.id, getattr(builtins, node.id, None))

    def _create_constant(self, value: Any) -> Value:
        if isinstance(value, float):
            return Value(f"0x{struct.pack('>d', value).hex()}", float)
        if isinstance(value, int):
            return Value(str(int(value)), bool if isinstance(value, bool) else int)
        data_type: DataType = type(value)
        members = [self._create_constant(getattr(value, str(name))) for name in get_members(data_type)]
        return self.create_record(data_type, members)

    def _test(self, node: ast.expr) -> str:
        value = self._evaluate(node)
        if is_list(value.type):
            return self.emit(f"icmp ne i64 {self.get_length(value)}, 0")
        return self._compare(node, ast.NotEq(), value, Value("0", int))

    def _to_bool(self, condition: str) -> Value:
        return Value(self.emit(f"zext i1 {condition} to i64"), bool)

    def _unify(self, node: ast.AST, left: Value, right: Value) -> tuple[Value, Value]:
        data_type = float if float in (left.type, right.type) else int
        return self._convert(node, left, data_type), self._convert(node, right, data_type)

    def _compare(self, node: ast.AST, operator: ast.cmpop, left: Value, right: Value) -> str:
        left, right = self._unify(node, left, right)
        predicate = _COMPARISONS[type(operator)][is_float := left.type is float]
        return self.emit(f"{'fcmp' if is_float else 'icmp'} {predicate} {left}, {right.code}")

    def _evaluate(self, node: ast.expr, expected: DataType = None) -> Value:
        return self._convert(node, self._translate_expression(node, expected), expected)

    def _translate_expression(self, node: ast.expr, expected: DataType) -> Value:
        if (constant := self._get_global(node)) is not None:
            return self._create_constant(constant)
        members = get_members(expected) if expected else {}
        match node:
            case ast.Constant(int() | float() as literal):
                return self._create_constant(literal)
            case ast.Name(name):
                return self.load(*self._locals[name])
            case ast.Attribute(owner_node, name):
                if name in get_members((owner := self._evaluate(owner_node)).type):
                    return self.get_member(owner, name)
                return self._call_function(getattr(owner.type, name).fget, [owner], owner.type)
            case ast.Subscript(owner_node, ast.Slice(lower, upper, None)):
                return self._slice_list(self._evaluate(owner_node), lower, upper)
            case ast.Subscript(owner_node, index):
                if is_list((owner := self._evaluate(owner_node)).type):
                    return self.load(*self._locate_checked(owner, index))
                return self.get_member(owner, ast.literal_eval(index))
            case ast.Tuple(parts):
                values = [self._evaluate(part, members.get(index)) for index, part in enumerate(parts)]
                return self.create_record(tuple[*[value.type for value in values]], values)  # type: ignore[misc]
            case ast.List(parts) if any(isinstance(part, ast.Starred) for part in parts):
                values = [
                    self._evaluate(part.value if type(part) is ast.Starred else ast.List([part])) for part in parts
                ]
                return reduce(
                    partial(self._combine_lists, node, ast.Add()),
                    values[1:],
                    values[0] if values[1:] else self._slice_list(values[0], None, None),
                )
            case ast.List(parts) if parts or members:
                values = [self._evaluate(part, members.get(0)) for part in parts]
                items = self.create_list(members.get(0) or values[0].type, str(len(values)))
                for offset, value in enumerate(values):
                    address, element_type = self.locate_element(items, str(offset))
                    self.store(address, self._convert(node, value, element_type))
                return items
            case ast.NamedExpr(target, value_node):
                self._assign(target, value := self._evaluate(value_node))
                return value
            case ast.ListComp(element, [generator]):
                return self._translate_comprehension(element, generator)
            case ast.UnaryOp(ast.Not(), operand):
                return self._to_bool(self.emit(f"xor i1 {self._test(operand)}, true"))
            case ast.UnaryOp(ast.USub(), operand):
                if (value := self._evaluate(operand)).type not in (int, bool, float):
                    return self._call_function(value.type.__neg__, [value], value.type)
                instruction = f"fneg {value}" if value.type is float else f"sub i64 0, {value.code}"
                return Value(self.emit(instruction), float if value.type is float else int)
            case ast.BinOp(left, operator, right):
                return self._apply_operator(node, operator, self._evaluate(left), self._evaluate(right))
            case ast.Compare(first, operators, operands):
                # A chain evaluates all its operands.
                values, condition = [self._evaluate(operand) for operand in (first, *operands)], "true"
                for offset, comparison in enumerate(operators):
                    link = self._compare(node, comparison, values[offset], values[offset + 1])
                    condition = self.emit(f"and i1 {condition}, {link}")
                return self._to_bool(condition)
            case ast.BoolOp(connective, operands):
                result, end = self.create_slot(bool), self.create_label()
                for operand in operands:
                    self.store(result, self._to_bool(condition := self._test(operand)))
                    self.jump_if(self.emit(f"xor i1 {condition}, {int(isinstance(connective, ast.And))}"), end)
                self.jump(end, end)
                return self.load(result, bool)
            case ast.IfExp(test, body, orelse):
                end = self.create_label()
                with self.when(self._test(test)):
                    result = self.create_variable(value := self._evaluate(body, expected))
                    self.jump(end)
                self.store(result, self._evaluate(orelse, value.type))
                self.jump(end, end)
                return self.load(result, value.type)
            case ast.Call():
                return self._translate_call(node)
        raise self._refuse(node)

    def _apply_operator(self, node: ast.AST, operator: ast.operator, left: Value, right: Value) -> Value:
        integer_name, float_name, method = _ARITHMETIC[type(operator)]
        if is_dataclass(left.type):
            return self._call_function(getattr(left.type, method), [left, right], left.type)
        if is_list(left.type):
            return self._combine_lists(node, operator, left, right)
        left, right = self._unify(node, self._convert(node, left, None if integer_name else float), right)
        if not float_name:
            right = self._convert(node, right, int)
            self.fail_if(self.emit(f"icmp sle {right}, 0"), Status.INDEX_ERROR)
        return Value(self.emit(f"{float_name if left.type is float else integer_name} {left}, {right.code}"), left.type)

    def _combine_lists(self, node: ast.AST, operator: ast.operator, left: Value, right: Value) -> Value:
        element_type, length = get_members(left.type)[0], self.get_length(left)
        if isinstance(operator, ast.Mult):
            self.fail_if(self.emit(f"icmp ne i64 {length}, 1"), Status.INDEX_ERROR)
            element, total = self.load(*self.locate_element(left, "0")), self._select(node, max, right, Value("0", int))
            self.fill_list(items := self.create_list(element_type, total.code), "0", total.code, lambda _: element)
            return items
        right_length = self.get_length(self._convert(node, right, left.type))
        items = self.create_list(element_type, self.emit(f"add i64 {length}, {right_length}"))
        self.fill_list(items, "0", length, lambda index: self.load(*self.locate_element(left, index)))
        self.fill_list(items, length, right_length, lambda index: self.load(*self.locate_element(right, index)))
        return items

    def _slice_list(self, items: Value, lower: ast.expr | None, upper: ast.expr | None) -> Value:
        length = Value(self.get_length(items), int)
        start = self._evaluate(lower, int) if lower else Value("0", int)
        end = self._select(ast.Pass(), min, self._evaluate(upper, int), length) if upper else length
        self.fail_if(self.emit(f"icmp slt i64 {self.emit(f'or {start}, {end.code}')}, 0"), Status.INDEX_ERROR)
        count = self._select(ast.Pass(), max, Value(self.emit(f"sub {end}, {start.code}"), int), Value("0", int)).code
        result = self.create_list(get_members(items.type)[0], count)
        self.fill_list(
            result, "0", count, lambda index: self.load(*self.locate_element(items, self.emit(f"add {start}, {index}")))
        )
        return result

    def _iterate(self, node: ast.expr) -> tuple[str, Callable[[str], Value]]:
        """Return the length of an iterable, and the function that gives its item at an index."""
        function = self._get_global(node.func) if isinstance(node, ast.Call) else None
        if not isinstance(node, ast.Call) or function not in (range, zip, enumerate):
            items = self._evaluate(node)
            return self.get_length(items), lambda index: self.load(*self.locate_element(items, index))
        if function is range:
            start, end = [Value("0", int), *[self._evaluate(bound, int) for bound in node.args]][len(node.args) - 1 :]
            return self.emit(f"sub {end}, {start.code}"), lambda index: Value(self.emit(f"add {start}, {index}"), int)
        lengths, getters = zip(*map(self._iterate, node.args), strict=True)
        for length in lengths[1:]:
            self.fail_if(self.emit(f"icmp ne i64 {length}, {lengths[0]}"), Status.INDEX_ERROR)

        def get_item(index: str) -> Value:
            values = [Value(index, int)] * (function is enumerate) + [get(index) for get in getters]
            return self.create_record(tuple[*[value.type for value in values]], values)  # type: ignore[misc]

        return lengths[0], get_item

    @contextmanager
    def _generate(self, generator: ast.comprehension, length: str, get_item: Callable[[str], Value]) -> Iterator[None]:
        outer, next_label = dict(self._locals), self.create_label()
        for name in ast.walk(generator.target):
            self._locals.pop(getattr(name, "id", ""), None)
        with self.emit_loop(length, next_label) as index:
            self._assign(generator.target, get_item(index))
            for condition in generator.ifs:
                self.jump_if(self.emit(f"xor i1 {self._test(condition)}, true"), next_label)
            yield
        self._locals = outer

    def _translate_comprehension(self, element: ast.expr, generator: ast.comprehension) -> Value:
        length, get_item = self._iterate(generator.iter)
        counter, prologue, body, end = self.create_variable(Value("0", int)), *(self.create_label() for _ in range(3))
        # The allocation needs the element's type, so its block is written after the loop that it precedes.
        self.jump(prologue, body)
        with self._generate(generator, length, get_item):
            value = self._evaluate(element)
            slot, index = self.create_slot(list[value.type]), self.load(counter, int)  # type: ignore[name-defined]
            list_type = list[value.type]  # type: ignore[name-defined]
            self.store(self.locate_element(self.load(slot, list_type), index.code)[0], value)
            self.store(counter, Value(self.emit(f"add nsw {index}, 1"), int))
        self.jump(end, prologue)
        self.store(
            slot, self.create_list(value.type, self._select(element, max, Value(length, int), Value("0", int)).code)
        )
        self.jump(body, end)
        return self.truncate_list(self.load(slot, list_type), self.load(counter, int).code)

    def _reduce_generator(self, function: Any, element: ast.expr, generator: ast.comprehension) -> Value:
        """Translate `sum`, `any` or `all`. A sum is a float, added from left to right."""
        result_type, end = float if function is sum else bool, self.create_label()
        result = self.create_variable(self._create_constant(result_type(function is all)))
        with self._generate(generator, *self._iterate(generator.iter)):
            if function is sum:
                summand = self._evaluate(element, float)
                self.store(result, self._apply_operator(element, ast.Add(), self.load(result, float), summand))
            else:
                self.store(result, self._to_bool(condition := self._test(element)))
                self.jump_if(self.emit(f"xor i1 {condition}, {int(function is all)}"), end)
        self.jump(end, end)
        return self.load(result, result_type)

    def _select(self, node: ast.AST, function: Any, best: Value, other: Value) -> Value:
        best, other = self._unify(node, best, other)
        is_better = self._compare(node, ast.Gt() if function is max else ast.Lt(), other, best)
        return Value(self.emit(f"select i1 {is_better}, {other}, {best}"), best.type)

    def _translate_call(self, node: ast.Call) -> Value:
        function = self._get_global(node.func)
        if node.keywords:
            raise self._refuse(node)
        if function is None and isinstance(node.func, ast.Attribute):
            owner = self._evaluate(node.func.value)
            return self._call_function(getattr(owner.type, node.func.attr), [owner, *node.args], owner.type)
        if hasattr(function, "__dataclass_fields__"):
            members = zip(node.args, get_members(function).values(), strict=True)
            return self.create_record(function, [self._evaluate(*member) for member in members])
        if inspect.isfunction(function) and function is not retain:
            return self._call_function(function, node.args)
        match node.args:
            case [ast.GeneratorExp(element, [generator])] if function in (sum, any, all):
                return self._reduce_generator(function, element, generator)
        return self._call_builtin(node, function, [self._evaluate(argument) for argument in node.args])

    def _call_builtin(self, node: ast.Call, function: Any, values: list[Value]) -> Value:
        if function is time.monotonic:
            self.emit(f"call i32 @PyTime_MonotonicRaw(ptr {(nanoseconds := self.create_slot(int))})")
            return self._apply_operator(node, ast.Div(), self.load(nanoseconds, int), self._create_constant(1e9))
        if function in _INTRINSICS:
            arguments = ", ".join(str(self._convert(node, value, float)) for value in values)
            return Value(self.emit(f"call double @llvm.{_INTRINSICS[function]}.f64({arguments})"), float)
        result = values[0]
        if function in (min, max) and values[1:]:
            for value in values[1:]:
                result = self._select(node, function, result, value)
            return result
        if function is retain:
            return self.retain_value(result)
        if function is len and is_list(result.type):
            return Value(self.get_length(result), int)
        if function is int and result.type is float:
            return Value(self.emit(f"call i64 @llvm.fptosi.sat.i64.f64({result})"), int)
        if function in (int, float):
            return self._convert(node, result, function)
        raise self._refuse(node)

    def _call_function(
        self, function: Callable[..., Any], arguments: Sequence[Value | ast.expr], owner: DataType = None
    ) -> Value:
        signature = self._module.translate_function(function, owner)
        self._stores |= signature.stores
        self._retained_stores |= signature.retained_stores
        values = [
            self._convert(ast.Name(signature.name), argument, data_type)
            if isinstance(argument, Value)
            else self._evaluate(argument, data_type)
            for argument, data_type in zip(arguments, signature.parameters.values(), strict=True)
        ]
        result_type = f"{{i64, {format_type(signature.result)}}}"
        code = ", ".join(["ptr %arena", *map(str, values)])
        returned = self.emit(f'call fastcc {result_type} @"{signature.name}"({code})')
        status = self.emit(f"extractvalue {result_type} {returned}, 0")
        with self.when(self.emit(f"call i1 @llvm.expect.i1(i1 {self.emit(f'icmp ne i64 {status}, 0')}, i1 false)")):
            self.jump_if(self.emit(f"icmp eq i64 {status}, {Status.RAISED}"), self._handler)
            self.store("%status", Value(status, int))
            self.jump("exit")
        return Value(self.emit(f"extractvalue {result_type} {returned}, 1"), signature.result or NoneType)
