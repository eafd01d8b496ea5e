"""The types of compiled code, and their representation as 8-byte words.

`int`, `bool` and `float` take one word. A tuple or frozen dataclass is its fields, by value. Any other
dataclass is a pointer to its fields. A list is a pointer and a length, which never changes.

Memory comes from an arena. A function that returns no pointer, and stores none where its arguments can reach,
frees on return all that it allocated. `retain` lets a function store one value and free the rest.
"""

import struct
from array import array
from dataclasses import fields, is_dataclass
from functools import cache
from types import NoneType
from typing import Any, TypeAliasType, get_args, get_origin, get_type_hints

type DataType = Any


def retain[T](value: T) -> T:
    """Return `value`. Compiled code returns a deep copy that outlives the calling function's allocations.

    Neither `value` nor the result may be mutated afterwards.
    """
    return value


def resolve_type(annotation: Any) -> DataType:
    """Expand the aliases in `annotation`."""
    if isinstance(annotation, TypeAliasType):
        return resolve_type(annotation.__value__)
    if origin := get_origin(annotation):
        return origin[*map(resolve_type, get_args(annotation))]
    return NoneType if annotation is None else annotation


def is_list(data_type: DataType) -> bool:
    return getattr(data_type, "__origin__", None) is list


def is_reference(data_type: DataType) -> bool:
    return is_dataclass(data_type) and not data_type.__dataclass_params__.frozen  # type: ignore[union-attr]


@cache
def get_members(data_type: DataType) -> dict[str | int, DataType]:
    """Return the types of a dataclass's fields by name, or of a tuple's or list's arguments by index."""
    if not is_dataclass(data_type):
        return dict(enumerate(get_args(data_type)))
    hints = get_type_hints(data_type)
    return {field.name: resolve_type(hints[field.name]) for field in fields(data_type)}


@cache
def get_reachable_types(data_type: DataType) -> frozenset[DataType]:
    """Return the list and reference types that a value can point to. Types must not be recursive."""
    outer_types = [data_type] if is_list(data_type) or is_reference(data_type) else []
    return frozenset(outer_types).union(*map(get_reachable_types, get_members(data_type).values()))


@cache
def count_words(data_type: DataType) -> int:
    if data_type in (int, bool, float) or is_reference(data_type):
        return 1
    return 2 if is_list(data_type) else sum(map(count_words, get_members(data_type).values()))


@cache
def format_type(data_type: DataType) -> str:
    """Return the LLVM type of a value."""
    if data_type in (int, bool, float):
        return "double" if data_type is float else "i64"
    if is_list(data_type):
        return "{ptr, i64}"
    return "ptr" if is_reference(data_type) else format_fields(data_type)


def format_fields(data_type: DataType) -> str:
    return "{" + ", ".join(map(format_type, get_members(data_type).values())) + "}"


class Heap:
    """Native copies of Python values. They are valid while the heap lives, and do not follow mutations."""

    def __init__(self) -> None:
        self._blocks: dict[int, tuple[object, array[int]]] = {}

    def encode_value(self, value: Any, data_type: DataType) -> list[int]:
        """Return the words of `value`."""
        words: list[int] = []
        self._append_words(value, data_type, words)
        return words

    def _append_words(self, value: Any, data_type: DataType, words: list[int]) -> None:
        if data_type is int or data_type is bool:
            words.append(int(value))
        elif data_type is float:
            words.append(struct.unpack("q", struct.pack("d", value))[0])
        elif _is_pointer(data_type):
            if id(value) not in self._blocks:
                self._append_members(value, data_type, members := list[int]())
                self._blocks[id(value)] = value, array("q", members)
            words.append(self._blocks[id(value)][1].buffer_info()[0])
            if is_list(data_type):
                words.append(len(value))
        else:
            self._append_members(value, data_type, words)

    def _append_members(self, value: Any, data_type: DataType, words: list[int]) -> None:
        if is_list(data_type):
            element_type = get_members(data_type)[0]
            for element in value:
                self._append_words(element, element_type, words)
        else:
            for key, member_type in get_members(data_type).items():
                self._append_words(value[key] if type(key) is int else getattr(value, key), member_type, words)  # type: ignore[arg-type]


@cache
def _is_pointer(data_type: DataType) -> bool:
    return is_list(data_type) or is_reference(data_type)
