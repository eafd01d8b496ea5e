"""The units of work of `compile`. Each runs in another process, on a copy of the proofs found so far."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from importlib import import_module
from time import thread_time
from typing import NamedTuple

from cpsverify.lowering.symbolic.query import ParameterValues
from cpsverify.model.errors import InputError
from cpsverify.parametric.coverage.hub_search import HubSearch
from cpsverify.parametric.coverage.sampling import RequestSampler
from cpsverify.parametric.coverage.search import ObligationSearch, SearchState
from cpsverify.parametric.coverage.table_search import TableSet, find_tables
from cpsverify.parametric.failures import ProverFailure
from cpsverify.parametric.runtime.compiled_proof import CompiledProof
from cpsverify.parametric.runtime.proof_cache import ProofCache
from cpsverify.parametric.search.learner import Learner
from cpsverify.solvers.smt.z3_library import load_z3_library
from cpsverify.util.budget import Budget

_PROOF_TIMEOUT_SECONDS = 10.0
_MAX_SOLVER_TIMEOUT_SECONDS = 10.0
_PRUNING_SECONDS, _HUB_STEP_SECONDS = 1.5, 1.5


class SearchResult(NamedTuple):
    """If `state.is_covered`, the proofs with `required_keys` cover the obligation."""

    state: SearchState
    required_keys: frozenset[Hashable] = frozenset()


class TableResult(NamedTuple):
    obligation_index: int
    tables: TableSet


type Message = CompiledProof | ProverFailure | SearchResult | TableResult


def get_proof_key(proof: CompiledProof) -> Hashable:
    """Proofs with equal keys give the same verdict in the same region."""
    region = proof.key_parameters, proof.key, frozenset(proof.conditions), frozenset(proof.symbols.items())
    return proof.seed.obligation, proof.verdict, region


def preload_libraries() -> None:
    """Load once what each forked task would otherwise load again."""
    import_module("sympy")
    load_z3_library()


def prove_requests(cache: ProofCache, requests: Sequence[ParameterValues]) -> Iterator[Message]:
    messages: list[Message] = []
    learner = Learner(cache, messages.append, messages.append)
    for values in requests:
        with suppress(InputError):
            status = cache.evaluate_obligations(values)
            for _ in learner.prove_open_instances(status, values, Budget(_PROOF_TIMEOUT_SECONDS)):
                yield from messages
                messages.clear()


def search_obligation(
    cache: ProofCache, obligation_index: int, state: SearchState, sampler: RequestSampler, seconds: float
) -> Iterator[Message]:
    """Search for about `seconds` of CPU time. The step that is running then is not interrupted."""
    messages: list[Message] = []
    learner = Learner(cache, messages.append, messages.append)
    search = ObligationSearch(learner, obligation_index, sampler, state, _MAX_SOLVER_TIMEOUT_SECONDS)
    end_seconds = state.seconds + seconds
    while not state.is_covered and state.seconds < end_seconds:
        search.run_step(Budget(_PROOF_TIMEOUT_SECONDS))
        yield from messages
        messages.clear()
    required = search.find_required_proofs(Budget(_PRUNING_SECONDS)) if state.is_covered else []
    yield SearchResult(state, frozenset(map(get_proof_key, required)))


def search_hub(cache: ProofCache, sampler: RequestSampler, seconds: float) -> Iterator[Message]:
    """Look for the violations of a large hub, for about `seconds` of CPU time."""
    messages: list[Message] = []
    learner, end_time = Learner(cache, messages.append, messages.append), thread_time() + seconds
    search = HubSearch(learner, sampler)
    while thread_time() < end_time:
        search.run_step(Budget(_HUB_STEP_SECONDS))
        yield from messages
        messages.clear()


def search_tables(
    cache: ProofCache, obligation_index: int, sampler: RequestSampler, seconds: float
) -> Iterator[Message]:
    yield TableResult(obligation_index, find_tables(cache, obligation_index, sampler, Budget(seconds)))
