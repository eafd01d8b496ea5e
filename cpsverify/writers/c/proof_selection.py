"""Chooses the proofs to export and their order. Nothing here is trusted: any set of checked proofs is sound."""

from collections import Counter
from itertools import chain, islice

from cpsverify.lowering.symbolic.query import ParameterValues
from cpsverify.parametric.coverage.requests import build_values
from cpsverify.parametric.coverage.sampling import RequestSampler
from cpsverify.parametric.runtime.compiled_proof import CompiledProof
from cpsverify.parametric.runtime.instances import to_index_tuples
from cpsverify.parametric.runtime.proof_cache import ProofCache
from cpsverify.parametric.runtime.proof_index import find_applicable_proof
from cpsverify.writers.c.layout import Layout

_MAX_SAMPLES, _MAX_SAMPLED_INSTANCES = 400, 20_000


def sample_requests(cache: ProofCache, layout: Layout) -> list[ParameterValues]:
    """Return seeded requests that fit `layout`: the defaults, and then random ones."""
    query, initial = cache.query, cache.query.encode_initial_values()
    sizes = [(name, None, min(initial.get_rational(name), int(layout.fields[name].high))) for name in layout.size_names]
    sampler = RequestSampler(query, 0)
    sampler.centers = [build_values(query, sizes)]
    samples, instance_count = [], 0
    for values in chain(sampler.centers, islice(sampler.iter_requests(), _MAX_SAMPLES)):
        fields = (layout.fields[name] for name in layout.size_names)
        if all(field.low <= values.floats[field.declaration.name] <= field.high for field in fields):
            instance_count += sum(len(enumerator.get_instances(values)) for enumerator in cache.enumerators)
            samples.append(values)
        if instance_count > _MAX_SAMPLED_INSTANCES:
            break
    return samples


def select_proofs(cache: ProofCache, values: ParameterValues) -> list[list[CompiledProof]]:
    """Return each obligation's proofs: those that `values` need, and then the rest, which the cache orders by use."""
    selection = []
    for proof_index, enumerator in zip(cache.proof_indexes, cache.enumerators, strict=True):
        candidates, instances = proof_index.get_candidates(values.floats), enumerator.get_instances(values)
        counts = Counter(find_applicable_proof(candidates, values, index) for index in to_index_tuples(instances[:100]))
        selection.append(sorted(proof_index, key=lambda proof: -counts[proof]))
    return selection
