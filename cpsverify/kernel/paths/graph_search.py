"""Finds the feasible paths of a graph: in compiled code, and in exact arithmetic where that is unsure."""

from array import array
from collections.abc import Callable, Generator, Iterator, Sequence
from time import monotonic

from cpsverify.kernel.paths.coefficients import CoefficientTable, Enclosure, to_float_ends
from cpsverify.kernel.paths.exact_paths import ExactPath
from cpsverify.kernel.paths.graphs import MAX_DEPTH, EdgeKind, Graph
from cpsverify.kernel.paths.tabulation import GraphBuilder
from cpsverify.kernel.paths.traversal import SearchStatus
from cpsverify.lowering.symbolic.query import InstanceIndex, ParameterValues
from cpsverify.lowering.symbolic.symbols import SymbolTable

_MAX_HINTS = 255
_BOUNDED_LENGTHS = (3, 5, 7, 9, 12, 16)

type TraversalBinder = Callable[
    [Graph], Callable[[array[float], array[int], int, int, int, array[int], array[int], bool, float], int]
]
"""Returns `traversal.search_paths`, compiled or not, with the graph as its first argument."""


class GraphSearch:
    """With `checks_long_paths`, it tries to refute exactly a path of MAX_DEPTH edges.

    Without `confirms_paths`, a path that seems feasible counts as undecided, which saves its exact check.
    """

    def __init__(self, builder: GraphBuilder, symbols: SymbolTable, bind_traversal: TraversalBinder) -> None:
        self.graph = builder.build_graph()
        self.coefficients = list(builder.coefficients)
        self._table = CoefficientTable(symbols, self.coefficients)
        self.irrational_parts = self._table.irrational_parts
        self.checks_long_paths = False
        self.confirms_paths = True
        self._search_paths = bind_traversal(self.graph)

    def evaluate_coefficients(self, values: ParameterValues, instance: InstanceIndex) -> list[Enclosure]:
        """Raises ArithmeticError or InputError if a coefficient has no enclosure."""
        return self._table.evaluate_coefficients(values, instance)

    def iter_paths(
        self, coefficients: Sequence[Enclosure], goal: EdgeKind, deadline: float, prefix: Sequence[int] = ()
    ) -> Iterator[Sequence[int] | None]:
        """Yield the edge indices of each feasible path that extends the feasible `prefix` to an edge of kind `goal`.

        It yields None where it may miss one: too near an irrational boundary, and at a path of MAX_DEPTH edges that it
        cannot refute. A cycle may hide short paths behind that one, so it then searches again up to growing lengths,
        and may repeat a path. Raises TimeoutError after `deadline`.
        """
        if (yield from self._iter_bounded_paths(coefficients, goal, deadline, prefix, MAX_DEPTH + 1)):
            return
        yield None
        for length in _BOUNDED_LENGTHS:
            yield from self._iter_bounded_paths(coefficients, goal, deadline, prefix, len(prefix) + length)

    def _iter_bounded_paths(
        self, coefficients: Sequence[Enclosure], goal: EdgeKind, deadline: float, prefix: Sequence[int], max_length: int
    ) -> Generator[Sequence[int] | None, None, bool]:
        """Return False if the search ended at a path of MAX_DEPTH edges."""
        ends, aliases, is_refuted = to_float_ends(coefficients), self._table.find_aliases(coefficients), False
        path = array("q", [len(prefix), *prefix]) + array("q", [0]) * (MAX_DEPTH + 1 - len(prefix))
        hints = array("q", [0]) * (_MAX_HINTS + 1)
        while self.graph.edges[0]:
            status = self._search_paths(ends, aliases, goal, len(prefix), max_length, path, hints, is_refuted, deadline)
            if status == SearchStatus.EXHAUSTED:
                break
            if status == SearchStatus.TIMEOUT or monotonic() > deadline:
                raise TimeoutError
            if status == SearchStatus.TOO_LONG and not self.checks_long_paths:
                return False
            if status == SearchStatus.CANDIDATE and not self.confirms_paths:
                is_refuted = True
                yield None
                continue
            node, steps, positions, rows = 0, [], path[1 : path[0] + 1], hints[1 : hints[0] + 1]
            for position in positions:
                edge = self.graph.edges[node][position]
                node = edge.target
                steps.append(edge.step)
            exact_path = ExactPath(self.graph, steps, coefficients, self.irrational_parts, deadline)
            is_refuted = status == SearchStatus.CONFLICT and exact_path.check_infeasible(frozenset(rows))
            if edge.kind == goal and not is_refuted:
                is_refuted = True
                if (
                    status == SearchStatus.CANDIDATE and exact_path.check_feasible(rows)
                ) or exact_path.check_feasible():
                    yield positions
                elif self.irrational_parts and not exact_path.check_infeasible():
                    yield positions if exact_path.check_feasible_at_ends() else None
            elif len(steps) == MAX_DEPTH and not is_refuted and not (is_refuted := exact_path.check_infeasible()):
                return False
        return True
