"""Computes the infimum and supremum of a linear expression by repeated reachability queries.

Each run that exceeds the current lower bound is optimized along its path, which gives the next lower bound.
The bound is exact once a checked proof shows that no run exceeds it. Meanwhile, proofs for larger candidate
values give an upper bound.
"""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from fractions import Fraction

from cpsverify.arithmetic.polyhedra import LinearTerms
from cpsverify.arithmetic.simplex import Optimum
from cpsverify.engines.hybrid.decomposition import Decomposition
from cpsverify.engines.hybrid.jobs import SECONDS_PER_WORK, JobPlanner
from cpsverify.engines.hybrid.query import extract_path
from cpsverify.engines.hybrid.range.path_optimization import PathOptimizer
from cpsverify.engines.hybrid.subgoals import Outcome, Subgoals
from cpsverify.engines.hybrid.trace.completion import can_complete_run
from cpsverify.engines.registry import AUTOMATA_STRATEGIES
from cpsverify.engines.scheduler import Scheduler
from cpsverify.kernel.offline.hybrid_trace import Run
from cpsverify.kernel.offline.initial_states import NO_INITIAL_STATE, has_initial_state
from cpsverify.kernel.offline.proof import Proof, ProofChecker
from cpsverify.model.linear import LE, LT, TRUE, Formula, make_and, make_constraint
from cpsverify.model.network import Network, Path
from cpsverify.model.results import Range
from cpsverify.model.settings import Settings
from cpsverify.util.budget import Budget, BudgetExceededError

_INITIAL_ROUNDS = 2
_LOWER_BOUND_QUERIES_PER_PROBE = 4
_COMPLETION_WORK_PER_COMPONENT = 10_000


class _BoundSearch:
    """The search for the supremum of a weighted sum, which lies between `lower_bound` and `upper_bound`."""

    def __init__(self, full_decomposition: Decomposition, terms: LinearTerms) -> None:
        self.lower_bound: Optimum | None = None
        self.upper_bound: Optimum | None = None
        self.is_exact = False
        self._terms = terms
        self._probe_count = 0
        self._full_decomposition = self._decomposition = full_decomposition
        self._path: Path | None = None
        self._components = components = full_decomposition.find_components_of(
            self._make_exceeds_formula(Optimum(Fraction(0), True))
        )
        if 0 < len(components) < len(full_decomposition.components):
            self._decomposition = Decomposition(
                ProofChecker(full_decomposition.slice_components(components).network), None
            )

    def _make_exceeds_formula(self, limit: Optimum | None) -> Formula:
        if limit is None:
            return TRUE
        weights = {name: -weight for name, weight in self._terms}
        return make_and([make_constraint(weights, LT if limit.attained else LE, -limit.value)])

    def _query_limit(self, limit: Optimum | None, rounds: int, budget: Budget) -> Run | bool:
        """Return a run that exceeds `limit`, or else whether it is proved that none does."""
        bad, scheduler = self._make_exceeds_formula(limit), Scheduler[Outcome](seconds_per_work=SECONDS_PER_WORK)
        JobPlanner(Subgoals(self._decomposition, {"": bad}), AUTOMATA_STRATEGIES["auto"], scheduler, budget).add_jobs()
        for message in scheduler.run_sequential(budget, until=2 ** min(rounds, 40) - 1):
            if isinstance(message, Outcome) and isinstance(message.evidence, Run):
                return message.evidence
            if isinstance(message, Outcome) and isinstance(message.evidence, Proof):
                self._decomposition.checker.require_unreachable(bad, [message.evidence])
                return True
        return False

    def _update_bounds(self, limit: Optimum | None, rounds: int, budget: Budget) -> bool:
        """Query `limit` and update the bounds. Return whether the query was decided."""
        result = self._query_limit(limit, rounds, budget)
        if result is True:
            self.upper_bound = limit
        elif isinstance(result, Run):
            self._path = extract_path(self._decomposition.network, result)
            optimizer = PathOptimizer(self._decomposition.network, result)
            self.lower_bound = (
                None if optimizer.has_unbounded_loop(self._terms, budget) else optimizer.compute_supremum(self._terms)
            )
        if result and (self.lower_bound is None or self.lower_bound == self.upper_bound):
            self._confirm_in_full_network(budget)
        return bool(result)

    def _confirm_in_full_network(self, budget: Budget) -> None:
        """Check that the bound for the sum's components is still exact, since others may stop time."""
        self.is_exact = self._decomposition is self._full_decomposition
        if not self.is_exact and self._path and self.lower_bound and self.lower_bound.attained:
            attains_bound = self._make_exceeds_formula(self.lower_bound._replace(attained=False))
            child_budget = budget.create_child(
                work=_COMPLETION_WORK_PER_COMPONENT * len(self._full_decomposition.components)
            )
            with suppress(BudgetExceededError):
                self.is_exact = can_complete_run(
                    self._full_decomposition, self._components, self._path, attains_bound, child_budget
                )
        if not self.is_exact:
            self._decomposition, self.lower_bound = self._full_decomposition, None

    def tighten_bounds(self, rounds: int, budget: Budget) -> bool:
        """Return whether the engines decided every query within `rounds` rounds."""
        is_decided = True
        for _ in range(_LOWER_BOUND_QUERIES_PER_PROBE):
            if is_decided and not self.is_exact:
                is_decided = self._update_bounds(self.lower_bound, rounds, budget)
        if self.lower_bound and not self.is_exact:
            is_decided &= self._update_bounds(Optimum(self._choose_probe(self.lower_bound.value), True), rounds, budget)
        return is_decided

    def _choose_probe(self, lower_bound: Fraction) -> Fraction:
        if self.upper_bound:
            return (lower_bound + self.upper_bound.value) / 2
        probe = math.floor(lower_bound + self._probe_count * max(Fraction(1), abs(lower_bound))) + 1
        self._probe_count += 1
        return Fraction(probe)


def iter_value_ranges(
    network: Network, weights: Mapping[str, Fraction], constant: Fraction, settings: Settings, budget: Budget
) -> Iterator[Range]:
    """Yield tightening enclosures. The last is exact, unless the budget runs out or a value is irrational."""
    if not has_initial_state(network, budget):
        yield Range(None, None, False, False, exact=False, note=NO_INITIAL_STATE)
        return
    scale = math.lcm(*(weight.denominator for weight in weights.values()))
    decomposition = Decomposition(ProofChecker(network), None)
    searches = {
        sign: _BoundSearch(decomposition, tuple([(name, int(sign * scale * w)) for name, w in weights.items() if w]))
        for sign in (-1, 1)
    }

    is_rounded = bool(network.rounded)

    def to_expression_value(sign: int, limit: Optimum | None) -> Fraction | None:
        return None if limit is None else sign * limit.value / scale + constant

    def build_range() -> Range:
        low, high = (to_expression_value(sign, search.upper_bound) for sign, search in searches.items())
        attained = [
            search.is_exact and search.upper_bound is not None and search.upper_bound.attained
            for search in searches.values()
        ]
        if all(search.is_exact for search in searches.values()):
            return Range(
                low, high, attained[0], attained[1], not (note := _format_irrational_note(network)), note, is_rounded
            )
        notes = [
            f"the {name} is exact"
            if search.is_exact
            else f"the {name} reaches or approaches {to_expression_value(sign, search.lower_bound)}"
            for name, (sign, search) in zip(("min", "max"), searches.items(), strict=True)
            if search.is_exact or search.lower_bound
        ]
        return Range(low, high, attained[0], attained[1], False, "; ".join(notes), is_rounded)

    rounds = dict.fromkeys(searches, _INITIAL_ROUNDS)
    while not all(search.is_exact for search in searches.values()):
        for sign, search in searches.items():
            if not search.is_exact:
                rounds[sign] += not search.tighten_bounds(rounds[sign], budget)
                yield build_range()


def _format_irrational_note(network: Network) -> str:
    if network.rounded:
        return f"{', '.join(network.rounded)} had to be rounded to a rational value"
    return "an irrational value is taken over a tight enclosure" if network.unknowns else ""
