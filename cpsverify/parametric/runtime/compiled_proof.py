"""A proof in the form that each cycle tests: a lookup key, and the other conditions with their filters."""

import marshal
import pickle
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cpsverify.arithmetic.polynomial import Polynomial
from cpsverify.arithmetic.sign_condition import SignCondition
from cpsverify.kernel.parametric.checker import Certificate, Proof
from cpsverify.lowering.symbolic.evaluator import SymbolicEvaluator
from cpsverify.lowering.symbolic.operators import Operator
from cpsverify.lowering.symbolic.query import InstanceIndex, ParameterValues
from cpsverify.lowering.symbolic.symbols import Point, SymbolTable
from cpsverify.model.linear import EQ, Rational
from cpsverify.parametric.codegen.float_filter import build_filter
from cpsverify.parametric.codegen.python_printer import REJECTED, SCALAR_NAMESPACE, VECTOR_NAMESPACE, print_filter

KeyParameter = tuple[str, int | None]
"""An integer parameter that a proof fixes: its name, and the 1-based index if it is an array element."""

FILTER_ERRORS = (ArithmeticError, ValueError, IndexError)


class FilterResult:
    """The result of a vector filter: the `active` (unrejected) lanes, and each condition's `uncertain` lanes."""

    def __init__(self, size: int) -> None:
        self.active = np.ones(size, dtype=bool)
        self.uncertain: list[tuple[int, NDArray[np.bool_]]] = []

    def reject_lanes(self, failing: Any) -> bool:
        """Deactivate the `failing` lanes. Return True if none is left."""
        self.active &= np.logical_not(failing)
        return not self.active.any()

    def check_sign(self, condition_index: int, value: Any, error: Any) -> bool:
        is_positive = np.greater(value, error)
        if is_positive.all():
            return False
        self.uncertain.append((condition_index, ~is_positive))
        return self.reject_lanes(value < -error)


class CompiledProof:
    """`verdict` holds for each instance at which `key_parameters` equal `key` and all `conditions` hold.

    The filters are compiled on first use, or when the proof is pickled for another process.
    """

    def __init__(self, proof: Proof) -> None:
        if not isinstance(proof, Proof):
            raise TypeError(f"expected a Proof from the kernel, not {type(proof).__name__}")
        key_values: dict[KeyParameter, Rational] = {}
        tested = []
        for condition in proof.conditions:
            if (key_entry := _to_key_entry(condition, proof.symbols)) and key_entry[0] not in key_values:
                key_values[key_entry[0]] = key_entry[1]
            else:
                tested.append(condition)
        self.verdict = proof.verdict
        self.seed = proof.certificate.seed
        self.key_parameters = tuple(sorted(key_values, key=lambda parameter: (parameter[0], parameter[1] or 0)))
        self.key = tuple([key_values[parameter] for parameter in self.key_parameters])
        self.symbols = symbols = proof.symbols.collect_dependencies(condition.value for condition in tested)
        self.conditions = tuple(sorted(tested, key=lambda condition: not symbols.is_exact_integer(condition.value)))
        self.full_mask = (1 << len(tested)) - 1
        self._certificate: Certificate | bytes = proof.certificate

    def __getstate__(self) -> dict[str, object]:
        """The certificate travels as bytes, so that the receiver does not allocate its objects between cycles."""
        state = {name: value for name, value in vars(self).items() if not name.endswith("_filter")}
        return state | {"_code": self._code, "_certificate": self._get_pickled_certificate()}

    def _get_pickled_certificate(self) -> bytes:
        return self._certificate if isinstance(self._certificate, bytes) else pickle.dumps(self._certificate)

    @property
    def certificate(self) -> Certificate:
        return pickle.loads(self._certificate) if isinstance(self._certificate, bytes) else self._certificate

    def prepare_for_cycles(self) -> None:
        """Compile the filters now, and keep the certificate as bytes, which no garbage collection traverses."""
        self._certificate = self._get_pickled_certificate()
        _ = self.scalar_filter

    @cached_property
    def _code(self) -> list[bytes]:
        program = build_filter(self.symbols, self.conditions)
        sources = (print_filter(program, len(self.seed.instance), is_vector) for is_vector in (False, True))
        return [marshal.dumps(compile(source, "<proof>", "exec")) for source in sources]

    @cached_property
    def scalar_filter(self) -> Callable[..., int]:
        return _load_filter(self._code[0], SCALAR_NAMESPACE)

    @cached_property
    def vector_filter(self) -> Callable[..., int]:
        return _load_filter(self._code[1], VECTOR_NAMESPACE)

    def check_exactly(self, condition_mask: int, values: ParameterValues, index: InstanceIndex) -> bool:
        """Return whether the conditions in `condition_mask` hold in exact arithmetic."""
        point = Point(self.symbols, values, index)
        selected = (condition for bit, condition in enumerate(self.conditions) if condition_mask >> bit & 1)
        return all(map(point.satisfies_condition, selected))


class ConditionFilter:
    """Tests sign conditions that belong to no proof."""

    def __init__(self, conditions: Sequence[SignCondition], symbols: SymbolTable, index_count: int) -> None:
        self.conditions, self.symbols, self._index_count = conditions, symbols, index_count
        source = print_filter(build_filter(symbols, conditions), index_count, False)
        self._filter = _load_filter(marshal.dumps(compile(source, "<conditions>", "exec")), SCALAR_NAMESPACE)

    def __reduce__(self) -> tuple[object, ...]:
        return ConditionFilter, (self.conditions, self.symbols, self._index_count)

    def holds_at(self, values: ParameterValues, index: InstanceIndex) -> bool:
        with suppress(*FILTER_ERRORS):
            if (uncertain_mask := self._filter(values.floats, *index)) in (0, REJECTED):
                return not uncertain_mask
        return all(map(Point(self.symbols, values, index).satisfies_condition, self.conditions))


def build_guard_filter(
    evaluator: SymbolicEvaluator, conditions: Sequence[SignCondition] = ()
) -> ConditionFilter | None:
    """Return the test of `conditions` and the guards of `evaluator`, or None if they fix a real parameter."""
    symbols = evaluator.symbols
    guards = [
        guard
        for guard in (*evaluator.guards, *conditions)
        if guard not in evaluator.assumptions and not symbols.is_implied_by_intervals(guard)
    ]
    if any(guard.relation is EQ and not symbols.is_exact_integer(guard.value) for guard in guards):
        return None
    return ConditionFilter(guards, symbols, len(evaluator.scope))


def _load_filter(code: bytes, namespace: Mapping[str, object]) -> Callable[..., int]:
    scope: dict[str, Any] = {"__builtins__": {}, **namespace}
    exec(marshal.loads(code), scope)
    function: Callable[..., int] = scope["test"]
    return function


def _to_key_entry(condition: SignCondition, symbols: SymbolTable) -> tuple[KeyParameter, Rational] | None:
    """Return (parameter, value) if `condition` fixes one integer parameter, the same for all instances."""
    if condition.relation is not EQ or not isinstance(condition.value, Polynomial):
        return None
    terms = dict(condition.value.terms)
    constant = terms.pop((), 0)
    (monomial, coefficient), *others = terms.items()
    symbol = symbols[monomial[0]]
    if others or len(monomial) > 1 or abs(coefficient) != 1 or symbol.operator is not Operator.INPUT:
        return None
    index = symbol.operands[0] if symbol.operands else None
    if isinstance(index, Polynomial) or not symbol.is_integer:
        return None
    return (str(symbol.source), None if index is None else int(index)), -constant * coefficient
