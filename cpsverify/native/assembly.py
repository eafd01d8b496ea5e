"""Writes the LLVM IR of one function: instructions, branches, loops, lists and the arena.

Every function takes the arena first, and returns a status with its value. The arena holds three pointers:
the end of the temporary allocations, which grow upwards; the start of the retained ones, which grow
downwards; and its own start.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from enum import IntEnum
from itertools import count
from typing import NamedTuple

from cpsverify.native.data_layout import (
    DataType,
    count_words,
    format_fields,
    format_type,
    get_members,
    get_reachable_types,
    is_list,
    is_reference,
)


class Status(IntEnum):
    RETURNED = 0
    RAISED = 1
    INDEX_ERROR = 2
    OUT_OF_MEMORY = 3


class Value(NamedTuple):
    code: str
    type: DataType

    def __str__(self) -> str:
        return f"{format_type(self.type)} {self.code}"


def _format_parameter(parameter: Value, parameters: Sequence[Value]) -> str:
    """A reference has no alias if no other parameter can reach its type, so a store elsewhere keeps its fields."""
    is_unique = sum(parameter.type in get_reachable_types(other.type) for other in parameters) == 1
    if not (is_reference(parameter.type) and is_unique):
        return str(parameter)
    return f"ptr noalias {parameter.code}"


class FunctionAssembler:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self._allocations = ["%status = alloca i64", "store i64 0, ptr %status"]
        self._numbers = count()

    def emit(self, instruction: str) -> str:
        """Append `instruction`, and return the register of its result."""
        register = f"%r{next(self._numbers)}"
        self.lines.append(f"{register} = {instruction}")
        return register

    def create_label(self) -> str:
        return f"b{next(self._numbers)}"

    def jump(self, target: str, next_label: str = "") -> None:
        self.lines += [f"br label %{target}", f"{next_label or self.create_label()}:"]

    def jump_if(self, condition: str, target: str) -> None:
        label = self.create_label()
        self.lines += [f"br i1 {condition}, label %{target}, label %{label}", f"{label}:"]

    @contextmanager
    def when(self, condition: str) -> Iterator[None]:
        end = self.create_label()
        self.jump_if(self.emit(f"xor i1 {condition}, true"), end)
        yield
        self.jump(end, end)

    def fail_if(self, condition: str, status: Status) -> None:
        self.jump_if(self.emit(f"call i1 @llvm.expect.i1(i1 {condition}, i1 false)"), f"fail{status}")

    @contextmanager
    def emit_loop(self, length: str, next_label: str = "", end_label: str = "") -> Iterator[str]:
        """Run the body for each index below `length`."""
        counter, head = self.create_variable(Value("0", int)), self.create_label()
        next_label, end_label = next_label or self.create_label(), end_label or self.create_label()
        self.jump(head, head)
        index = self.load(counter, int).code
        self.jump_if(self.emit(f"icmp sge i64 {index}, {length}"), end_label)
        yield index
        self.jump(next_label, next_label)
        self.store(counter, Value(self.emit(f"add nsw i64 {index}, 1"), int))
        self.jump(head, end_label)

    def create_slot(self, data_type: DataType) -> str:
        address = f"%s{next(self._numbers)}"
        self._allocations.append(f"{address} = alloca {format_type(data_type)}")
        return address

    def create_variable(self, value: Value) -> str:
        self.store(address := self.create_slot(value.type), value)
        return address

    def load(self, address: str, data_type: DataType) -> Value:
        return Value(self.emit(f"load {format_type(data_type)}, ptr {address}, align 8"), data_type)

    def store(self, address: str, value: Value) -> None:
        self.lines.append(f"store {value}, ptr {address}, align 8")

    def create_record(self, data_type: DataType, members: Sequence[Value]) -> Value:
        code, layout = "zeroinitializer", format_fields(data_type)
        for index, member in enumerate(members):
            code = self.emit(f"insertvalue {layout} {code}, {member}, {index}")
        if is_reference(data_type):
            address = self.allocate(str(8 * sum(count_words(member.type) for member in members)))
            self.lines.append(f"store {layout} {code}, ptr {address}, align 8")
            code = address
        return Value(code, data_type)

    def locate_member(self, record: Value, key: str | int) -> tuple[str, DataType]:
        members = get_members(record.type)
        path = f"ptr {record.code}, i32 0, i32 {list(members).index(key)}"
        return self.emit(f"getelementptr inbounds {format_fields(record.type)}, {path}"), members[key]

    def get_member(self, record: Value, key: str | int) -> Value:
        if is_reference(record.type):
            return self.load(*self.locate_member(record, key))
        members = get_members(record.type)
        return Value(self.emit(f"extractvalue {record}, {list(members).index(key)}"), members[key])

    def allocate(self, size: str, is_retained: bool = False) -> str:
        limit_address = self.emit("getelementptr ptr, ptr %arena, i64 1")
        start, limit = self.emit("load ptr, ptr %arena"), self.emit(f"load ptr, ptr {limit_address}")
        end = self.emit(f"getelementptr i8, ptr {start}, i64 {size}")
        self.fail_if(self.emit(f"icmp uge ptr {end}, {limit}"), Status.OUT_OF_MEMORY)
        if is_retained:
            start = self.emit(f"getelementptr i8, ptr {limit}, i64 {self.emit(f'sub i64 0, {size}')}")
            self.lines.append(f"store ptr {start}, ptr {limit_address}")
        else:
            self.lines.append(f"store ptr {end}, ptr %arena")
        return start

    def create_list(self, element_type: DataType, length: str, is_retained: bool = False) -> Value:
        """The elements are uninitialized."""
        self.fail_if(self.emit(f"icmp ugt i64 {length}, {2**32}"), Status.OUT_OF_MEMORY)
        address = self.allocate(self.emit(f"mul i64 {length}, {8 * count_words(element_type)}"), is_retained)
        code = self.emit(f"insertvalue {{ptr, i64}} zeroinitializer, ptr {address}, 0")
        return self.truncate_list(Value(code, list[element_type]), length)

    def truncate_list(self, items: Value, length: str) -> Value:
        return Value(self.emit(f"insertvalue {items}, i64 {length}, 1"), items.type)

    def get_length(self, items: Value) -> str:
        return self.emit(f"extractvalue {items}, 1")

    def locate_element(self, items: Value, index: str) -> tuple[str, DataType]:
        """The caller has checked `index`."""
        element_type, start = get_members(items.type)[0], self.emit(f"extractvalue {items}, 0")
        return self.emit(f"getelementptr {format_type(element_type)}, ptr {start}, i64 {index}"), element_type

    def fill_list(self, items: Value, offset: str, length: str, get_element: Callable[[str], Value]) -> None:
        with self.emit_loop(length) as index:
            address, _ = self.locate_element(items, self.emit(f"add i64 {offset}, {index}"))
            self.store(address, get_element(index))

    def retain_value(self, value: Value) -> Value:
        """Copy the temporary allocations that `value` points to."""
        if not get_reachable_types(value.type):
            return value
        members = get_members(value.type)
        if not is_list(value.type) and not is_reference(value.type):
            return self.create_record(value.type, [self.retain_value(self.get_member(value, key)) for key in members])
        result = self.create_variable(value)
        address = value.code if is_reference(value.type) else self.emit(f"extractvalue {value}, 0")
        limit, start = (
            self.emit(f"load ptr, ptr {self.emit(f'getelementptr ptr, ptr %arena, i64 {index}')}") for index in (1, 2)
        )
        bounds = self.emit(f"icmp ult ptr {address}, {limit}"), self.emit(f"icmp uge ptr {address}, {start}")
        with self.when(self.emit(f"and i1 {', '.join(bounds)}")):
            if is_list(value.type):
                copy = self.create_list(members[0], length := self.get_length(value), is_retained=True)
                self.fill_list(
                    copy, "0", length, lambda index: self.retain_value(self.load(*self.locate_element(value, index)))
                )
            else:
                size = 8 * sum(map(count_words, members.values()))
                copy = Value(self.allocate(str(size), is_retained=True), value.type)
                for key in members:
                    self.store(self.locate_member(copy, key)[0], self.retain_value(self.get_member(value, key)))
            self.store(result, copy)
        return self.load(result, value.type)

    def finish(self, name: str, parameters: Sequence[Value], result: Value, freed_pointers: int) -> str:
        """Return the definition. `result.code` is the slot of the result.

        The module defines the attribute group #0.
        On return it restores the first `freed_pointers` pointers of the arena.
        """
        result_type, saved_type = f"{{i64, {format_type(result.type)}}}", f"[{freed_pointers} x ptr]"
        self.jump("exit")
        for status in Status:
            self.jump("exit", f"fail{status}")
            self.lines.append(f"store i64 {status}, ptr %status")
        self.jump("exit", "exit")
        self.lines.append(f"store {saved_type} %saved, ptr %arena")
        returned = self.emit(f"insertvalue {result_type} undef, {self.load('%status', int)}, 0")
        returned = self.emit(f"insertvalue {result_type} {returned}, {self.load(result.code, result.type)}, 1")
        signature = ", ".join(["ptr noalias %arena", *[_format_parameter(value, parameters) for value in parameters]])
        header = f'define internal fastcc {result_type} @"{name}"({signature}) #0 {{'
        prologue = [*self._allocations, f"%saved = load {saved_type}, ptr %arena"]
        return "\n".join([header, *prologue, *self.lines, f"ret {result_type} {returned}", "}"])
