"""Compiled functions against the interpreter, and the limits of the subset."""

import math
from array import array
from dataclasses import dataclass
from random import Random

import pytest

from cpsverify.native import library
from cpsverify.native.data_layout import Heap, retain
from cpsverify.native.library import Pinned, load_functions
from cpsverify.native.translation import ModuleTranslator


@dataclass(frozen=True)
class Pair:
    first: float
    second: float

    @property
    def product(self) -> float:
        return self.first * self.second

    def __add__(self, other: Pair) -> Pair:
        return Pair(self.first + other.first, self.second + other.second)


@dataclass
class Table:
    rows: list[list[Pair]]
    count: int


def take_root(value: float) -> tuple[float, bool]:
    if value < 0:
        raise ArithmeticError("negative")
    return math.sqrt(value), 1 <= value < 4


def mix_constructs(values: list[float], count: int) -> float:
    pairs = [Pair(value, index % 3) for index, value in enumerate(values) if value != 0.5]
    total, remainder = Pair(0.0, -1), [*pairs[1:count], *pairs[:1], Pair(count // 2, 2)]
    for pair, weight in zip(remainder, [0.25] * len(remainder), strict=True):
        try:
            root, is_small = take_root(pair.first)
        except ArithmeticError:
            continue
        total += Pair(root if is_small and not weight > 1 else -weight, min(root, 1.5, count))
    while total.first < 20:
        total += remainder[-1] + Pair(1, abs(total.second) / 9)
        if any(pair.product > total.second for pair in pairs) or all(value > 3 for value in values):
            break
    return total.product + math.fma(total.first, 0.1, -1) + int(total.second)


def append_row(table: Table, length: int) -> None:
    garbage = [1.0] * 100_000
    table.rows = retain([*table.rows, [Pair(garbage[index], length) for index in range(length)]])


def fill_table(count: int) -> float:
    table = Table([], count)
    for index in range(table.count):
        append_row(table, index % 5)
    return sum(sum(pair.product for pair in row) for row in table.rows)


def read_element(table: Table, index: int) -> float:
    return table.rows[0][index].first


def allocate_list(length: int) -> int:
    return len([0.0] * length)


def raise_error(value: float) -> float:
    return take_root(value)[0]


FUNCTIONS = [mix_constructs, fill_table, read_element, allocate_list, raise_error]


@pytest.fixture(scope="module")
def compiled():
    return dict(zip(FUNCTIONS, load_functions(FUNCTIONS), strict=True))


def test_results_equal_the_interpreters_bit_for_bit(compiled):
    random = Random(0)
    for _ in range(500):
        values = [random.choice([0.5, random.uniform(-2, 6)]) for _ in range(random.randrange(7))]
        count = random.randrange(9)
        assert compiled[mix_constructs](array("d", values), count) == mix_constructs(values, count)


def test_temporaries_are_freed_and_retained_values_are_not(compiled):
    """The calls allocate 400 MB in all, which is more than the arena has."""
    assert compiled[fill_table](500) == fill_table(500)


def test_errors_become_exceptions(compiled):
    table = Pinned(Table([[Pair(7, 8)]], 0), Heap())
    assert compiled[read_element](table, 0) == 7
    for index in (1, -1):
        with pytest.raises(IndexError):
            compiled[read_element](table, index)
    with pytest.raises(MemoryError):
        compiled[allocate_list](10**9)
    with pytest.raises(ArithmeticError):
        compiled[raise_error](-1.0)
    with pytest.raises(TypeError, match="type code 'd'"):
        compiled[mix_constructs](array("q", [1]), 0)


def test_a_corrupt_cache_file_is_compiled_again(tmp_path, monkeypatch):
    monkeypatch.setattr(library, "user_cache_path", lambda _: tmp_path)
    load_functions([raise_error])
    (path,) = tmp_path.iterdir()
    content = path.read_bytes()
    path.write_bytes(content[:-40] + bytes(40))
    assert load_functions([raise_error])[0](9.0) == 3
    assert path.read_bytes() == content


def change_type(value: float) -> int:
    count = 1
    count += value
    return count


def use_dictionary(value: int) -> int:
    return {1: 2}[value]


@pytest.mark.parametrize(("function", "message"), [(change_type, "has the type"), (use_dictionary, "outside the")])
def test_code_outside_the_subset_is_refused(function, message):
    with pytest.raises(SyntaxError, match=message):
        ModuleTranslator().translate_function(function)
