"""Selects the few proofs that a monitor loads for an obligation whose path tables decide the rest.

Each proof delays the start, and each request that it does not decide. A table is several times slower than a hit.
"""

from collections.abc import Iterable, Sequence
from itertools import islice
from time import monotonic, thread_time

from cpsverify.lowering.symbolic.query import InstanceIndex, ParameterValues
from cpsverify.parametric.coverage.sampling import RequestSampler
from cpsverify.parametric.coverage.table_search import iter_samples
from cpsverify.parametric.runtime.compiled_proof import CompiledProof
from cpsverify.parametric.runtime.proof_cache import InstanceDecider, ProofCache, decide_by_tables
from cpsverify.parametric.runtime.proof_index import find_applicable_proof

MAX_LOADED_COST = 100
_FIXED_COST = 5
_SAMPLE_COUNT, _CENTER_WEIGHT = 400, 200
_MAX_MEASURED_PROOFS = 24
_SLOW_SECONDS, _MAX_SAMPLE_SECONDS, _MAX_EXTRA_SECONDS = 0.002, 0.004, 0.3


def get_loading_cost(proofs: Iterable[CompiledProof]) -> int:
    """Return an estimate, in units of about a millisecond."""
    return sum(_FIXED_COST + len(proof.conditions) for proof in proofs)


def select_proofs(
    cache: ProofCache, tables: Sequence[InstanceDecider], sampler: RequestSampler, max_seconds: float
) -> list[CompiledProof]:
    """Return proofs of `cache` that load in `max_seconds`, and save `tables` the most time, above all at the centers.

    Proofs that decide samples for which the tables are slow may take _MAX_EXTRA_SECONDS more.
    """
    index = tables[0].obligation_index
    centers = list(islice(iter_samples(cache, index, sampler.centers), _SAMPLE_COUNT))
    requests = islice(sampler.iter_requests(), _SAMPLE_COUNT)
    samples = [*centers, *islice(iter_samples(cache, index, requests), _SAMPLE_COUNT)]
    durations = [_measure_tables(tables, *sample) for sample in samples]
    weights = [1 + _CENTER_WEIGHT / len(centers) for _ in centers] + [1.0] * (len(samples) - len(centers))
    decided: dict[CompiledProof, set[int]] = {proof: set() for proof in cache.proof_indexes[index]}
    for position, (values, instance) in enumerate(samples):
        for proof in cache.proof_indexes[index].get_candidates(values.floats):
            if find_applicable_proof([proof], values, instance):
                decided[proof].add(position)

    def get_benefit(proof: CompiledProof) -> float:
        return sum(weights[position] * durations[position] for position in decided[proof]) / get_loading_cost([proof])

    selected: list[CompiledProof] = []
    scratch, total_seconds = ProofCache(cache.query), 0.0
    for _ in range(min(_MAX_MEASURED_PROOFS, len(decided))):
        if not (positions := decided.pop(best := max(decided, key=get_benefit))):
            break
        has_slow_samples = any(durations[position] > _SLOW_SECONDS for position in positions)
        if total_seconds < (limit := max_seconds + _MAX_EXTRA_SECONDS * has_slow_samples):
            certificate, start_time = best.certificate, thread_time()
            scratch.check_certificate(certificate).prepare_for_cycles()
            if total_seconds + (seconds := thread_time() - start_time) <= limit:
                selected.append(best)
                total_seconds += seconds
                decided = {proof: others - positions for proof, others in decided.items()}
    return selected


def _measure_tables(tables: Sequence[InstanceDecider], values: ParameterValues, instance: InstanceIndex) -> float:
    start_time = thread_time()
    decide_by_tables(tables, values, instance, (), monotonic() + _MAX_SAMPLE_SECONDS)
    return thread_time() - start_time
