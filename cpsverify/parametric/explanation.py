"""Says why a request is a no-go: the values that the failing proof reads, and the value that one of them needs.

The needed value is found by bisection with the filters that decide requests, in about a dozen probes. It is advice:
it removes this failure, and only `bounds` says which values get a go.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from time import monotonic
from typing import Any

from cpsverify.kernel.parametric.obligations import ObligationKind, ObligationVerdict
from cpsverify.lowering.symbolic.operators import Operator
from cpsverify.lowering.symbolic.query import InstanceIndex, ParameterValues, decode_value
from cpsverify.lowering.symbolic.symbols import Point
from cpsverify.model.errors import InputError
from cpsverify.model.expressions import format_instance_name
from cpsverify.model.linear import LT
from cpsverify.parametric.codegen.python_printer import REJECTED
from cpsverify.parametric.runtime.compiled_proof import FILTER_ERRORS, CompiledProof, KeyParameter
from cpsverify.parametric.runtime.proof_cache import ObligationStatus, Outcome, ProofCache
from cpsverify.parametric.runtime.request_validation import ParameterValidator
from cpsverify.protocol.decision import Reason

_MAX_SEARCH_SECONDS = 0.0004
_MAX_PROBED_PROOFS, _MAX_PROBED_FAILURES = 12, 3
_MAX_TABLE_VERDICTS = 1
"""A request that has needed more is among the slowest already, and gets no search for the needed value."""
_MAX_LISTED_VALUES = 8
_UNBOUNDED_REACH = 10.0

type _Failure = tuple[int, InstanceIndex, ObligationVerdict]


class Explainer:
    def __init__(self, cache: ProofCache) -> None:
        self._cache = cache
        query = cache.query
        self._validators = {name: ParameterValidator(query.template.parameters[name]) for name in query.open}
        self._defaults = query.encode_initial_values().floats

    def add_detail(self, outcome: Outcome, status: ObligationStatus, values: ParameterValues) -> Outcome:
        """Precondition: `outcome` is the `unsafe` or `blocked` of `status`, which is that of `values`."""
        failures, subject = self._select_failures(outcome, status)
        obligation_index, index, _ = failures[0]
        failing = self._get_proofs(obligation_index, values, holds=False)
        inputs: list[KeyParameter] = []
        with suppress(InputError, IndexError):
            if proof := _find_likely_proof(failing, values, index):
                inputs = self._find_inputs(proof, values, index)
            elif status.is_enclosed or status.table_verdict_count:
                inputs = self._list_inputs(values, index)
        is_late = status.table_verdict_count > _MAX_TABLE_VERDICTS
        if not is_late and (advice := self._find_advice(failures, inputs, values)):
            cause, need = advice
            inputs.remove(cause)
            subject += f": {self._format_input(cause, values)} was sent, and {need}"
        context = ", ".join([self._format_input(item, values) for item in inputs[:_MAX_LISTED_VALUES]])
        ellipsis = ", ..." if len(inputs) > _MAX_LISTED_VALUES else ""
        return outcome._replace(detail=f"{subject} (at {context}{ellipsis})" if context else subject)

    def _select_failures(self, outcome: Outcome, status: ObligationStatus) -> tuple[list[_Failure], str]:
        """Return the failures that the detail speaks of, and its first words."""
        if outcome.reason is Reason.BLOCKED:
            no_start = (entry for entry in status.failures if entry[2] is ObligationVerdict.NO_INITIAL_STATE)
            return [next(no_start, None) or min(status.failures)], outcome.detail
        failures: list[_Failure] = []
        for entry in status.failures:
            obligation = self._cache.obligations[entry[0]]
            if obligation.kind is ObligationKind.PROPERTY and len(failures) < _MAX_PROBED_FAILURES:
                name = format_instance_name(obligation.names[0], entry[1][: obligation.name_index_count])
                failures += [entry] * (name == outcome.failed[0])
        return failures, format_violation(outcome.failed[0])

    def _find_inputs(self, proof: CompiledProof, values: ParameterValues, index: InstanceIndex) -> list[KeyParameter]:
        point, inputs = Point(proof.symbols, values, index), list(proof.key_parameters)
        for symbol in proof.symbols.values():
            if symbol.operator is Operator.INPUT:
                element: Any = point.evaluate_polynomial(symbol.operands[0]) if symbol.operands else None
                inputs.append((str(symbol.source), element and int(element)))
        return [item for item in dict.fromkeys(inputs) if item[0] in self._validators and item[1] != 0]

    def _list_inputs(self, values: ParameterValues, index: InstanceIndex) -> list[KeyParameter]:
        """Enclosures and tables have no conditions, so list the instance's own elements, and then every scalar."""
        arrays = [name for name, validator in self._validators.items() if validator.declaration.size is not None]
        elements = [(name, k) for k in dict.fromkeys(index) for name in arrays if 1 <= k <= len(values.floats[name])]
        return [*elements, *((name, None) for name in self._validators if name not in arrays)]

    def _find_advice(
        self, failures: Sequence[_Failure], inputs: Sequence[KeyParameter], values: ParameterValues
    ) -> tuple[KeyParameter, str] | None:
        """Try first the real parameters furthest from their defaults, relative to their ranges or else magnitudes."""
        deadline, candidates = monotonic() + _MAX_SEARCH_SECONDS, []
        for name, element in inputs:
            validator, sent, default = self._validators[name], values.floats[name], self._defaults[name]
            if validator.declaration.type == "real":
                if element is not None:
                    sent, default = float(sent[element - 1]), default[(element - 1) % len(default)] if default else 0.0
                magnitude = max(abs(sent), abs(default), 1.0)
                reach = _UNBOUNDED_REACH * magnitude
                has_range = validator.declaration.low is not None and validator.declaration.high is not None
                low, high = max(validator.low, sent - reach), min(validator.high, sent + reach)
                if low < high:
                    deviation = abs(sent - default) / (validator.high - validator.low if has_range else magnitude)
                    candidates.append((-deviation, name, element, sent, (default, low, high)))
        tests = [
            (self._get_proofs(obligation, values, True)[:_MAX_PROBED_PROOFS], index)
            for obligation, index, _ in failures
        ]
        for _, name, element, sent, targets in sorted(candidates, key=lambda item: item[0]):
            holds_at = _make_probe(tests, values, name, element)
            if (safe := next((target for target in targets if target != sent and holds_at(target)), None)) is not None:
                outside, inside = _bisect_decimals(holds_at, sent, safe)
                failing = [(self._get_proofs(obligation, values, False), index) for obligation, index, _ in failures]
                if not any(_make_probe([test], values, name, element)(outside) for test in failing):
                    return (name, element), f"{inside:.15g} would do"  # The true limit may be nearer.
                return (name, element), f"{'at most' if safe < sent else 'at least'} {inside:.15g} is needed"
            if monotonic() > deadline:
                break
        return None

    def _get_proofs(self, obligation_index: int, values: ParameterValues, holds: bool) -> list[CompiledProof]:
        candidates = self._cache.proof_indexes[obligation_index].get_candidates(values.floats)
        return [proof for proof in candidates if (proof.verdict is ObligationVerdict.HOLDS) == holds]

    def _format_input(self, item: KeyParameter, values: ParameterValues) -> str:
        name, element = item
        declaration = self._validators[name].declaration
        value = values.exact[name] if name in values.exact else values.floats[name]
        value = value if element is None else value[element - 1]
        if declaration.type in ("bool", "choice"):
            word = decode_value(declaration, int(value))
            text = word if isinstance(word, str) else str(word).lower()
        else:
            text = float.__repr__(value).removesuffix(".0") if isinstance(value, float) else f"{value!s:.40}"
        return f"{name} = {text}" if element is None else f"{name}[{element}] = {text}"


def format_violation(property_name: str) -> str:
    return f"{property_name} can be violated"


def _find_likely_proof(
    proofs: Sequence[CompiledProof], values: ParameterValues, index: InstanceIndex
) -> CompiledProof | None:
    """A value that is too near 0 for the filter counts as 0, since exact arithmetic would delay the no-go."""
    for proof in proofs:
        try:
            mask = proof.scalar_filter(values.floats, *index)
        except FILTER_ERRORS:
            continue
        if mask != REJECTED and not (
            mask and any(mask >> bit & 1 and item.relation is LT for bit, item in enumerate(proof.conditions))
        ):
            return proof
    return None


def _make_probe(
    tests: Sequence[tuple[list[CompiledProof], InstanceIndex]], values: ParameterValues, name: str, element: int | None
) -> Callable[[float], bool]:
    """Return a test of whether each instance has one of its proofs at a value of the parameter."""
    floats = {**values.floats}
    probe = ParameterValues(floats, {key: value for key, value in values.exact.items() if key != name})
    if element is not None:
        floats[name] = floats[name].copy()

    def holds_at(number: float) -> bool:
        if element is None:
            floats[name] = number
        else:
            floats[name][element - 1] = number
        return all(_find_likely_proof(proofs, probe, index) for proofs, index in tests)

    return holds_at


def _bisect_decimals(holds_at: Callable[[float], bool], failing: float, holding: float) -> tuple[float, float]:
    """Return (failing, holding), moved to adjacent short decimals around a boundary."""
    digits = 2 - math.floor(math.log10(abs(holding - failing)))
    while min(failing, holding) < (middle := round((failing + holding) / 2, digits)) < max(failing, holding):
        failing, holding = (failing, middle) if holds_at(middle) else (middle, holding)
    return failing, holding + 0.0
