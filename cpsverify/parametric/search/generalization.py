"""Generalizes trees of concrete polyhedra to a parametric invariant, with only the facts that the proof needs.

A facet is needed if it helps to refute a bad state or an infeasible step, or to derive a needed facet. Its parametric
form is the combination of its parent's facts and its step's constraints that gave it at the point.
"""

from collections.abc import Mapping, Sequence
from itertools import product

from cpsverify.kernel.parametric.reachability import (
    BadStates,
    EdgeKey,
    InvariantGraph,
    InvariantNode,
    merge_locations,
    negate_after_step,
)
from cpsverify.kernel.parametric.subnetwork import split_equalities
from cpsverify.model.linear import LinearConstraint
from cpsverify.parametric.search.exploration import Precision, ReachabilityTree
from cpsverify.parametric.search.farkas_search import SimplexFarkasOracle, find_farkas_multipliers

NodeId = tuple[int, int | None]
"""(tree index, node index). The node index None is the root, before the initial step."""


def generalize_trees(
    trees: Sequence[ReachabilityTree], bad_states: BadStates, precision: Precision, oracle: SimplexFarkasOracle
) -> list[InvariantGraph]:
    builder = InvariantBuilder(trees, precision, oracle)
    components = [tree.component for tree in trees]
    for node_indices in product(*(range(len(tree.nodes)) for tree in trees)):
        locations = [tree.nodes[index].location for tree, index in zip(trees, node_indices, strict=True)]
        for disjunct in bad_states(merge_locations(components, locations)):
            builder.add_refuting_facts(list(enumerate(node_indices)), disjunct)
    return builder.build_graphs({})


class InvariantBuilder:
    def __init__(self, trees: Sequence[ReachabilityTree], precision: Precision, oracle: SimplexFarkasOracle) -> None:
        self._trees = trees
        self._precision = precision
        self._oracle = oracle
        self._facts_by_facet: dict[NodeId, dict[LinearConstraint, LinearConstraint]] = {}
        self._unchecked: list[tuple[int, EdgeKey, LinearConstraint]] = []
        self._incoming_edges: dict[NodeId, list[EdgeKey]] = {}
        for tree_index, tree in enumerate(trees):
            for edge, target in tree.edges.items():
                self._incoming_edges.setdefault((tree_index, target), []).append(edge)

    def get_facts(self, node_id: NodeId) -> list[LinearConstraint]:
        return list(dict.fromkeys(self._facts_by_facet.get(node_id, {}).values()))

    def add_refuting_facts(self, node_ids: Sequence[NodeId], constraints: Sequence[LinearConstraint]) -> None:
        """Add facts to the nodes `node_ids` until they contradict `constraints`."""
        if not self._oracle.find_lemma(
            [*(fact for node_id in node_ids for fact in self.get_facts(node_id)), *constraints]
        ):
            support = self.find_support(node_ids, constraints)
            extra_constraints = [*(fact for node_id in node_ids for fact in self.get_facts(node_id)), *constraints]
            if support:
                self._oracle.cache_certificate(self._oracle.compute_multipliers(support, extra_constraints))

    def build_graphs(self, extra_facts: Mapping[NodeId, LinearConstraint]) -> list[InvariantGraph]:
        """Return the invariant, with the facts that show the omitted steps infeasible. `extra_facts` are inductive."""
        for index, tree in enumerate(self._trees):
            for source in [None, *range(len(tree.nodes))]:
                for step_index, step in enumerate(tree.component.get_steps(tree.get_location(source))):
                    if (source, step_index) not in tree.edges:
                        self.add_refuting_facts([(index, source)], step.select_constraints(self._precision))
        self._make_inductive()
        graphs = []
        for index, tree in enumerate(self._trees):
            nodes = []
            for node_index, node in enumerate(tree.nodes):
                extra = [extra_facts[index, node_index]] if (index, node_index) in extra_facts else []
                nodes.append(InvariantNode(node.location, (*self.get_facts((index, node_index)), *extra)))
            graphs.append(InvariantGraph(nodes, tree.edges))
        return graphs

    def _make_inductive(self) -> None:
        """Add facts until every edge into a node implies its facts, not only the edge that derived them."""
        while self._unchecked:
            tree_index, edge, fact = self._unchecked.pop()
            step = self._trees[tree_index].get_step(edge)
            self.add_refuting_facts(
                [(tree_index, edge[0])],
                [*step.select_constraints(self._precision), negate_after_step(fact, step.final_names)],
            )

    def find_support(
        self, node_ids: Sequence[NodeId], constraints: Sequence[LinearConstraint], *goal: LinearConstraint
    ) -> dict[LinearConstraint, int]:
        """Return the multipliers of the facts and `constraints` that conflict with each other or with `goal`."""
        facets = [
            (node_id, facet)
            for node_id in node_ids
            for facet in split_equalities(self._trees[node_id[0]].get_region(node_id[1]).constraints)
        ]
        concrete = [*(facet for _, facet in facets), *map(self._oracle.evaluate_constraint, constraints)]
        support: dict[LinearConstraint, int] = {}
        for index, multiplier in sorted((find_farkas_multipliers([*concrete, *goal]) or {}).items()):
            if index < len(concrete):
                constraint = self._get_fact(*facets[index]) if index < len(facets) else constraints[index - len(facets)]
                support[constraint] = support.get(constraint, 0) + multiplier
        return support

    def _get_fact(self, node_id: NodeId, facet: LinearConstraint) -> LinearConstraint:
        facts = self._facts_by_facet.setdefault(node_id, {})
        if facet not in facts:
            tree_index, node_index = node_id
            assert node_index is not None
            edge = self._trees[tree_index].nodes[node_index].edge
            facts[facet] = self._derive_fact(tree_index, edge, facet)
            self._unchecked += [
                (tree_index, other_edge, facts[facet])
                for other_edge in self._incoming_edges[node_id]
                if other_edge != edge
            ]
        return facts[facet]

    def _derive_fact(self, tree_index: int, edge: EdgeKey, facet: LinearConstraint) -> LinearConstraint:
        step, parent = self._trees[tree_index].get_step(edge), (tree_index, edge[0])
        constraints, goal = step.select_constraints(self._precision), negate_after_step(facet, step.final_names)
        support = self.find_support([parent], constraints, goal)
        return self._oracle.derive_fact(facet, support, [*self.get_facts(parent), *constraints], step.final_names)
