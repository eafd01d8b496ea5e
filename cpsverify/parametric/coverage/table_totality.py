"""Proves that a path table has a verdict at every request at which it is valid."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from math import inf
from typing import Any, override

from cpsverify.arithmetic.polynomial import (
    Polynomial,
    get_terms,
    make_parametric_constraint,
    make_polynomial,
    make_symbol,
)
from cpsverify.kernel.parametric.obligations import ObligationVerdict
from cpsverify.kernel.paths.exact_paths import has_one_irrational_bound
from cpsverify.kernel.paths.graph_search import GraphSearch
from cpsverify.kernel.paths.graphs import Edge, EdgeKind, Graph, Step
from cpsverify.kernel.paths.tabulation import GraphBuilder
from cpsverify.lowering.symbolic.operators import Operator
from cpsverify.lowering.symbolic.query import ParameterValues
from cpsverify.lowering.symbolic.symbols import SymbolTable
from cpsverify.model.linear import LE, LinearConstraint
from cpsverify.parametric.runtime.path_tables import MAX_GRAPH_WORK, CompiledTable, NativeTraversal
from cpsverify.semantics.delays import DURATION
from cpsverify.util.budget import Budget


def prove_totality(compiled: CompiledTable, deadline: float) -> bool:
    """Return True if the table has both verdicts, decides each path, and at no request has too long a feasible one.

    For time progress, no run from a bad state may reach the horizon, so that each one is a timelock.
    The search for such a path must end by `deadline`, which limits the number of paths at any request.
    """
    table = compiled.table
    if ObligationVerdict.OPEN in (table.feasible_verdict, table.infeasible_verdict) or not _decides_paths(compiled):
        return False
    search = GraphSearch(_RelaxedGraphBuilder(compiled), SymbolTable(), NativeTraversal)
    coefficients = search.evaluate_coefficients(ParameterValues({}, {}), ())
    with suppress(TimeoutError):
        return not [*islice(search.iter_paths(coefficients, EdgeKind.HORIZON, deadline), 1)]
    return False


def _decides_paths(compiled: CompiledTable) -> bool:
    """With one irrational number in the bounds, a path is undecided only if its verdict changes in the enclosure."""
    search = compiled.table.search
    rows = [row for edges in search.graph.edges for edge in edges for row in edge.step.rows]
    return has_one_irrational_bound(rows, search.irrational_parts)


class _RelaxedGraphBuilder(GraphBuilder):
    """Builds a graph with constant coefficients, in which a path is feasible if the table's is at any request.

    Each monomial of the table's coefficients becomes a state variable, which a first step chooses within its range.
    """

    def __init__(self, compiled: CompiledTable) -> None:
        table, budget = compiled.table, Budget(work=MAX_GRAPH_WORK)
        super().__init__(
            table.components, table.get_bad_states, lambda _: (), lambda _: True, table.continuation, budget
        )
        self._symbols = compiled.builder.evaluator.symbols
        monomials = dict.fromkeys(names for value in table.search.coefficients for names in get_terms(value) if names)
        self._monomial_slots = {names: slot for slot, names in enumerate(monomials, self._state_count)}
        self._slot_count = self._state_count = self._state_count + len(monomials)

    @override
    def build_graph(self) -> Graph:
        finals = {slot: str(names) for names, slot in self._monomial_slots.items()}
        first_step = super().build_step(self._relax_constraints(self._iter_definitions()), {}, finals)
        graph = super().build_graph()
        graph.edges.append(graph.edges[0])
        graph.edges[0] = [Edge(first_step, len(graph.edges) - 1, EdgeKind.RUN)]
        return graph

    @override
    def build_step(
        self, constraints: Sequence[LinearConstraint], state_slots: Mapping[str, int], finals: Mapping[int, str]
    ) -> Step:
        slots = {**state_slots, **{str(names): slot for names, slot in self._monomial_slots.items()}}
        return super().build_step(self._relax_constraints(constraints), slots, finals)

    def _iter_definitions(self) -> Iterator[LinearConstraint]:
        """Yield constraints that hold at every request at which the table is valid."""
        for names in self._monomial_slots:
            low, high = self._symbols.get_interval(monomial := make_polynomial({names: 1}))
            ends = ((sign, end) for sign, end in ((1, low), (-1, high)) if not isinstance(end, float))
            yield from (make_parametric_constraint({}, LE, sign * (monomial - end)) for sign, end in ends)
        for name, symbol in self._symbols.items():
            for operand in symbol.operands if symbol.operator in (Operator.ALIAS, Operator.MAX) else ():
                signs = (1, -1) if symbol.operator is Operator.ALIAS else (1,)
                yield from (make_parametric_constraint({}, LE, sign * (make_symbol(name) - operand)) for sign in signs)

    def _relax_constraints(self, constraints: Iterable[LinearConstraint]) -> list[LinearConstraint]:
        """Return consequences of `constraints` within the declared ranges. A duration is not negative."""
        relaxed = []
        for terms, relation, bound in constraints:
            weights: dict[str, Any] = {name: self._symbols.get_interval(weight)[0] for name, weight in terms}
            has_unknown_sign = any(isinstance(weight, Polynomial) and name != DURATION for name, weight in terms)
            if not has_unknown_sign and -inf not in weights.values():
                weights |= {str(names): -weight for names, weight in get_terms(bound).items() if names}
                relaxed.append(make_parametric_constraint(weights, relation, get_terms(bound).get((), 0)))
        return relaxed
