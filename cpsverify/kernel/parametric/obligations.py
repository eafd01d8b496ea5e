"""Splits "the model is safe" into proof obligations, each repeated over its index ranges.

The model is safe if every derived value is defined, every automaton has valid initial states, time diverges in every
cluster of automata whatever the others do, and no disjunct of a bad set is reachable. An obligation is proved once for
a symbolic index, so a proof covers any number of instances.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import Enum, IntEnum, auto
from fractions import Fraction
from typing import Any

from cpsverify.kernel.parametric.dependency_analysis import Cluster, DependencyAnalysis
from cpsverify.lowering.evaluation import ParameterEvaluator
from cpsverify.lowering.network import select_properties
from cpsverify.lowering.symbolic.query import ParametricQuery, get_size_expression
from cpsverify.model.expressions import (
    TRUE,
    Aggregate,
    Constant,
    Expression,
    Index,
    IndexRange,
    Operation,
    get_children,
    walk_expression,
)
from cpsverify.model.results import KEEPS_RUNNING
from cpsverify.model.template import IndexRanges, PropertyTemplate


class ObligationKind(Enum):
    DEFINED = auto()
    INITIAL_STATES = auto()
    TIME_PROGRESS = auto()
    PROPERTY = auto()


class ObligationVerdict(IntEnum):
    """FAILS_IN_SUBNETWORK: a subnetwork's counterexample, which extends to the network if time progress holds.

    FAILS_IF_INITIALIZED extends to the network if every obligation on initial states holds.
    EMPTY_STEP and EMPTY_STEP_IN_SUBNETWORK are the failures in which a run reaches an empty flow or `set`.
    """

    OPEN = 0
    HOLDS = 1
    FAILS = 2
    FAILS_IN_SUBNETWORK = 3
    NO_INITIAL_STATE = 4
    EMPTY_STEP = 5
    EMPTY_STEP_IN_SUBNETWORK = 6
    FAILS_IF_INITIALIZED = 7


@dataclass(frozen=True, eq=False)
class Obligation:
    """`names` are the derived values for DEFINED, or the property's name; the other kinds have a `cluster`.

    A property is violated where `bad` equals `positive`. The first `name_index_count` indices are part of its instance
    name, and `selected_indices` selects instances by those.
    """

    query: ParametricQuery
    dependencies: DependencyAnalysis
    index: int
    kind: ObligationKind
    ranges: IndexRanges = ()
    names: tuple[str, ...] = ()
    cluster: Cluster | None = None
    bad: Expression = TRUE
    positive: bool = True
    name_index_count: int = 0
    selected_indices: frozenset[tuple[int, ...]] | None = None

    def format_description(self) -> str:
        if self.cluster:
            return f"{KEEPS_RUNNING} for {', '.join(self.cluster.members)}"
        return f"the property {self.names[0]}" if self.kind is ObligationKind.PROPERTY else "the derived values"


def build_obligations(query: ParametricQuery) -> tuple[Obligation, ...]:
    template, dependencies, obligations = query.template, DependencyAnalysis(query.template), list[Obligation]()

    def add_obligation(kind: ObligationKind, ranges: IndexRanges, **fields: Any) -> None:
        obligations.append(Obligation(query, dependencies, len(obligations), kind, ranges, **fields))

    names_by_size: dict[Expression | None, list[str]] = {None: []}
    for name, derived in template.derived.items():
        size = None if derived.index is None else get_size_expression(template, name)
        names_by_size.setdefault(size, []).append(name)
    for size, names in names_by_size.items():
        ranges = () if size is None else (IndexRange("i", Constant(Fraction(1)), size, template.location),)
        add_obligation(ObligationKind.DEFINED, ranges, names=tuple(names))
    for cluster in dependencies.initial_clusters:
        add_obligation(ObligationKind.INITIAL_STATES, cluster.ranges, cluster=cluster)
    for cluster in dependencies.clusters:
        add_obligation(ObligationKind.TIME_PROGRESS, cluster.ranges, cluster=cluster)
    for declared, selected in _select_properties(query):
        fields = {
            "names": (declared.name,),
            "name_index_count": len(declared.index_ranges),
            "selected_indices": selected,
        }
        for part_ranges, bad, positive in _split_disjuncts(declared.index_ranges, declared.bad, True):
            add_obligation(ObligationKind.PROPERTY, part_ranges, bad=bad, positive=positive, **fields)
    return tuple(obligations)


def _select_properties(query: ParametricQuery) -> Iterable[tuple[PropertyTemplate, frozenset[tuple[int, ...]] | None]]:
    properties = query.template.properties
    if not query.properties:
        return [(property_template, None) for property_template in properties.values()]
    indices_by_name: dict[str, set[tuple[int, ...]]] = {}
    for _, property_template, scope in select_properties(
        ParameterEvaluator(query.template, query.initial_values), query.properties
    ):
        indices_by_name.setdefault(property_template.name, set()).add(tuple(scope.values()))
    return [
        (property_template, None if name in query.properties else frozenset(indices_by_name[name]))
        for name, property_template in properties.items()
        if name in query.properties or name in indices_by_name
    ]


def _split_disjuncts(
    ranges: IndexRanges, node: Expression, positive: bool
) -> Iterator[tuple[IndexRanges, Expression, bool]]:
    """Yield the disjuncts of a bad set, each of which becomes an obligation."""
    disjunction = "or" if positive else "and"
    if isinstance(node, Operation) and node.operator == "not":
        yield from _split_disjuncts(ranges, node.operands[0], not positive)
    elif isinstance(node, Aggregate) and node.operator == disjunction and node.reads_state:
        yield from _split_disjuncts((*ranges, *node.ranges), node.body, positive)
    elif (
        isinstance(node, Operation)
        and node.operator == disjunction
        and all(child.reads_state for child in node.operands)
    ):
        for operand in node.operands:
            yield from _split_disjuncts(ranges, operand, positive)
    else:
        yield _hoist_existentials(ranges, node, positive)


def _hoist_existentials(ranges: IndexRanges, node: Expression, positive: bool) -> tuple[IndexRanges, Expression, bool]:
    """Rewrite `A and any(j: B)` as `A and B` for each `j`, so that a proof needs one instance of `j` and not all."""
    if not (isinstance(node, Operation) and node.operator == ("and" if positive else "or")):
        return ranges, node, positive
    operands = list(node.operands)
    for position, operand in enumerate(operands):
        is_negated = isinstance(operand, Operation) and operand.operator == "not"
        inner = get_children(operand)[0] if is_negated else operand
        existential = "or" if positive != is_negated else "and"
        if isinstance(inner, Aggregate) and inner.operator == existential and inner.reads_state:
            others = (other for other in operands if other is not operand)
            used = {part.name for other in others for part in walk_expression(other) if isinstance(part, Index)}
            if (used | {outer.name for outer in ranges}).isdisjoint(added.name for added in inner.ranges):
                ranges = (*ranges, *inner.ranges)
                operands[position] = Operation("not", (inner.body,), node.location) if is_negated else inner.body
    return ranges, Operation(node.operator, tuple(operands), node.location), positive
