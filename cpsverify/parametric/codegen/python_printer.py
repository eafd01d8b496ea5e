"""Prints a filter program as a Python function: on floats, or on NumPy arrays with one lane for each instance.

The code holds only numbers and generated names, apart from the parameters' names, which are quoted.
"""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from cpsverify.lowering.symbolic.query import find_element
from cpsverify.model.linear import EQ, LE, LT
from cpsverify.parametric.codegen.program import Assignment, Opcode, Statement, format_sum

REJECTED = -1

_FUNCTIONS = ("sqrt", "exp", "log", "sin", "cos", "atan")
_FAILURE_TESTS = {EQ: "!= 0", LE: "< 0", LT: "<= 0"}
_SCALAR_FORMATS = {
    Opcode.INDEX: "index{source}",
    Opcode.PARAMETER: "values[{source!r}]",
    Opcode.OFFSET: "int({0}) - 1",
    Opcode.ELEMENT: "values[{source!r}][{0}]",
    Opcode.FIND: "float(find(values[{source!r}], {0}, {1}))",
    Opcode.MULTIPLY: "{0} * {1}",
    Opcode.DIVIDE: "{0} / {1}",
    Opcode.MAX: "{0} if {0} > {1} else {1}",
    **{Opcode[name.upper()]: name + "({0})" for name in (*_FUNCTIONS, "abs")},
}
_VECTOR_FORMATS = _SCALAR_FORMATS | {
    Opcode.PARAMETER: "float64(values[{source!r}])",
    Opcode.OFFSET: "intp({0}) - 1",
    Opcode.ELEMENT: "take(values[{source!r}], {0})",
    Opcode.MAX: "maximum({0}, {1})",
}


def _take_elements(array: Any, offset: Any) -> Any:
    if np.ndim(offset):
        return np.take(array, offset, mode="clip")
    return np.float64(array[min(max(offset, 0), len(array) - 1)])


_BUILTINS = {"abs": abs, "int": int, "float": float, "find": find_element}
SCALAR_NAMESPACE = _BUILTINS | {name: getattr(math, name) for name in (*_FUNCTIONS, "nan", "inf")}
VECTOR_NAMESPACE = {**_BUILTINS, "take": _take_elements} | {
    name: getattr(np, name) for name in (*_FUNCTIONS, "nan", "inf", "abs", "maximum", "float64", "intp")
}


def print_filter(program: Iterable[Statement], index_count: int, is_vector: bool) -> str:
    """Return the source of `test(values, *index)`, which returns REJECTED or a bit mask of uncertain conditions.

    If `is_vector`, it is `test(lanes, values, *index)`, and reports to `lanes`, a `FilterResult`.
    """
    arguments = ["lanes"] * is_vector + ["values", *(f"index{dimension}" for dimension in range(index_count))]
    lines = [line for statement in program for line in _print_statement(statement, is_vector)]
    return "\n    ".join([f"def test({', '.join(arguments)}):", "uncertain = 0", *lines, "return uncertain"])


def _print_statement(statement: Statement, is_vector: bool) -> Iterator[str]:
    if isinstance(statement, Assignment):
        opcode, operands, weights, source = statement.instruction
        if opcode is Opcode.SUM:
            yield f"{statement.target} = {format_sum(weights, list(map(str, operands)))}"
        else:
            template = (_VECTOR_FORMATS if is_vector else _SCALAR_FORMATS)[opcode]
            yield f"{statement.target} = {template.format(*operands, source=source)}"
        return
    condition_index, relation, value, error = statement
    if error is None:
        fails = f"{value} {_FAILURE_TESTS[relation]}"
        yield f"if lanes.reject_lanes({fails}): return" if is_vector else f"if {fails}: return {REJECTED}"
    elif is_vector:
        yield f"if lanes.check_sign({condition_index}, {value}, {error}): return"
    else:
        yield f"if not {value} > {error}:"
        yield f"    if {value} < -{error}: return {REJECTED}"
        yield f"    uncertain |= {1 << condition_index}"
