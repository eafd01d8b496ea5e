"""Decides by path tables the instances that no stored proof covers, in the caller's thread."""

from contextlib import suppress
from functools import cache
from itertools import islice
from pathlib import Path
from time import monotonic
from typing import NamedTuple

from cpsverify.kernel.enclosure import scalars
from cpsverify.kernel.errors import CertificateError
from cpsverify.kernel.parametric.checker import Seed
from cpsverify.kernel.parametric.obligations import Obligation, ObligationVerdict
from cpsverify.kernel.parametric.subnetwork_builder import SubnetworkBuilder
from cpsverify.kernel.paths import traversal
from cpsverify.kernel.paths.graphs import Graph
from cpsverify.kernel.paths.tables import PathTable, ProgressAdvisor
from cpsverify.lowering.symbolic.query import InstanceIndex, ParameterValues
from cpsverify.model.errors import InputError
from cpsverify.native.data_layout import Heap
from cpsverify.native.library import NativeFunction, Pinned, load_functions
from cpsverify.parametric.runtime.compiled_proof import build_guard_filter
from cpsverify.util.budget import Budget

WHOLE_NETWORK = -1
MAX_GRAPH_WORK = 3000
_MAX_PARTIAL_SECONDS = 0.05
"""How long a table that is not total may search, before the solvers get the request."""


class TablePlan(NamedTuple):
    """The table of the automata that `iter_slices` yields at `depth`, or of the WHOLE_NETWORK, lowered at `seed`.

    Any plan is sound. With `is_frozen`, only the first slice jumps. `is_total` claims that each
    search has a verdict.
    """

    seed: Seed
    depth: int
    is_frozen: bool = False
    is_total: bool = False


@cache
def _load_traversal() -> NativeFunction:
    sources = [*Path(traversal.__file__).parent.glob("*.py"), Path(scalars.__file__)]
    return load_functions([traversal.search_paths], sources)[0]


class NativeTraversal:
    """`traversal.search_paths` for one graph. The first instance in a process loads the code, or compiles it."""

    def __init__(self, graph: Graph) -> None:
        self._function, self._graph = _load_traversal(), Pinned(graph, Heap())

    def __call__(self, *arguments: object) -> int:
        status: int = self._function(self._graph, *arguments)
        return status

    def __reduce__(self) -> tuple[object, ...]:
        return NativeTraversal, (self._graph.value,)


def get_first_slice(builder: SubnetworkBuilder) -> set[int]:
    """Return the automata that a property reads, or the cluster that must let time pass."""
    return set(builder.cluster_indices) or builder.get_referenced_automata(builder.bad_support)


class CompiledTable:
    """The table of `plan`, for the requests and instances that lower as its seed does. `values` must have that seed.

    Raises CertificateError, BudgetExceededError or InputError if the plan gives no table. Any thread may use it.
    """

    def __init__(
        self, obligation: Obligation, plan: TablePlan, values: ParameterValues, advise_progress: ProgressAdvisor
    ) -> None:
        self.plan, self.obligation_index = plan, obligation.index
        self.timeout_seconds = _MAX_PARTIAL_SECONDS
        self.builder = builder = SubnetworkBuilder(obligation, values, plan.seed.instance)
        referenced = get_first_slice(builder)
        if plan.depth == WHOLE_NETWORK:
            automata = builder.get_all_automata()
        else:
            *_, automata = islice(builder.iter_slices(referenced), plan.depth + 1)
        frozen = automata - referenced if plan.is_frozen else ()
        self.table = PathTable(builder, automata, frozen, advise_progress, NativeTraversal, Budget(work=MAX_GRAPH_WORK))
        if not (guards := build_guard_filter(builder.evaluator, self.table.conditions)):
            raise CertificateError("the model's structure depends on the exact value of a real parameter")
        self.guards = guards
        self.table.search.checks_long_paths = plan.is_total

    def __getstate__(self) -> dict[str, object]:
        """A copy decides instances, but has nothing of the lowering."""
        return {name: value for name, value in vars(self).items() if name != "builder"}

    def decide_instance(self, values: ParameterValues, instance: InstanceIndex, deadline: float) -> ObligationVerdict:
        if self.guards.holds_at(values, instance):
            deadline = deadline if self.plan.is_total else min(deadline, monotonic() + self.timeout_seconds)
            with suppress(ArithmeticError, InputError, MemoryError, TimeoutError):
                return self.table.decide_instance(values, instance, deadline)
        return ObligationVerdict.OPEN
