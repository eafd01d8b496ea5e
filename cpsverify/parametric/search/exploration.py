"""Forward reachability with exact polyhedra at one point, on an abstraction that omits constraints.

A constraint is added only when it refutes a spurious path to a bad state (counterexample-guided abstraction refinement;
Clarke et al., 2000). A proof with fewer constraints covers more parameter values, so constraints on the initial state
or the horizon are added last.
"""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import NamedTuple

from cpsverify.arithmetic.polyhedra import UNIVERSE, Polyhedron, project_constraints
from cpsverify.arithmetic.polynomial import Polynomial
from cpsverify.kernel.parametric.reachability import BadStates, EdgeKey, encode_paths, merge_locations
from cpsverify.kernel.parametric.subnetwork import (
    ConstraintKind,
    ConstraintOrigin,
    Disjunct,
    IndependentComponent,
    Premise,
    Subnetwork,
    SymbolicStep,
)
from cpsverify.model.linear import LinearConstraint
from cpsverify.model.network import Location
from cpsverify.parametric.search.farkas_search import SimplexFarkasOracle, find_farkas_multipliers
from cpsverify.util.budget import Budget, BudgetExceededError

_INITIAL_VISIT_LIMIT = 3
_CONSTRAINTS_PER_SECOND = 1200
"""The simplex cannot be interrupted. It takes about a second for this many, and its time grows with their cube."""
REFINEMENT_LEVELS = (
    {ConstraintKind.HORIZON, ConstraintKind.CLOCK},
    {ConstraintKind.FLOW, ConstraintKind.JUMP, ConstraintKind.INVARIANT, ConstraintKind.START},
)


@dataclass
class Precision:
    """The constraints that the abstraction includes: single `constraints`, and all those of the given `kinds`.

    It also includes each one whose first variable is one of `variables`.
    """

    constraints: set[ConstraintOrigin] = field(default_factory=set)
    kinds: set[ConstraintKind] = field(default_factory=set)
    variables: set[str] = field(default_factory=set)

    def __contains__(self, origin: object) -> bool:
        if not isinstance(origin, tuple):
            return False
        kind, (terms, _, _) = origin
        return kind in self.kinds or origin in self.constraints or bool(terms and terms[0][0] in self.variables)


class TreeNode(NamedTuple):
    """`edge` is the step by which the node was first reached."""

    location: Location
    region: Polyhedron
    edge: EdgeKey


@dataclass
class ReachabilityTree:
    """The reachable states of one component. A step that is not in `edges` is infeasible."""

    component: IndependentComponent
    nodes: list[TreeNode] = field(default_factory=list)
    edges: dict[EdgeKey, int] = field(default_factory=dict)

    def get_location(self, node_index: int | None) -> Location | None:
        return None if node_index is None else self.nodes[node_index].location

    def get_region(self, node_index: int | None) -> Polyhedron:
        return UNIVERSE if node_index is None else self.nodes[node_index].region

    def get_step(self, edge: EdgeKey) -> SymbolicStep:
        return self.component.get_steps(self.get_location(edge[0]))[edge[1]]

    def get_ancestors(self, node_index: int | None) -> list[TreeNode]:
        ancestors = []
        while node_index is not None:
            ancestors.append(self.nodes[node_index])
            node_index = ancestors[-1].edge[0]
        return ancestors[::-1]

    def get_path(self, node_index: int) -> list[int]:
        return [node.edge[1] for node in self.get_ancestors(node_index)]


class AbstractPath(NamedTuple):
    """A path for each component. `bad_disjunct` is None if the path exceeded the visit limit instead."""

    components: Sequence[IndependentComponent]
    paths: Sequence[Sequence[int]]
    bad_disjunct: Disjunct | None


class Explorer:
    def __init__(
        self,
        components: Sequence[IndependentComponent],
        bad_states: BadStates,
        oracle: SimplexFarkasOracle,
        budget: Budget,
    ) -> None:
        self._components = components
        self._bad_states = bad_states
        self._oracle = oracle
        self._budget = budget
        self._images: dict[tuple[object, ...], Polyhedron | None] = {}
        self._disjoint_pairs: set[tuple[object, ...]] = set()

    def refine_abstraction(self, precision: Precision, has_horizon: bool) -> list[ReachabilityTree] | AbstractPath:
        """Run CEGAR, extending `precision` in place. Return safe trees or a feasible counterexample."""
        visit_limit, refinements = _INITIAL_VISIT_LIMIT, list(REFINEMENT_LEVELS[not has_horizon :])
        while isinstance(result := self.explore_abstraction(precision, visit_limit), AbstractPath):
            premises, _ = encode_paths(result.components, result.paths, result.bad_disjunct or ())
            if core := find_cheapest_core(premises, precision, self._oracle, self._budget):
                precision.constraints |= core
            elif result.bad_disjunct is not None:
                break
            else:
                precision.kinds |= refinements.pop(0) if refinements and visit_limit > _INITIAL_VISIT_LIMIT else set()
                visit_limit *= 2
        return result

    def explore_abstraction(self, precision: Precision, visit_limit: int) -> list[ReachabilityTree] | AbstractPath:
        trees = [ReachabilityTree(component) for component in self._components]
        nodes_by_location: list[dict[Location, list[int]]] = [{} for _ in trees]
        pending: deque[tuple[int, int | None]] = deque((tree_index, None) for tree_index in range(len(trees)))
        while pending:
            tree_index, source = pending.popleft()
            tree = trees[tree_index]
            for node_index in self._expand_node(tree, source, nodes_by_location[tree_index], precision):
                if counterexample := self._find_counterexample(trees, tree_index, node_index):
                    return counterexample
                if (
                    sum(
                        ancestor.location == tree.get_location(node_index)
                        for ancestor in tree.get_ancestors(node_index)
                    )
                    > visit_limit
                ):
                    return AbstractPath([tree.component], [tree.get_path(node_index)], None)
                pending.append((tree_index, node_index))
        return trees

    def _expand_node(
        self,
        tree: ReachabilityTree,
        source: int | None,
        nodes_by_location: dict[Location, list[int]],
        precision: Precision,
    ) -> Iterator[int]:
        for step_index, step in enumerate(tree.component.get_steps(tree.get_location(source))):
            if (region := self._compute_image(tree.get_region(source), step, precision)) is None:
                continue
            same_location = nodes_by_location.setdefault(step.target, [])
            self._budget.charge_work(1 + len(same_location) / 8)
            covering = next(
                (
                    node_index
                    for node_index in same_location
                    if region.is_subset_of(tree.get_region(node_index).constraints)
                ),
                None,
            )
            tree.edges[source, step_index] = len(tree.nodes) if covering is None else covering
            if covering is None:
                same_location.append(len(tree.nodes))
                tree.nodes.append(TreeNode(step.target, region, (source, step_index)))
                yield same_location[-1]

    def _compute_image(self, region: Polyhedron, step: SymbolicStep, precision: Precision) -> Polyhedron | None:
        constraints = (*region.constraints, *map(self._oracle.evaluate_constraint, step.select_constraints(precision)))
        mentioned = {name for constraint in constraints for name, _ in constraint.terms}
        names_by_post_variable = {
            post_variable: name for name, post_variable in step.final_names.items() if post_variable in mentioned
        }
        if (key := (constraints, *names_by_post_variable)) not in self._images:
            image = project_constraints(constraints, mentioned - names_by_post_variable.keys(), self._budget)
            self._images[key] = image and image.apply_renaming(names_by_post_variable.__getitem__)
        return self._images[key]

    def _find_counterexample(
        self, trees: list[ReachabilityTree], changed_tree_index: int, node_index: int
    ) -> AbstractPath | None:
        choices = [
            [node_index] if index == changed_tree_index else range(len(tree.nodes)) for index, tree in enumerate(trees)
        ]
        for node_indices in product(*choices):
            nodes = [tree.nodes[index] for tree, index in zip(trees, node_indices, strict=True)]
            constraints = tuple([constraint for node in nodes for constraint in node.region.constraints])
            self._budget.charge_work(0.1)
            for disjunct in self._bad_states(merge_locations(self._components, [node.location for node in nodes])):
                if (constraints, disjunct) not in self._disjoint_pairs:
                    if UNIVERSE.intersect_with([*constraints, *map(self._oracle.evaluate_constraint, disjunct)]):
                        return AbstractPath(
                            self._components,
                            [tree.get_path(index) for tree, index in zip(trees, node_indices, strict=True)],
                            disjunct,
                        )
                    self._disjoint_pairs.add((constraints, disjunct))
        return None


def find_bad_path(
    subnetwork: Subnetwork, bad_states: BadStates, precision: Precision, oracle: SimplexFarkasOracle, budget: Budget
) -> AbstractPath | None:
    explorer = Explorer(subnetwork.components, bad_states, oracle, budget)
    result = explorer.refine_abstraction(precision, subnetwork.horizon is not None)
    return result if isinstance(result, AbstractPath) else None


def find_cheapest_core(
    premises: Sequence[Premise], precision: Precision, oracle: SimplexFarkasOracle, budget: Budget
) -> set[ConstraintOrigin] | None:
    """Return the constraints to add to `precision` to refute `premises`, or None if those are feasible."""
    constraints = [
        (origin if origin not in precision else None, oracle.evaluate_constraint(constraint))
        for origin, constraint in premises
    ]
    if (core := _find_core(constraints, budget)) is None:
        return None
    tried: set[ConstraintOrigin] = set()
    while untried := [origin for origin in core if origin not in tried and has_cost(origin)]:
        costliest = max(untried, key=lambda origin: origin[0])
        tried.add(costliest)
        remaining = [
            (origin, constraint)
            for origin, constraint in constraints
            if origin is None or (origin != costliest and (origin[0] <= costliest[0] or origin in core))
        ]
        alternative = _find_core(remaining, budget)
        if alternative is not None and _compute_cost(alternative) < _compute_cost(core):
            constraints, core = remaining, alternative
    return set(core)


def _find_core(
    constraints: Sequence[tuple[ConstraintOrigin | None, LinearConstraint]], budget: Budget
) -> list[ConstraintOrigin] | None:
    budget.charge_work(len(constraints) / 10)
    if (len(constraints) / _CONSTRAINTS_PER_SECOND) ** 3 > budget.get_remaining_seconds():
        raise BudgetExceededError(f"a path with {len(constraints)} constraints cannot be checked in time")
    if (multipliers := find_farkas_multipliers([constraint for _, constraint in constraints])) is None:
        return None
    return list(dict.fromkeys([origin for index in sorted(multipliers) if (origin := constraints[index][0])]))


def _compute_cost(core: Iterable[ConstraintOrigin]) -> list[ConstraintKind]:
    return sorted([origin[0] for origin in core if has_cost(origin)], reverse=True)


def has_cost(origin: ConstraintOrigin) -> bool:
    kind, constraint = origin
    return kind >= ConstraintKind.CLOCK or any(
        isinstance(value, Polynomial) for value in [constraint.bound, *dict(constraint.terms).values()]
    )
