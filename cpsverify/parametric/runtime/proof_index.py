"""The cached proofs of one obligation, and the search for one that applies to each instance.

Small sets of instances are tested one by one, and large ones as the lanes of arrays. Proofs that apply often move to
the front. One thread may add proofs while others read: a list is replaced, never mutated.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from cpsverify.kernel.parametric.obligations import ObligationVerdict
from cpsverify.lowering.symbolic.query import InstanceIndex, ParameterValues
from cpsverify.model.errors import InputError
from cpsverify.parametric.codegen.python_printer import REJECTED
from cpsverify.parametric.runtime.compiled_proof import FILTER_ERRORS, CompiledProof, FilterResult, KeyParameter
from cpsverify.parametric.runtime.exact_sign import ExactBatchEvaluator

MIN_VECTOR_SIZE = 32
MAX_PER_KEY = 400
MAX_PER_OBLIGATION = 4000
_CHUNK_SIZE = 8192
_MIN_ACTIVE_LANES = 8

Selection = NDArray[np.intp]


class LaneBatch(Protocol):
    """Cases of one obligation that agree on every integer parameter."""

    def get_arguments(self, selection: Selection) -> Sequence[Any]:
        """The floats and the indices of the selected lanes."""

    def get_lane(self, lane: int) -> tuple[ParameterValues, InstanceIndex]: ...


class ProofIndex:
    """The proofs of one obligation, indexed by the values of their key parameters."""

    def __init__(self) -> None:
        self._by_key_parameters: dict[tuple[KeyParameter, ...], dict[tuple[Any, ...], tuple[CompiledProof, ...]]] = {}
        self._pinned: set[CompiledProof] = set()
        self.count = 0
        self.always_holds = False

    def __iter__(self) -> Iterator[CompiledProof]:
        for by_key in self._by_key_parameters.values():
            for proofs in list(by_key.values()):
                yield from proofs

    def add_proof(self, proof: CompiledProof, is_pinned: bool = False) -> None:
        """At capacity, evicts the last proof of the same key, or else the oldest key. Pinned proofs always stay."""
        self.always_holds |= (
            proof.verdict is ObligationVerdict.HOLDS and not proof.conditions and not proof.key_parameters
        )
        by_key = self._by_key_parameters.get(proof.key_parameters, {})
        others = by_key.get(proof.key, ())
        if is_pinned:
            self._pinned.add(proof)
        elif len(evictable := [other for other in others if other not in self._pinned]) >= MAX_PER_KEY:
            others = tuple([other for other in others if other is not evictable[-1]])
        index = next((rank for rank, other in enumerate(others) if _is_much_shorter(proof, other)), len(others))
        self.count += len(others) + 1 - len(by_key.get(proof.key, ()))
        by_key[proof.key] = (*others[:index], proof, *others[index:])
        self._by_key_parameters = {**self._by_key_parameters, proof.key_parameters: by_key}
        if self.count - len(self._pinned) > MAX_PER_OBLIGATION:
            self._evict_oldest_key()

    def _evict_oldest_key(self) -> None:
        for by_key in sorted(self._by_key_parameters.values(), key=len, reverse=True):
            for key, proofs in list(by_key.items()):
                if len(kept := tuple([proof for proof in proofs if proof in self._pinned])) < len(proofs):
                    self.count -= len(proofs) - len(kept)
                    by_key[key] = kept
                    if not kept:
                        del by_key[key]
                    return

    def get_candidates(self, floats: Mapping[str, Any]) -> tuple[CompiledProof, ...]:
        candidates: tuple[CompiledProof, ...] = ()
        for key_parameters, by_key in self._by_key_parameters.items():
            try:
                key = tuple(
                    [floats[name] if index is None else floats[name][index - 1] for name, index in key_parameters]
                )
            except IndexError:
                continue
            candidates += by_key.get(key, ())
        return candidates

    def promote_proof(self, proof: CompiledProof) -> None:
        """Move `proof` halfway to the front, but not past a much shorter proof, which may be more general."""
        by_key = self._by_key_parameters[proof.key_parameters]
        proofs = list(by_key.get(proof.key, ()))
        if proof in proofs:
            old_index = new_index = proofs.index(proof)
            while new_index > old_index // 2 and not _is_much_shorter(proofs[new_index - 1], proof):
                new_index -= 1
            proofs.insert(new_index, proofs.pop(old_index))
            by_key[proof.key] = tuple(proofs)


def _is_much_shorter(proof: CompiledProof, other: CompiledProof) -> bool:
    return 3 * (len(proof.conditions) + 1) < len(other.conditions)


def find_applicable_proof(
    proofs: Iterable[CompiledProof], values: ParameterValues, index: InstanceIndex
) -> CompiledProof | None:
    floats = values.floats
    for proof in proofs:
        try:
            uncertain_mask = proof.scalar_filter(floats, *index)
        except FILTER_ERRORS:
            uncertain_mask = proof.full_mask
        if not uncertain_mask or (uncertain_mask != REJECTED and proof.check_exactly(uncertain_mask, values, index)):
            return proof
    return None


def evaluate_batch(
    proof_index: ProofIndex, proofs: Sequence[CompiledProof], lanes: LaneBatch, selection: Selection
) -> NDArray[np.int8]:
    """Return the ObligationVerdict of each lane in `selection`."""
    verdicts = np.zeros(len(selection), dtype=np.int8)
    for start in range(0, len(selection), _CHUNK_SIZE):
        chunk, chunk_verdicts = selection[start : start + _CHUNK_SIZE], verdicts[start : start + _CHUNK_SIZE]
        remaining = np.arange(len(chunk))
        for rank, proof in enumerate(proofs):
            if len(remaining) < _MIN_ACTIVE_LANES:
                for lane in remaining.tolist():
                    applicable = find_applicable_proof(proofs[rank:], *lanes.get_lane(int(chunk[lane])))
                    chunk_verdicts[lane] = applicable.verdict if applicable else ObligationVerdict.OPEN
                break
            mask = _test_proof(proof, lanes, chunk[remaining])
            chunk_verdicts[remaining[mask]] = proof.verdict
            remaining, previous_count = remaining[~mask], len(remaining)
            if rank and len(remaining) < previous_count:
                proof_index.promote_proof(proof)
    return verdicts


def _test_proof(proof: CompiledProof, lanes: LaneBatch, selection: Selection) -> NDArray[np.bool_]:
    result = FilterResult(len(selection))
    try:
        proof.vector_filter(result, *lanes.get_arguments(selection))
    except FILTER_ERRORS:
        return np.array([bool(find_applicable_proof([proof], *lanes.get_lane(lane))) for lane in selection.tolist()])
    active = result.active
    for condition_index, uncertain in result.uncertain:
        if len(uncertain_lanes := np.flatnonzero(active & uncertain)):
            active[uncertain_lanes] = _check_lanes_exactly(
                proof, condition_index, [lanes.get_lane(lane) for lane in selection[uncertain_lanes].tolist()]
            )
    return active


def _check_lanes_exactly(
    proof: CompiledProof, condition_index: int, uncertain_lanes: list[tuple[ParameterValues, InstanceIndex]]
) -> NDArray[np.bool_]:
    try:
        return ExactBatchEvaluator(proof.symbols, uncertain_lanes).check_condition(proof.conditions[condition_index])
    except ArithmeticError, IndexError, InputError:
        return np.array([proof.check_exactly(1 << condition_index, *lane) for lane in uncertain_lanes])
