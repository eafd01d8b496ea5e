"""Chooses the self-test's requests, and computes their results with the Python filters and not with the C tables."""

import math
import struct
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from cpsverify.arithmetic.polynomial import Coefficient, get_terms
from cpsverify.arithmetic.sign_condition import SignCondition
from cpsverify.kernel.parametric.obligations import ObligationKind, ObligationVerdict
from cpsverify.lowering.symbolic.operators import OPERATORS, Operator
from cpsverify.lowering.symbolic.query import InstanceIndex, ParameterValues, to_nearest_float
from cpsverify.lowering.symbolic.symbols import Point
from cpsverify.parametric.codegen.python_printer import REJECTED
from cpsverify.parametric.runtime.compiled_proof import FILTER_ERRORS, CompiledProof
from cpsverify.parametric.runtime.instances import to_index_tuples
from cpsverify.parametric.runtime.proof_cache import ObligationStatus, ProofCache
from cpsverify.parametric.search.range_implication import SAMPLE_OPERATORS
from cpsverify.protocol.decision import Reason
from cpsverify.writers.c.layout import Layout

UNPROVED, GO, UNSAFE, BLOCKED, INVALID = (1 << result for result in range(5))
"""Bit masks of the values of `cpsverify_result`."""

_RESULTS = {Reason.SAFE: GO, Reason.UNSAFE: UNSAFE, Reason.BLOCKED: BLOCKED}
_MARGIN = 2.0**-24
_STEP_SCALES = (2.0**-6, 1.0, 2.0**6)
_MAX_BOUNDARIES = 400
_MAX_CANDIDATES = 32


class Step(NamedTuple):
    """Assigns the double with these `bits` to an element. If `allowed` is not 0, the result must then be in it."""

    bits: int
    offset: int
    parameter: int
    allowed: int = 0


@np.errstate(all="ignore")
def build_self_test(cache: ProofCache, layout: Layout, samples: Iterable[ParameterValues]) -> list[Step]:
    """`samples` must fit `layout`. The first that needs each proof is the base for that proof's boundaries."""
    builder, visited = _StepBuilder(cache, layout), set[CompiledProof]()
    for rank, values in enumerate(samples):
        applicable, allowed = _decide_request(cache, values)
        fresh = {proof: index for proof, index in applicable.items() if proof not in visited}
        if allowed != GO:  # The boundary of a proof that holds shows only in a go.
            fresh = {proof: index for proof, index in fresh.items() if proof.verdict is not ObligationVerdict.HOLDS}
        if fresh or not rank:
            builder.add_request(values, allowed)
        if not rank:
            builder.add_range_ends(values)
        visited.update(fresh)
        for proof, index in fresh.items():
            builder.add_boundaries(proof, values, index)
    return builder.steps


def _run_filter(proof: CompiledProof, floats: Mapping[str, object], index: InstanceIndex) -> int:
    try:
        return proof.scalar_filter(floats, *index)
    except FILTER_ERRORS:
        return proof.full_mask


def _decide_request(cache: ProofCache, values: ParameterValues) -> tuple[dict[CompiledProof, InstanceIndex], int]:
    """Return the proofs that certainly apply, each with an instance, and the results that C may give."""
    status, applicable, is_uncertain = ObligationStatus(cache.obligations), {}, False
    for obligation, proof_index, enumerator in zip(
        cache.obligations, cache.proof_indexes, cache.enumerators, strict=True
    ):
        candidates = proof_index.get_candidates(values.floats)
        for index in to_index_tuples(enumerator.get_instances(values)):
            may_apply = len(candidates) > _MAX_CANDIDATES  # The filters of rarely used proofs are not compiled.
            for proof in candidates[:_MAX_CANDIDATES]:
                if not (mask := _run_filter(proof, values.floats, index)):
                    applicable[proof] = index
                    if proof.verdict is not ObligationVerdict.HOLDS:
                        status.failures.append((obligation.index, index, proof.verdict))
                    break
                may_apply |= mask != REJECTED
            else:
                status.open[obligation.index] = [index]
                is_uncertain |= may_apply
    outcome, is_final = status.compute_outcome()
    failing_kinds = {cache.obligations[failure[0]].kind is ObligationKind.PROPERTY for failure in status.failures}
    if outcome and is_final and not status.open and len(failing_kinds) < 2:
        return applicable, _RESULTS[outcome.reason]
    # Which of these C gives depends on the order of its proofs, and on the ties that it resolves.
    return applicable, UNPROVED | UNSAFE | BLOCKED | GO * (is_uncertain and not status.failures)


class _StepBuilder:
    def __init__(self, cache: ProofCache, layout: Layout) -> None:
        self.steps: list[Step] = []
        self._cache = cache
        self._layout = layout
        self._parameter_indices = {name: index for index, name in enumerate(layout.fields)}
        self._assigned: dict[tuple[str, int], int] = {}
        self._boundaries: set[tuple[int, SignCondition]] = set()

    def _assign_value(self, name: str, offset: int, value: float) -> None:
        (bits,) = struct.unpack("Q", struct.pack("d", value))
        if self._assigned.get((name, offset), 0) != bits:
            self._assigned[name, offset] = bits
            self.steps.append(Step(bits, offset, self._parameter_indices[name]))

    def _add_check(self, allowed: int) -> None:
        is_pending = self.steps and not self.steps[-1].allowed
        self.steps.append(
            (self.steps.pop() if is_pending else Step(0, 0, len(self._layout.fields)))._replace(allowed=allowed)
        )

    def add_request(self, values: ParameterValues, allowed: int | None = None) -> None:
        is_valid = True
        for name, field in self._layout.fields.items():
            for offset, value in enumerate(np.ravel(values.floats[name]).tolist()):
                self._assign_value(name, offset, value)
                is_valid &= field.low <= value <= field.high
        self._add_check((allowed or _decide_request(self._cache, values)[1]) if is_valid else INVALID)

    def add_range_ends(self, values: ParameterValues) -> None:
        """Test each end of each range in the last element, and the nearest value outside."""
        for name, field in self._layout.fields.items():
            if field.declaration.type not in ("real", "int") or not (items := np.ravel(values.floats[name]).tolist()):
                continue
            if field.declaration.type == "real":
                outside = [math.nextafter(field.low, -math.inf), math.nextafter(field.high, math.inf), math.nan]
            else:
                outside = [value for value in (field.low - 1, field.high + 1) if abs(value) < 2**31]
            for end in () if name in self._layout.size_names else (field.low, field.high):
                if abs(end) < 2**31:
                    self.add_request(_replace_float(values, name, len(items) if field.size else None, end))
            for value in outside:
                self._assign_value(name, len(items) - 1, value)
                self._add_check(INVALID)
            self._assign_value(name, len(items) - 1, items[-1])

    def add_boundaries(self, proof: CompiledProof, values: ParameterValues, index: InstanceIndex) -> None:
        """Move each real that `proof` reads until a condition fails, and add a request on each side if it is new."""
        for name, element in self._iter_real_inputs(proof, values, index):
            for direction in (-1, 1) if len(self._boundaries) < _MAX_BOUNDARIES else ():
                if (sides := self._find_boundary(proof, values, index, name, element, direction)) is None:
                    continue
                inside, outside = (_replace_float(values, name, element, side) for side in sides)
                if (condition := self._find_failed_condition(proof, outside, index)) is not None:
                    self._boundaries.add((proof.seed.obligation, condition))
                    self.add_request(inside)
                    self.add_request(outside)

    def _iter_real_inputs(
        self, proof: CompiledProof, values: ParameterValues, index: InstanceIndex
    ) -> Iterator[tuple[str, int | None]]:
        point = Point(proof.symbols, values, index)
        for symbol in proof.symbols.values():
            field = self._layout.fields.get(str(symbol.source))
            if symbol.operator is Operator.INPUT and field and field.declaration.type == "real":
                elements = [int(point.evaluate_polynomial(operand)) for operand in symbol.operands]  # type: ignore[arg-type]
                yield str(symbol.source), elements[0] if elements else None

    def _find_boundary(
        self,
        proof: CompiledProof,
        values: ParameterValues,
        index: InstanceIndex,
        name: str,
        element: int | None,
        direction: int,
    ) -> tuple[float, float] | None:
        """Return a value at which `proof` applies and a close one at which it does not, found by bisection."""
        field, floats = self._layout.fields[name], {**values.floats}
        items: Any = list(floats[name]) if element else floats[name]
        floats[name] = items

        def is_applicable(value: float) -> bool:
            if element:
                items[element - 1] = value
            else:
                floats[name] = value
            return not _run_filter(proof, floats, index)

        start: float = items[element - 1] if element else items
        inside, width = start, field.high - field.low
        scale = width if width < 1e100 else max(abs(start), 1.0)
        candidates = (min(max(start + direction * step * scale, field.low), field.high) for step in _STEP_SCALES)
        if (outside := next((value for value in candidates if not is_applicable(value)), None)) is None:
            return None
        margin = _MARGIN * max(abs(outside - start), abs(start))
        while abs(outside - inside) > margin and inside != (middle := (inside + outside) / 2) != outside:
            inside, outside = (middle, outside) if is_applicable(middle) else (inside, middle)
        # Both stay clear of the edge of the error bound, where two correct evaluations may differ.
        inside, outside = inside - direction * margin, outside + direction * margin
        return (inside, outside) if field.low <= min(inside, outside) and max(inside, outside) <= field.high else None

    def _find_failed_condition(
        self, proof: CompiledProof, values: ParameterValues, index: InstanceIndex
    ) -> SignCondition | None:
        """Return a condition that has no vectors yet and is false at `values`, by plain floating-point evaluation."""
        point, numbers = Point(proof.symbols, values, index), dict[str, float]()

        def evaluate_floats(value: Coefficient) -> float:
            terms = get_terms(value).items()
            return sum(
                math.prod(map(numbers.__getitem__, names), start=to_nearest_float(weight)) for names, weight in terms
            )

        for name, (operator, operands, *_) in proof.symbols.items():
            if operator in OPERATORS:
                arguments = list(map(evaluate_floats, operands))
                function = SAMPLE_OPERATORS.get(operator) or getattr(np, operator)
                numbers[name] = max(arguments) if operator is Operator.MAX else float(function(*arguments))
            else:
                numbers[name] = to_nearest_float(point[name])
        untested = (item for item in proof.conditions if (proof.seed.obligation, item) not in self._boundaries)
        return next((condition for condition in untested if evaluate_floats(condition.value) < 0), None)


def _replace_float(values: ParameterValues, name: str, element: int | None, value: float) -> ParameterValues:
    replacement = (
        value
        if element is None
        else [value if rank == element else item for rank, item in enumerate(values.floats[name], 1)]
    )
    return ParameterValues(
        {**values.floats, name: replacement}, {key: item for key, item in values.exact.items() if key != name}
    )
