"""What a monitor reports at start: its estimated coverage, for which enclosures are prepared first."""

import math
from contextlib import suppress
from itertools import chain, islice
from time import monotonic

from cpsverify.model.errors import InputError
from cpsverify.parametric.coverage.sampling import RequestSampler
from cpsverify.parametric.runtime.instances import to_index_tuples
from cpsverify.parametric.runtime.proof_cache import ProofCache

_PREPARATION_SECONDS, _PREPARATION_SAMPLES, _PREPARATION_INSTANCES = 2.0, 100, 8


def format_coverage(coverage: float) -> str:
    """Round down, so that only a full sample shows as 100%."""
    return f"{math.floor(coverage * 10_000 + 1e-6) / 100:g}%"


def prepare_enclosures(cache: ProofCache) -> None:
    """For a model with differential equations, load the compiled enclosures and tabulate what requests will need."""
    if cache.query.template.is_linear:
        return
    prover, sampler = cache.enclosures, RequestSampler(cache.query, seed=1)
    deadline = monotonic() + _PREPARATION_SECONDS
    for values in chain(sampler.centers, islice(sampler.iter_requests(), _PREPARATION_SAMPLES)):
        with suppress(InputError):
            for index, enumerator in enumerate(cache.enumerators):
                instances = to_index_tuples(enumerator.get_instances(values)[:_PREPARATION_INSTANCES])
                prover.prepare_programs([(index, instance) for instance in instances], values)
        if monotonic() > deadline:
            break
    prover.tabulate_ahead(monotonic() + _PREPARATION_SECONDS)
