"""Best-first path enumeration, as in BACH, with an SMT feasibility check of each prefix.

The solver's assertion stack follows the tree of prefixes. Interleavings that give each cluster the same
history are one path. From an infeasible prefix the search learns an unsat core, and skips each later path
that contains it (Xie, Bu and Li, "SAT-LP-IIS joint-directed path-oriented bounded reachability analysis of
linear hybrid automata", 2014).
"""

import heapq
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count

from cpsverify.engines.hybrid.bmc.distance_heuristic import DistanceHeuristic
from cpsverify.engines.hybrid.trace.path_encoding import PathEncoder, PathPrefix
from cpsverify.engines.interface import PROGRESS, Resumable
from cpsverify.model.linear import FALSE, Formula, substitute_location
from cpsverify.model.network import Location, Network, Path, Step
from cpsverify.semantics.transitions import get_target_location, increment_jump_counts
from cpsverify.util.budget import Budget, BudgetExceededError

StepKey = tuple[int, ...]

_SOLVER_STEPS_PER_WORK = 400
_MAX_PROJECTED_SLICES = 12


@dataclass(eq=False, slots=True)
class _History:
    """A trie node for one cluster's steps. Each entry of `conflicts` is an infeasible set of histories."""

    parent: _History | None
    key: StepKey
    source: Location
    depth: int
    children: dict[StepKey, _History] = field(default_factory=dict)
    conflicts: list[dict[int, _History]] = field(default_factory=list)

    def get_ancestor(self, depth: int) -> _History:
        history = self
        while history.parent and history.depth > depth:
            history = history.parent
        return history

    def get_suffix(self, length: int) -> tuple[object, ...]:
        """Return the last `length` steps, preceded by their source modes."""
        histories = [self]
        while len(histories) < length and histories[-1].parent:
            histories.append(histories[-1].parent)
        return histories[-1].source, *(history.key for history in histories)


@dataclass(eq=False, slots=True)
class _Node:
    location: Location
    histories: tuple[_History, ...]
    jump_counts: tuple[int, ...]
    parent: _Node | None = None
    step: Step = ()
    depth: int = 0
    prefix: PathPrefix | None = None
    is_visited: bool = False


class PathSearch:
    """Resumable after BudgetExceededError. `is_truncated` means that a feasible path exceeded `jumps`.

    Three priority queues alternate: two greedy ones, and one that includes the depth, so that no path
    starves.
    """

    def __init__(self, network: Network, bad: Formula, jumps: int | None = None) -> None:
        self.is_truncated = False
        self._bad, self._jumps = bad, math.inf if jumps is None else jumps
        self._encoder = PathEncoder(network)
        self._heuristic = DistanceHeuristic(network, bad)
        self._starts = (location for location, _ in self._encoder.semantics.iter_initial_locations())
        self._queues: tuple[list[tuple[tuple[float, ...], int, _Node]], ...] = [], [], []
        self._pending_count = self._queue_switch_count = 0
        self._enqueue_counts: Counter[Location] = Counter()
        self._sequence_numbers = count()
        self._seen: set[tuple[_History, ...]] = set()
        self._stack: list[_Node] = []
        self._infeasible_suffixes: dict[int, set[tuple[object, ...]]] = {}
        self._best_distance = math.inf
        self._add_start()

    def resume_search(self, budget: Budget) -> Resumable[Path | None]:
        """As `find_next_violation`. It reports PROGRESS if it would soon reach a bad location at this rate."""
        while True:
            previous_distance = self._best_distance
            try:
                return self.find_next_violation(budget)
            except BudgetExceededError:
                gain = previous_distance - self._best_distance
                yield PROGRESS if gain > 0 and self._best_distance < gain * _MAX_PROJECTED_SLICES else None

    def find_next_violation(self, budget: Budget) -> Path | None:
        """Return a feasible path that can end in a bad state, or None if none remains within the bound."""
        while self._pending_count:
            queue = self._queues[self._queue_switch_count % len(self._queues)]
            node = queue[0][-1]
            if node.is_visited:
                heapq.heappop(queue)
                continue
            path = self._visit_node(node, budget)
            node.is_visited = True
            self._pending_count -= 1
            # Stay with a queue while it makes progress, which also avoids popping the solver's stack.
            if queue[0][-1] is node:
                self._queue_switch_count += 1
            if node.parent is None:
                self._add_start()
            if path:
                return path
        return None

    def _add_start(self) -> None:
        for location in self._starts:
            histories = tuple([_History(None, (), (), 0) for _ in self._encoder.clusters])
            if self._enqueue_node(_Node(location, histories, (0,) * len(location))):
                return

    def _enqueue_node(self, node: _Node) -> bool:
        distance = self._heuristic.estimate_distance(node.location)
        if distance.without_partners == math.inf:
            return False
        self._best_distance = min(self._best_distance, distance.without_partners)
        repeats = self._enqueue_counts[node.location]
        self._enqueue_counts[node.location] += 1
        ranks = (
            (distance.with_partners + repeats, node.depth),
            (distance.without_partners + repeats, distance.with_partners),
            (node.depth + 2 * distance.without_partners, distance.with_partners),
        )
        for queue, rank in zip(self._queues, ranks, strict=True):
            heapq.heappush(queue, (rank, next(self._sequence_numbers), node))
        self._pending_count += 1
        return True

    def _check_prefix(self, flags: list[str], budget: Budget) -> bool:
        """Check the solver's stack, and charge `budget` for the solver's steps afterwards."""
        solver = self._encoder.solver
        step_count = solver.get_step_count()
        is_feasible = solver.check_sat(flags, budget)
        budget.work -= (solver.get_step_count() - step_count) % 2**32 / _SOLVER_STEPS_PER_WORK
        return is_feasible

    def _visit_node(self, node: _Node, budget: Budget) -> Path | None:
        exceeds_bound = max(node.jump_counts, default=0) > self._jumps
        if (exceeds_bound and self.is_truncated) or self._is_known_infeasible(node):
            return None
        budget.charge_work(6 + node.depth / 5)
        prefix = self._restore_solver_stack(node)
        solver, flags = self._encoder.solver, [f"step{depth}" for depth in range(node.depth + 1)]
        # Each prefix of a real run has a time at which all clusters are at its end.
        flags.append(solver.declare_constant("together", "Bool"))
        with solver.open_scope(f"(=> together {self._encoder.encode_common_end(prefix)})"):
            if not self._check_prefix(flags, budget):
                if "together" not in (core := solver.get_unsat_core()):
                    self._learn_conflict(node, [flags.index(flag) for flag in core])
                return None
            if exceeds_bound:
                self.is_truncated = True
                return None
            violated = False
            if (bad := substitute_location(self._bad, node.location)) != FALSE:
                solver.add_assertions(self._encoder.encode_final_condition(prefix, bad))
                violated = self._check_prefix(flags, budget)
        for child in self._iter_children(node):
            self._enqueue_node(child)
            budget.work -= 0.5
        return (
            Path(self._stack[0].location, tuple([ancestor.step for ancestor in self._stack[1:]])) if violated else None
        )

    def _restore_solver_stack(self, node: _Node) -> PathPrefix:
        """Restore the solver's stack to `node`. Each step has an activation literal, for unsat cores."""
        solver, stack = self._encoder.solver, self._stack
        missing: list[_Node] = []
        common_ancestor: _Node | None = node
        while common_ancestor and (
            common_ancestor.depth >= len(stack) or stack[common_ancestor.depth] is not common_ancestor
        ):
            missing.append(common_ancestor)
            common_ancestor = common_ancestor.parent
        if surplus := len(stack) - (common_ancestor.depth + 1 if common_ancestor else 0):
            solver.pop(surplus)
            del stack[-surplus:]
        for ancestor in reversed(missing):
            if ancestor.prefix is None:
                parent_prefix = ancestor.parent and ancestor.parent.prefix
                ancestor.prefix = (
                    self._encoder.encode_step(parent_prefix, ancestor.step)
                    if parent_prefix
                    else self._encoder.encode_start(ancestor.location)
                )
            solver.push()
            solver.add_assertions(
                f"(=> {solver.declare_constant(f'step{ancestor.depth}', 'Bool')} {ancestor.prefix.text})"
            )
            stack.append(ancestor)
        assert node.prefix
        return node.prefix

    def _iter_children(self, node: _Node) -> Iterator[_Node]:
        for step in self._encoder.semantics.iter_steps(node.location):
            key = tuple([key_item for index, jump in step for key_item in (index, id(jump))])
            histories = list(node.histories)
            for cluster_index in self._encoder.get_step_clusters(step):
                last = histories[cluster_index]
                if key not in last.children:
                    source = tuple([node.location[index] for index in self._encoder.clusters[cluster_index].automata])
                    last.children[key] = _History(last, key, source, last.depth + 1)
                histories[cluster_index] = last.children[key]
            if (identity := tuple(histories)) not in self._seen:
                self._seen.add(identity)
                location, jump_counts = (
                    get_target_location(node.location, step),
                    increment_jump_counts(node.jump_counts, step),
                )
                yield _Node(location, identity, jump_counts, node, step, node.depth + 1)

    def _is_known_infeasible(self, node: _Node) -> bool:
        for cluster_index in self._encoder.get_step_clusters(node.step):
            history = node.histories[cluster_index]
            if any(history.get_suffix(length) in suffixes for length, suffixes in self._infeasible_suffixes.items()):
                return True
            for conflict in history.conflicts:
                if all(
                    node.histories[other_cluster].get_ancestor(other.depth) is other
                    for other_cluster, other in conflict.items()
                ):
                    return True
        return False

    def _learn_conflict(self, node: _Node, core: list[int]) -> None:
        """Record the stack depths `core`. A one-cluster core without depth 0 holds after any prefix."""
        latest = {
            cluster_index: self._stack[depth].histories[cluster_index]
            for depth in core
            for cluster_index in self._encoder.get_step_clusters(self._stack[depth].step)
        }
        for history in latest.values():
            history.conflicts.append(latest)
        if len(latest) == 1 and core[0] > 0:
            ((cluster_index, history),) = latest.items()
            length = history.depth - self._stack[core[0]].histories[cluster_index].depth + 1
            self._infeasible_suffixes.setdefault(length, set()).add(history.get_suffix(length))
