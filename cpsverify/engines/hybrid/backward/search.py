"""Backward reachability (Alur et al., 1995) on cubes, as in Cubicle (Conchon et al., 2012).

Invariant: the stored cubes contain the goals and are closed under delay preimages, and under jump preimages
except for cubes that are still queued. So once the queue is empty and no cube has an initial state, the
complement of their union is an inductive invariant. Cubes that constrain the fewest automata go first, since
they tend to subsume the others.
"""

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from heapq import heappop, heappush

from cpsverify.arithmetic.polyhedra import Polyhedron, make_polyhedron
from cpsverify.engines.hybrid.backward.bitmask_domain import Cube
from cpsverify.engines.hybrid.backward.mutex_analysis import MutexAnalysis
from cpsverify.engines.hybrid.backward.preimage import PreimageOperator, Region
from cpsverify.engines.hybrid.backward.symmetry import Symmetry, compute_orbit
from cpsverify.engines.hybrid.backward.transitions import BitmaskTransitions, JumpGroup
from cpsverify.engines.interface import PROGRESS, Resumable
from cpsverify.model.linear import Formula, LinearConstraint, make_and, make_or, negate_formula
from cpsverify.model.network import Path
from cpsverify.util.budget import Budget, BudgetExceededError


@dataclass(eq=False, slots=True)
class _Node:
    """`groups` lead from `region` into the parent's region."""

    region: Region
    parent: _Node | None
    groups: tuple[JumpGroup, ...]
    depth: int
    is_subsumed: bool = False


class BackwardReachability:
    """Resumable after BudgetExceededError. The `symmetries` must map the goals to themselves."""

    def __init__(
        self,
        transitions: BitmaskTransitions,
        goals: Sequence[Cube],
        mutexes: MutexAnalysis | None = None,
        tracked: Collection[int] = (),
        symmetries: Sequence[Symmetry] = (),
    ) -> None:
        self._layout = layout = transitions.layout
        self._mutexes, self._symmetries = mutexes, symmetries
        self._preimages = PreimageOperator(
            transitions, tracked, mutexes.is_possible if mutexes else layout.is_satisfiable
        )
        self._goals = [goal for goal in reversed(goals) if not mutexes or mutexes.is_possible(goal.mask)]
        self._stored: dict[int, dict[tuple[LinearConstraint, ...], _Node | None]] = {}
        self._queue: list[tuple[int, int, _Node]] = []
        self._current: _Node | None = None
        self.cube_count = 0

    def add_unreachable(self, cubes: Iterable[Cube], budget: Budget) -> None:
        """Store `cubes`, which must contain no initial state and be closed under preimages."""
        for cube in cubes:
            for image in compute_orbit(cube, self._symmetries, budget):
                self._stored.setdefault(self._layout.full_mask ^ image.mask, {})[image.constraints] = None

    def resume_search(self, budget: Budget, max_cubes: float = math.inf) -> Resumable[Formula | Path | None]:
        """As `run`. A slice that shortens the queue is PROGRESS, since the search ends when that is empty."""
        while True:
            queue_length = len(self._queue) + len(self._goals)
            try:
                return self.search_backward(budget, max_cubes)
            except BudgetExceededError:
                yield PROGRESS if len(self._queue) + len(self._goals) < queue_length else None

    def search_backward(self, budget: Budget, max_cubes: float = math.inf) -> Formula | Path | None:
        """Return an invariant that excludes the goals, or a path that an untracked automaton may block.

        Return None once more than `max_cubes` cubes are stored.
        """
        while self._goals:
            if path := self._visit_cube(self._goals[-1], None, (), budget):
                return path
            self._goals.pop()
            if self.cube_count > max_cubes:
                return None
        while self._current or self._queue:
            node = self._current = self._current or heappop(self._queue)[-1]
            if not node.is_subsumed:
                for cube, groups in self._preimages.iter_jump_preimages(node.region.cube, budget):
                    if path := self._visit_cube(cube, node, groups, budget):
                        return path
            self._current = None
            if self.cube_count > max_cubes:
                return None
        return self._build_invariant()

    def _visit_cube(
        self, cube: Cube, parent: _Node | None, groups: tuple[JumpGroup, ...], budget: Budget
    ) -> Path | None:
        candidates = self._find_subsumption_candidates(cube.mask, budget)
        if () in candidates:
            return None
        budget.charge_work()
        states = make_polyhedron(self._preimages.add_bounds(cube.constraints))
        if states is None or self._is_subsumed(states, candidates, budget):
            return None
        for region in self._preimages.iter_delay_preimages(cube, budget):
            if not self._is_subsumed(
                region.states, self._find_subsumption_candidates(region.cube.mask, budget), budget
            ):
                node = _Node(region, parent, groups, parent.depth + 1 if parent else 0)
                if start := self._preimages.find_initial_mask(region):
                    return self._build_path(start, node)
                self._store_node(node, budget)
        return None

    def _find_subsumption_candidates(self, mask: int, budget: Budget) -> list[tuple[LinearConstraint, ...]]:
        """Return the constraints of the stored cubes whose masks include `mask`."""
        budget.charge_work(len(self._stored) / 2000)
        if self._mutexes:
            mask = self._mutexes.narrow_mask(mask)
        return [
            constraints for forbidden, cubes in self._stored.items() if not mask & forbidden for constraints in cubes
        ]

    @staticmethod
    def _is_subsumed(states: Polyhedron, others: list[tuple[LinearConstraint, ...]], budget: Budget) -> bool:
        budget.charge_work(len(others) / 20)
        return any(map(states.is_subset_of, reversed(others)))

    def _store_node(self, node: _Node, budget: Budget) -> None:
        cube, full = node.region.cube, self._layout.full_mask
        images = compute_orbit(cube, self._symmetries, budget)
        forbidden = full ^ cube.mask
        for key in [key for key in self._stored if not forbidden & ~key]:
            cubes = self._stored[key]
            budget.charge_work(len(cubes) / 20)
            for constraints, other in list(cubes.items()):
                if other and other.region.states.is_subset_of(cube.constraints):
                    other.is_subsumed = True
                    del cubes[constraints]
        for image in images:
            self._stored.setdefault(full ^ image.mask, {}).setdefault(image.constraints, None)
        self._stored[forbidden][cube.constraints] = node
        self.cube_count += 1
        heappush(
            self._queue, (node.depth + 2 * len(self._layout.get_restricted_slots(cube.mask)), self.cube_count, node)
        )

    def _build_path(self, mask: int, node: _Node) -> Path:
        layout = self._layout
        location = [next(layout.iter_value_indices(index, mask)) for index in range(layout.automaton_count)]
        start, steps = tuple(location), []
        while node.parent:
            targets = node.parent.region.cube.mask
            step = []
            for group in node.groups:
                source_bit = layout.get_bit(group.automaton, location[group.automaton])
                jump = next(edge.jump for edge in group.edges if edge.source == source_bit and edge.target & targets)
                location[group.automaton] = jump.target
                step.append((group.automaton, jump))
            steps.append(tuple(step))
            node = node.parent
        return Path(start, tuple(steps))

    def _build_invariant(self) -> Formula:
        layout = self._layout
        lemmas = [
            self._mutexes.build_invariant() if self._mutexes else layout.make_domain_constraint(),
            *self._preimages.bounds,
        ]
        for forbidden, cubes in self._stored.items():
            if cubes:
                avoided = make_and(negate_formula(make_and(constraints)) for constraints in cubes)
                lemmas.append(make_or([*layout.negate_mask(layout.full_mask ^ forbidden), avoided]))
        return make_and(lemmas)
