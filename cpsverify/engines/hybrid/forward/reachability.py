"""Breadth-first forward reachability on polyhedra, which prunes states that are already covered.

Invariant: the union of the nodes' regions is closed under delays, and each step out of an expanded node leads
into it, or into a node that exceeds the jump bound. So a search that ends with no such node has an inductive
invariant (Henzinger, Ho and Wong-Toi, "HyTech", 1997).
"""

from collections import deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from operator import le

from cpsverify.arithmetic.polyhedra import Polyhedron, intersect_formula, is_covered, project_constraints
from cpsverify.engines.hybrid.forward.extrapolation import Extrapolation
from cpsverify.model.linear import FALSE, Formula, InMode, make_and, make_or, substitute_location
from cpsverify.model.network import Location, Network, Path, Step
from cpsverify.semantics.polyhedral import PolyhedralSemantics
from cpsverify.semantics.transitions import get_target_location, increment_jump_counts
from cpsverify.util.budget import Budget, BudgetExceededError

_MAX_UNION_INCLUSION_WORK = 60


@dataclass(frozen=True, eq=False, slots=True)
class ReachabilityNode:
    """`jump_counts` is by automaton. `visit_count` is the number of ancestors in the same location."""

    location: Location
    region: Polyhedron
    jump_counts: tuple[int, ...]
    parent: ReachabilityNode | None = None
    step: Step = ()
    visit_count: int = 0

    def iter_to_root(self) -> Iterator[ReachabilityNode]:
        node: ReachabilityNode | None = self
        while node:
            yield node
            node = node.parent

    def build_path(self) -> Path:
        root, *descendants = reversed(list(self.iter_to_root()))
        return Path(root.location, tuple([node.step for node in descendants]))


class ForwardReachability:
    """An incremental search, driven by `advance_search`. It is resumable after BudgetExceededError.

    Regions contain the reachable states, and states that no `observed` formula or `exact_variables` value
    distinguishes from them. Every run with at most `jumps` jumps per automaton is covered.
    """

    def __init__(
        self,
        network: Network,
        observed: Sequence[Formula] = (),
        exact_variables: Collection[str] = (),
        jumps: int | None = None,
        roots: Iterable[tuple[Location, Polyhedron]] | None = None,
    ) -> None:
        self.network = network
        self.semantics = PolyhedralSemantics(network)
        self.nodes: list[ReachabilityNode] = []
        self.is_finished = False
        self._extrapolation = Extrapolation(network, observed, exact_variables)
        self._jumps = jumps
        self._roots = iter(self.semantics.iter_initial_regions() if roots is None else roots)
        self._nodes_by_location: dict[Location, list[ReachabilityNode]] = {}
        self._expanded_count = 0
        self._pending: deque[ReachabilityNode] = deque()
        self._over_bound: list[ReachabilityNode] = []
        # Until the bound is reached, a node may cover one with fewer jumps. Those are kept here to be requeued.
        self._deferred: list[ReachabilityNode] | None = []

    @property
    def is_complete(self) -> bool:
        """Once `is_finished`: whether the nodes cover runs of any length."""
        return not self._over_bound

    def build_invariant(self) -> Formula:
        return make_or(
            make_and([*to_mode_tests(location), make_or(make_and(node.region.constraints) for node in nodes)])
            for location, nodes in self._nodes_by_location.items()
        )

    def advance_search(self, budget: Budget) -> bool:
        """Process one pending node. Return False if the search is finished."""
        if self._pending:
            self._insert_node(self._pending[0], budget)
            self._pending.popleft()
        elif root := next(self._roots, None):
            location, region = root
            region = project_constraints(region.constraints, self._extrapolation.get_dead_variables(location)) or region
            self._pending.append(ReachabilityNode(location, region, (0,) * len(location)))
        elif self._expanded_count < len(self.nodes):
            self._pending.extend(list(self._iter_successors(self.nodes[self._expanded_count], budget)))
            self._expanded_count += 1
        else:
            self.is_finished = not self._requeue_deferred(budget)
        return not self.is_finished

    def iter_nodes(self, budget: Budget, index: int = 0) -> Iterator[ReachabilityNode]:
        """Yield the nodes from `index` on, advancing the search lazily."""
        while index < len(self.nodes) or self.advance_search(budget):
            if index < len(self.nodes):
                yield self.nodes[index]
                index += 1

    def _iter_successors(self, node: ReachabilityNode, budget: Budget) -> Iterator[ReachabilityNode]:
        for step in self.semantics.iter_steps(node.location, node.region):
            budget.charge_work(1 + len(node.region.constraints) / 4)
            target = get_target_location(node.location, step)
            dead_variables = self._extrapolation.get_dead_variables(target)
            for region in self.semantics.compute_step_image(node.location, node.region, step, budget, dead_variables):
                previous_visit = next(
                    (ancestor for ancestor in node.iter_to_root() if ancestor.location == target), None
                )
                yield ReachabilityNode(
                    target,
                    region,
                    increment_jump_counts(node.jump_counts, step),
                    node,
                    step,
                    previous_visit.visit_count + 1 if previous_visit else 0,
                )

    def _insert_node(self, candidate: ReachabilityNode, budget: Budget) -> None:
        if self._is_covered(candidate, budget):
            self._defer_node(candidate)
            return
        new_nodes = [
            replace(candidate, region=region)
            for delayed in self.semantics.compute_delay_image(candidate.location, candidate.region, budget)
            for region in self._extrapolation.extrapolate_region(delayed, candidate.visit_count > 1, budget)
        ]
        budget.charge_work(2 + len(candidate.region.constraints))
        for node in new_nodes:
            if self._is_covered(node, budget):
                self._defer_node(node)
            elif self._jumps is not None and max(node.jump_counts, default=0) > self._jumps:
                self._over_bound.append(node)
            else:
                self.nodes.append(node)
                self._nodes_by_location.setdefault(node.location, []).append(node)

    def _defer_node(self, node: ReachabilityNode) -> None:
        if self._jumps is not None and self._deferred is not None:
            self._deferred.append(node)

    def _is_covered(self, node: ReachabilityNode, budget: Budget, ignore_jump_counts: bool = False) -> bool:
        others = self._nodes_by_location.get(node.location, [])
        if self._deferred is None and not ignore_jump_counts:
            others = [other for other in others if all(map(le, other.jump_counts, node.jump_counts, strict=True))]
        budget.charge_work(len(others) / 30)
        if not node.visit_count:
            return any(node.region.is_subset_of(other.region.constraints) for other in reversed(others))
        try:
            return is_covered(
                node.region,
                [o.region.constraints for o in reversed(others)],
                budget.create_child(work=_MAX_UNION_INCLUSION_WORK),
            )
        except BudgetExceededError:
            return False

    def _requeue_deferred(self, budget: Budget) -> bool:
        while self._over_bound and self._is_covered(self._over_bound[-1], budget, ignore_jump_counts=True):
            self._over_bound.pop()
        if self.is_complete or self._deferred is None:
            return False
        self._pending.extend(self._deferred)
        self._deferred = None
        return True


def to_mode_tests(location: Location) -> list[InMode]:
    return [InMode(index, frozenset([mode])) for index, mode in enumerate(location)]


def compute_path_image(semantics: PolyhedralSemantics, path: Path, budget: Budget) -> list[Polyhedron]:
    """Return exactly the states in which the runs along `path` can end."""
    location = path.start
    regions = [region for start, region in semantics.iter_initial_regions(budget) if start == location]
    for step in path.steps:
        delayed = [image for region in regions for image in semantics.compute_delay_image(location, region, budget)]
        regions = [
            image for region in delayed for image in semantics.compute_step_image(location, region, step, budget)
        ]
        location = get_target_location(location, step)
    return [image for region in regions for image in semantics.compute_delay_image(location, region, budget)]


def has_bad_state(location: Location, region: Polyhedron, bad: Formula, budget: Budget) -> bool:
    local_bad = substitute_location(bad, location)
    return local_bad != FALSE and next(intersect_formula(region, local_bad, budget), None) is not None
