"""Covers each obligation's parameter space with proofs, by proving it at one uncovered point after another.

Sampling finds the likely gaps first. Where samples find none, z3 finds the thin ones, or proves that none is left.
Where z3 is inconclusive, as with many nonlinear conditions, samples near earlier gaps take its place.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import combinations
from time import monotonic, thread_time

from cpsverify.kernel.parametric.checker import Seed
from cpsverify.kernel.parametric.obligations import ObligationKind, ObligationVerdict
from cpsverify.lowering.network import instantiate_template
from cpsverify.lowering.symbolic.evaluator import UndefinedValueError
from cpsverify.lowering.symbolic.query import InstanceIndex, ParameterBinding, ParameterValues
from cpsverify.model.errors import InputError
from cpsverify.parametric.coverage.requests import build_values
from cpsverify.parametric.coverage.sampling import RequestSampler
from cpsverify.parametric.runtime.compiled_proof import CompiledProof
from cpsverify.parametric.runtime.instances import to_index_tuples
from cpsverify.parametric.runtime.proof_cache import ObligationStatus, ProofCache
from cpsverify.parametric.runtime.proof_index import find_applicable_proof
from cpsverify.parametric.search.learner import INTERRUPTED, Learner
from cpsverify.util.budget import Budget, BudgetExceededError
lazy from cpsverify.parametric.coverage.gap_solver import GapSolver

_MIN_LANES, _MAX_LANES_WITH_SOLVER, _MAX_LANES = 16, 512, 8192
_GAPS_PER_BATCH = 3
_EMPTY_BATCHES_BEFORE_SOLVER = 4
_FIRST_SOLVER_TIMEOUT = 0.1
_MAX_SOLVER_WASTE = 0.2
_STALL_PENALTY = 4
_DECISION_SECONDS = 0.05
_MIN_SAMPLES, _MAX_OVERTIME_SECONDS = 100, 0.3


@dataclass
class SearchState:
    """What outlives one process's search of an obligation. Its seconds are CPU time.

    `stalled_seconds` have been spent since the last proof.
    """

    seconds: float = 0.0
    stalled_seconds: float = 0.0
    wasted_solver_seconds: float = 0.0
    solver_timeout: float = _FIRST_SOLVER_TIMEOUT
    empty_batch_count: int = 0
    lane_count: int = _MIN_LANES
    is_covered: bool = False

    @property
    def cost(self) -> float:
        """The obligation with the least cost is searched next."""
        return self.seconds + _STALL_PENALTY * self.stalled_seconds


class ObligationSearch:
    def __init__(
        self,
        learner: Learner,
        obligation_index: int,
        sampler: RequestSampler,
        state: SearchState,
        max_solver_timeout: float,
    ) -> None:
        self._learner = learner
        self._cache = learner.cache
        self._obligation_index = obligation_index
        self._proof_index = learner.cache.proof_indexes[obligation_index]
        self._sampler = sampler
        self._max_solver_timeout = max_solver_timeout
        self._gaps: list[tuple[ParameterValues, InstanceIndex]] = []
        self._is_solver_due = self._is_solver_exhausted = False
        self._solver: GapSolver | None = None
        self.state = state

    def run_step(self, budget: Budget) -> None:
        """Prove one gap, or look for more."""
        start_time, proof_count, state = thread_time(), self._proof_index.count, self.state
        if self._proof_index.always_holds:
            state.is_covered = True
        elif self._gaps:
            values, index = self._gaps.pop()
            if self._is_gap(values, index) and self._prove_near(values, index, budget) and self._is_gap(values, index):
                self._prove_instance(values, index, budget)
            if self._proof_index.count != proof_count:
                state.empty_batch_count, self._is_solver_due = 0, False
        elif self._is_solver_due and self._is_solver_useful():
            self._is_solver_due = False
            self._run_solver(budget)
        else:
            with suppress(InputError):
                self._sample_gaps()
            state.empty_batch_count += 1  # A batch is empty unless one of its gaps gets a proof.
            self._is_solver_due = state.empty_batch_count >= _EMPTY_BATCHES_BEFORE_SOLVER
        elapsed = thread_time() - start_time
        state.seconds += elapsed
        state.stalled_seconds = 0.0 if self._proof_index.count != proof_count else state.stalled_seconds + elapsed

    def find_required_proofs(self, budget: Budget) -> list[CompiledProof]:
        """Return a small subset of the proofs that covers the obligation. Precondition: `state.is_covered`."""
        if self._solver and not self._proof_index.always_holds:
            return self._solver.find_required_proofs(budget)
        unconditional = [proof for proof in self._proof_index if not proof.conditions and not proof.key_parameters]
        return unconditional[:1]

    def _is_solver_useful(self) -> bool:
        """Inconclusive calls may take a share of the time, and more while sampling finds nothing."""
        state = self.state
        is_wasteful = state.wasted_solver_seconds > _MAX_SOLVER_WASTE * (state.seconds + 2 * state.stalled_seconds)
        return not (is_wasteful or self._is_solver_exhausted)

    def _is_gap(self, values: ParameterValues, index: InstanceIndex) -> bool:
        return not find_applicable_proof(self._proof_index.get_candidates(values.floats), values, index)

    def _prove_near(self, values: ParameterValues, index: InstanceIndex, budget: Budget) -> bool:
        """Prove a generic point of the gap at `values`. Its proof is wider than one at a tie, and often covers that."""
        generic = self._sampler.walk_randomly(values, lambda moved: self._is_gap(moved, index))
        return self._prove_instance(generic, index, budget)

    def _prove_instance(self, values: ParameterValues, index: InstanceIndex, budget: Budget) -> bool:
        with suppress(InputError):
            return bool(self._learner.learn_proof(self._obligation_index, values, index, budget))
        return False

    def _sample_gaps(self) -> None:
        sampler, state = self._sampler, self.state
        is_local = state.wasted_solver_seconds and self._proof_index.count and state.empty_batch_count % 4 == 3
        if is_local:
            seed = sampler.choose_item(list(self._proof_index)).seed
            batch = sampler.sample_batch(state.lane_count, build_values(self._cache.query, seed.inputs))
            batch.index = seed.instance
        else:
            batch = sampler.sample_batch(state.lane_count)
            instances = self._cache.enumerators[self._obligation_index].get_instances(batch.center)
            if not len(instances):
                return
            position = sampler.choose_item(range(len(instances)))
            (batch.index,) = to_index_tuples(instances[position : position + 1])
        open_lanes = batch.find_open_lanes(self._proof_index.get_candidates(batch.center.floats))
        self._gaps = [batch.get_lane(lane) for lane in open_lanes[:_GAPS_PER_BATCH]]
        max_lanes = _MAX_LANES_WITH_SOLVER if self._is_solver_useful() else _MAX_LANES
        growth = 0.5 if len(open_lanes) > _GAPS_PER_BATCH else 1.0 if open_lanes else 1.5
        state.lane_count = max(_MIN_LANES, min(int(growth * state.lane_count), max_lanes))

    def _run_solver(self, budget: Budget) -> None:
        state, start_time = self.state, thread_time()
        try:
            self._solver = solver = self._solver or GapSolver(self._cache, self._obligation_index)
            gap = solver.find_gap(budget.create_child(min(state.solver_timeout, self._max_solver_timeout)))
            if gap is None:
                state.is_covered, self._is_solver_exhausted = not solver.has_exclusions, True
            elif self._close_solver_gap(solver, gap, budget):
                return
        except BudgetExceededError, InputError:
            state.solver_timeout *= 2
        state.wasted_solver_seconds += thread_time() - start_time

    def _close_solver_gap(self, solver: GapSolver, gap: Seed, budget: Budget) -> bool:
        with suppress(InputError):
            values = build_values(self._cache.query, gap.inputs)
            if gap.instance in to_index_tuples(self._cache.enumerators[gap.obligation].get_instances(values)):
                if not self._is_gap(values, gap.instance):
                    if solver.refine_functions():
                        return False
                else:
                    undefined: list[UndefinedValueError] = []
                    self._learner.on_undefined = undefined.append
                    is_proved = self._prove_near(values, gap.instance, budget)
                    if is_proved or budget.deadline == INTERRUPTED or any(map(solver.exclude_invalid, undefined)):
                        return True
        solver.exclude_neighborhood(gap)
        return False


def is_outcome_always_final(cache: ProofCache, table_verdicts: Mapping[Seed, ObligationVerdict] = {}) -> bool:
    """Return whether the proofs give a final outcome wherever they cover every obligation.

    They do not if a subnetwork violates a property while the network is blocked: the run may not extend to it.
    `table_verdicts` are those of total path tables, which replace such proofs of their obligations.
    """
    replaced = {seed.obligation for seed in table_verdicts}
    verdicts = [(proof.seed, proof.verdict) for proof in cache if proof.seed.obligation not in replaced]
    failures = {
        (cache.obligations[seed.obligation].kind, verdict): seed
        for seed, verdict in [*verdicts, *table_verdicts.items()]
        if verdict is not ObligationVerdict.HOLDS
    }
    entries = [(seed.obligation, seed.instance, verdict) for (_, verdict), seed in failures.items()]
    status = ObligationStatus(cache.obligations)
    for pair in combinations(entries, 2):
        status.failures = list(pair)
        if not status.compute_outcome()[1]:
            return False
    return True


def estimate_coverage(
    cache: ProofCache, sampler: RequestSampler, sample_count: int, budget: Budget, is_strict: bool = False
) -> tuple[float, list[ParameterValues]]:
    """Return the share of random requests that proofs, tables and enclosures decide, and those that they do not.

    A request is left out if a derived value is undefined there or, if `is_strict`, any part of the model.
    """
    uncovered, total = [], 0
    for _, values in zip(range(sample_count), sampler.iter_requests(), strict=False):
        with suppress(InputError):
            status = cache.decide_obligations(values, monotonic() + _DECISION_SECONDS)
            outcome, is_final = status.compute_outcome()
            if not (is_final or (outcome and status.is_enclosed)):
                if is_strict or any(cache.obligations[index].kind is ObligationKind.DEFINED for index in status.open):
                    instantiate_template(cache.query.template, dict(ParameterBinding(cache.query, values)))
                uncovered.append(values)
            total += 1
        if monotonic() > budget.deadline + (_MAX_OVERTIME_SECONDS if total < _MIN_SAMPLES else 0):
            break
    return 1 - len(uncovered) / total if total else 0.0, uncovered
