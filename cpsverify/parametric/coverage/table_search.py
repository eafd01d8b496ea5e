"""Finds path tables for one obligation, by building one wherever the others leave a sample undecided."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from time import monotonic, thread_time
from typing import NamedTuple

from cpsverify.kernel.errors import CertificateError
from cpsverify.kernel.parametric.checker import Seed
from cpsverify.kernel.parametric.obligations import ObligationVerdict
from cpsverify.kernel.parametric.subnetwork_builder import SubnetworkBuilder
from cpsverify.lowering.symbolic.evaluator import UndefinedValueError
from cpsverify.lowering.symbolic.query import InstanceIndex, ParameterValues
from cpsverify.model.errors import InputError
from cpsverify.parametric.coverage.gap_solver import GapSolver
from cpsverify.parametric.coverage.requests import build_values
from cpsverify.parametric.coverage.sampling import RequestSampler
from cpsverify.parametric.coverage.table_strategies import advise_progress
from cpsverify.parametric.coverage.table_totality import prove_totality
from cpsverify.parametric.runtime.instances import to_index_tuples
from cpsverify.parametric.runtime.path_tables import WHOLE_NETWORK, CompiledTable, TablePlan, get_first_slice
from cpsverify.parametric.runtime.proof_cache import ProofCache, decide_by_tables
from cpsverify.parametric.search.certification import build_seed
from cpsverify.util.budget import Budget, BudgetExceededError

_MAX_REQUESTS, _MAX_SAMPLES, _MAX_INSTANCES_PER_REQUEST = 2000, 800, 8
_MAX_TABLES, _MAX_FAILED_BUILDS = 40, 4
_SAMPLE_SECONDS, _TOTALITY_SECONDS = 0.05, 4.0
_MAX_SLOWDOWN = 1.2

type _Sample = tuple[ParameterValues, InstanceIndex, Collection[ObligationVerdict]]
"""A request, an instance, and the verdicts that are inconclusive there."""


class TableSet(NamedTuple):
    """The `plans` of an obligation's tables, in the order in which to try them.

    If `is_sufficient` they decided every sample, and if `is_covering` it is proved that they decide every instance.
    """

    plans: tuple[TablePlan, ...] = ()
    is_sufficient: bool = False
    is_covering: bool = False


def find_tables(cache: ProofCache, obligation_index: int, sampler: RequestSampler, budget: Budget) -> TableSet:
    search, samples = TableSearch(cache, obligation_index, budget), list[_Sample]()
    requests = chain(sampler.centers[:1], islice(sampler.iter_requests(), _MAX_REQUESTS))
    sample_counts, undecided_count = Counter[InstanceIndex](), 0
    obligation = cache.obligations[obligation_index]
    sampling_budget = budget.create_child(budget.get_remaining_seconds() / 2)
    for values, instance in iter_samples(cache, obligation_index, requests):
        if len(samples) == _MAX_SAMPLES or not sampling_budget.get_remaining_seconds():
            break
        # An instance that only large requests have may need its own table, so it gets its share of the samples.
        if sample_counts[instance] * len(sample_counts) < _MAX_SAMPLES // 2:
            sample_counts[instance] += 1
            with suppress(InputError):  # The model is undefined at this sample.
                inconclusive = (
                    ()
                    if obligation.cluster
                    else cache.evaluate_obligations(values, skips_properties=True).get_inconclusive_verdicts()
                )
                undecided_count += not search.cover_sample(values, instance, inconclusive)
                samples.append((values, instance, inconclusive))
        if undecided_count > max(_MAX_INSTANCES_PER_REQUEST, len(samples) / 4):
            return TableSet()
    is_covering = search.prove_cover()
    tables = _select_tables(search.tables, samples, budget)
    return TableSet(tuple([table.plan for table in tables]), bool(samples) and not undecided_count, is_covering)


def iter_samples(
    cache: ProofCache, obligation_index: int, requests: Iterable[ParameterValues]
) -> Iterator[tuple[ParameterValues, InstanceIndex]]:
    """Yield each of `requests` with each of its first few instances."""
    for values in requests:
        with suppress(InputError):
            instances = cache.enumerators[obligation_index].get_instances(values)
            yield from ((values, instance) for instance in to_index_tuples(instances[:_MAX_INSTANCES_PER_REQUEST]))


class TableSearch:
    def __init__(self, cache: ProofCache, obligation_index: int, budget: Budget) -> None:
        self._query, self._obligation, self._budget = cache.query, cache.obligations[obligation_index], budget
        self.tables: list[CompiledTable] = []
        self._built: list[CompiledTable] = []
        self._failure_count = 0

    def cover_sample(
        self, values: ParameterValues, instance: InstanceIndex, inconclusive: Collection[ObligationVerdict] = ()
    ) -> bool:
        """Return whether a table decides the sample, after adding one if none does yet. Smaller ones come first."""

        def decides_sample(table: CompiledTable) -> bool:
            return bool(decide_by_tables([table], values, instance, inconclusive, monotonic() + _SAMPLE_SECONDS))

        if any(map(decides_sample, self.tables)):
            return True
        if len(self.tables) < _MAX_TABLES:
            with suppress(BudgetExceededError):
                for plan in self._iter_plans(values, instance, bool(inconclusive)):
                    table = self._get_table(plan, values)
                    if table and table not in self.tables and decides_sample(table):
                        self.tables.append(table)
                        return True
        return False

    def _iter_plans(self, values: ParameterValues, instance: InstanceIndex, may_block: bool) -> Iterator[TablePlan]:
        seed, closed_depth = self._lower_slices(values, instance)
        yield TablePlan(seed, 0)
        if closed_depth and not self._obligation.cluster:
            yield TablePlan(seed, closed_depth, is_frozen=True)
        yield from (TablePlan(seed, depth) for depth in range(1, closed_depth + 1))
        if may_block:
            builder = SubnetworkBuilder(self._obligation, values, instance)
            builder.build_subnetwork(builder.get_all_automata())
            yield TablePlan(build_seed(builder, instance, values), WHOLE_NETWORK)

    def prove_cover(self) -> bool:
        """Return True if each valid instance has a total table. It adds those that are missing."""
        added: list[CompiledTable] = []
        with suppress(BudgetExceededError, InputError):
            solver = GapSolver(ProofCache(self._query), self._obligation.index)
            for _ in range(_MAX_TABLES):
                if (gap := solver.find_gap(self._budget.create_child(_TOTALITY_SECONDS))) is None:
                    for table in added:
                        table.plan = table.plan._replace(is_total=True)
                    self.tables += [table for table in added if table not in self.tables]
                    return True
                values = build_values(self._query, gap.inputs)
                try:
                    total = self._get_table(TablePlan(*self._lower_slices(values, gap.instance)), values)
                except UndefinedValueError as error:
                    solver.exclude_invalid(error)
                    continue
                deadline = self._budget.create_child(_TOTALITY_SECONDS).deadline
                if not total or total in added or not prove_totality(total, deadline):
                    break
                added.append(total)
                solver.exclude_region(total.guards.conditions, total.guards.symbols)
        return False

    def _lower_slices(self, values: ParameterValues, instance: InstanceIndex) -> tuple[Seed, int]:
        """Return a seed with all that a table may read, and the depth of the slice that nothing else affects."""
        builder = SubnetworkBuilder(self._obligation, values, instance)
        slices = list(builder.iter_slices(get_first_slice(builder)))
        builder.build_subnetwork(slices[-1])
        return build_seed(builder, instance, values), len(slices) - 1

    def _get_table(self, plan: TablePlan, values: ParameterValues) -> CompiledTable | None:
        """Return a table with the slice of `plan` that is valid at `values`, unless it is too large."""
        for table in self._built:
            is_same_slice = (table.plan.depth, table.plan.is_frozen) == (plan.depth, plan.is_frozen)
            if is_same_slice and table.guards.holds_at(values, plan.seed.instance):
                return table
        if self._failure_count >= _MAX_FAILED_BUILDS or not self._budget.get_remaining_seconds():
            return None
        try:
            self._built.append(
                CompiledTable(self._obligation, plan, build_values(self._query, plan.seed.inputs), advise_progress)
            )
        except BudgetExceededError, CertificateError:
            self._failure_count += 1
            return None
        return self._built[-1]


def _select_tables(tables: Sequence[CompiledTable], samples: Sequence[_Sample], budget: Budget) -> list[CompiledTable]:
    """Order `tables`, and drop those that are not total, and neither decide more `samples` nor save time."""
    selected = sorted(tables, key=lambda table: (not table.plan.is_frozen, table.plan.depth < 0, table.plan.depth))
    results: list[dict[CompiledTable, tuple[ObligationVerdict, float]]] = [{} for _ in samples]

    def measure_tables(candidates: Sequence[CompiledTable]) -> tuple[int, float]:
        """Return the number of undecided samples, and a cost in which the slowest samples weigh most."""
        undecided_count, cost = 0, 0.0
        for sample, measured in zip(samples, results, strict=True):
            seconds, verdict = 0.0, ObligationVerdict.OPEN
            for table in candidates:
                if table not in measured:
                    budget.charge_work(0)
                    start_time = thread_time()
                    verdict = decide_by_tables([table], *sample, monotonic() + _SAMPLE_SECONDS)
                    measured[table] = verdict, thread_time() - start_time
                verdict, seconds = measured[table][0], seconds + measured[table][1]
                if verdict:
                    break
            undecided_count, cost = undecided_count + (not verdict), cost + seconds**2
        return undecided_count, cost

    with suppress(BudgetExceededError):
        undecided_count, cost = measure_tables(selected)
        for table in [table for table in selected if not table.plan.is_total]:
            others = [other for other in selected if other is not table]
            other_count, other_cost = measure_tables(others)
            if other_count <= undecided_count and other_cost < _MAX_SLOWDOWN * cost:
                selected, cost = others, other_cost
    return selected
