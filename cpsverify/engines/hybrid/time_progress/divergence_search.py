"""Decides exactly whether time can progress from given states, by searching from one point at a time.

Each progress run that it finds covers whole polyhedra. A point with no progress run is timelocked: no run from it
reaches the horizon or lets time diverge.
"""

from collections.abc import Mapping
from fractions import Fraction

from cpsverify.arithmetic.polyhedra import Polyhedron, make_polyhedron, subtract_union
from cpsverify.engines.hybrid.forward.reachability import ForwardReachability
from cpsverify.engines.hybrid.trace.completion import make_equalities
from cpsverify.kernel.offline.time_progress.progress_runs import ELAPSED, ProgressRun, add_timer, iter_progress_regions
from cpsverify.model.linear import EQ, LE, LinearConstraint
from cpsverify.model.network import TIME, Location, Network
from cpsverify.semantics.polyhedral import PolyhedralSemantics
from cpsverify.util.budget import Budget, BudgetExceededError

Point = Mapping[str, Fraction]

# (duration of a progress run, jump bound per automaton). The next pair is tried if the bound is reached.
_SEARCH_LIMITS = ((Fraction(1, 10**3), 12), (Fraction(1, 10**9), 40), (Fraction(1, 10**30), 400))
_MAX_SAMPLES_PER_REGION = 300


class DivergenceSearch:
    def __init__(self, network: Network, budget: Budget) -> None:
        self._network = network
        self._semantics = PolyhedralSemantics(network)
        self._budget = budget
        self.runs: list[ProgressRun] = []
        self._progress_regions: dict[Location, list[tuple[LinearConstraint, ...]]] = {}

    def _add_run(self, run: ProgressRun) -> None:
        self.runs.append(run)
        for location, constraints in iter_progress_regions(self._network, run, self._budget):
            self._progress_regions.setdefault(location, []).append(constraints)

    def find_timelocked_point(self, location: Location, region: Polyhedron) -> Point | None:
        """Return a timelocked point of `region`, or None if all of its points have a progress run."""
        for _ in range(_MAX_SAMPLES_PER_REGION):
            uncovered = next(subtract_union(region, self._progress_regions.get(location, ()), self._budget), None)
            if uncovered is None:
                return None
            # A state on the invariant's boundary makes the clearest counterexample.
            for constraint in self._semantics.get_invariant(location):
                if constraint.relation is LE and constraint.terms != ((TIME, 1),):
                    uncovered = uncovered.intersect_with([constraint._replace(relation=EQ)]) or uncovered
            sample = uncovered.get_point()
            point = {name: sample.get(name, Fraction(0)) for name in (*self._network.variables, TIME)}
            if self.is_timelocked(location, point):
                return point
        raise BudgetExceededError("inconclusive: the time divergence search exceeded its sample limit")

    def is_timelocked(self, location: Location, point: Point) -> bool:
        start = make_polyhedron(make_equalities({**point, ELAPSED: Fraction(0)}))
        assert start
        for duration, jumps in _SEARCH_LIMITS:
            timed, targets = add_timer(self._network, duration)
            reachability = ForwardReachability(timed, targets, jumps=jumps, roots=[((*location, 0), start)])
            for node in reachability.iter_nodes(self._budget):
                if reached := [index for index, target in enumerate(targets) if node.region.has_point_in([target])]:
                    self._add_run(ProgressRun(node.build_path(), duration, reached[0]))
                    return False
            if reachability.is_complete:
                return True
        raise BudgetExceededError("inconclusive: the time divergence search hit its jump limit; a run may be Zeno")
