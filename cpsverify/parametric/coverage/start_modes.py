"""Proves the initial states for each value of each live choice, which a running plant soon sends.

These obligations need one proof for each start mode, and each proof takes milliseconds. Random sampling reaches the
last mode only after it has spent seconds on the other obligations.
"""

from collections.abc import Iterator
from contextlib import suppress
from time import thread_time

import numpy as np

from cpsverify.lowering.symbolic.query import ParameterValues, ParametricQuery
from cpsverify.model.errors import InputError
from cpsverify.parametric.coverage.sampling import RequestSampler
from cpsverify.parametric.runtime.instances import to_index_tuples
from cpsverify.parametric.runtime.proof_cache import START_KINDS
from cpsverify.parametric.search.learner import Learner
from cpsverify.util.budget import Budget

_MAX_CPU_SECONDS = 0.3
_SAMPLES_PER_CHOICE = 8


def prove_start_modes(learner: Learner, budget: Budget) -> None:
    """Store proofs of the START_KINDS obligations at the initial values with one choice changed, and near those."""
    cache, cpu_deadline = learner.cache, thread_time() + _MAX_CPU_SECONDS
    for values in _iter_requests(cache.query):
        with suppress(InputError):
            status = cache.evaluate_obligations(values, skips_properties=True)
            for obligation_index in [
                open_index for open_index in status.open if cache.obligations[open_index].kind in START_KINDS
            ]:
                while len(instances := status.open.get(obligation_index, ())) and thread_time() < cpu_deadline:
                    (index,) = to_index_tuples(status.open[obligation_index][:1])
                    if proof := learner.learn_proof(obligation_index, values, index, budget):
                        cache.apply_proof(status, proof, values)
                    if len(status.open.get(obligation_index, ())) == len(instances):
                        break
        if thread_time() > cpu_deadline or not budget.get_remaining_seconds():
            return


def _iter_requests(query: ParametricQuery) -> Iterator[ParameterValues]:
    """The initial reals may break the invariant of another mode, so samples follow the requests that have them."""
    sampler, centers = RequestSampler(query, seed=3), []
    initial = sampler.centers[0]
    for name in query.open:
        declaration = query.template.parameters[name]
        exact = {key: value for key, value in initial.exact.items() if key != name}
        for choice in range(2 if declaration.type == "bool" else len(declaration.choices)):
            floats = np.full(np.shape(initial.floats[name]), float(choice)).tolist()
            centers.append(ParameterValues({**initial.floats, name: floats}, exact))
    yield from centers
    for center in centers * _SAMPLES_PER_CHOICE:
        yield sampler.sample_batch(1, center).get_lane(0)[0]
