"""Checks a finite system's specifications on any `StateSpace`.

All specifications share one lazy breadth-first search, so an invariant's counterexample is shortest and
is reported as soon as it is reached. Nothing holds vacuously: a system with no fair path is `blocked`.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import count

from cpsverify.engines.finite.state_space import (
    LazyReachability,
    Run,
    StateSet,
    StateSpace,
    build_run_to,
    move_inputs_to_state,
    search_breadth_first,
)
from cpsverify.engines.finite.temporal.ctl import CtlChecker
from cpsverify.engines.finite.temporal.fair_paths import compute_fair_eg, find_fair_lasso
from cpsverify.kernel.errors import CertificateError
from cpsverify.kernel.offline.discrete_trace import certify_violation, replay_discrete_run
from cpsverify.kernel.offline.lasso import certify_lasso
from cpsverify.model.results import PropertyResult, Verdict
from cpsverify.model.system import Specification, TransitionSystem
from cpsverify.model.temporal import Temporal, TemporalFormula, get_atoms
from cpsverify.model.terms import FALSE, Term, get_variables, not_
from cpsverify.util.budget import Budget
from cpsverify.util.digits import format_exact
lazy from cpsverify.engines.finite.temporal.ltl import build_product, minimize_lasso

# A temporal formula has no bounded semantics, so under a bound it is still decided up to this depth.
MAX_TEMPORAL_DEPTH = 10_000
# Work spent exploring before the first result, so that a small model's results report its deadlocks.
_DEADLOCK_SEARCH_WORK = 100_000
_MAX_DISPLAYED_VALUES = 8


class DepthLimitError(Exception):
    """The state space is deeper than the limit of a bounded search."""


def get_state_condition(specification: Specification) -> Term | None:
    """The `p` of an invariant or of `AG p`."""
    match specification.formula:
        case Term() as condition if specification.logic == "Invariant":
            return condition
        case Temporal("AG", (Term() as condition,)):
            return condition
    return None


def is_syntactically_total(system: TransitionSystem) -> bool:
    """Return True only if the system's syntax guarantees that every state has a successor."""
    if system.is_total or system.is_relational:
        return system.is_total
    restricted = {*get_variables(system.constraints), *system.updates.keys() & system.domains.keys()}
    return not system.transitions and restricted.isdisjoint(system.state)


def _prepare_for_ctl(system: TransitionSystem) -> TransitionSystem:
    """Move inputs into the state for CTL. If they label transitions, only those in atoms move."""
    formulas = [specification.formula for specification in system.specifications if specification.logic == "CTL"]
    if formulas and not system.is_relational:
        return move_inputs_to_state(system, system.inputs)
    return move_inputs_to_state(system, get_variables(atom for formula in formulas for atom in get_atoms(formula)))


class ModelChecker[S: StateSet](ABC):
    """`bound` is the maximum number of steps in an invariant's counterexample."""

    name: str

    def __init__(self, system: TransitionSystem, budget: Budget, bound: int | None) -> None:
        self.system, self.budget, self.bound = system, budget, bound
        self.max_depth = None if bound is None else max(bound, MAX_TEMPORAL_DEPTH)
        self.is_total = is_syntactically_total(system)
        self.is_always_fair = self.is_total and not system.fairness

    @abstractmethod
    def build_space(self, system: TransitionSystem, tracked_terms: Iterable[Term]) -> StateSpace[S]: ...

    def build_product_space(self, product: TransitionSystem) -> StateSpace[S]:
        return self.build_space(product, ())

    @abstractmethod
    def certify_fixed_point(self, states: S, invariants: Sequence[Term]) -> None:
        """Raise CertificateError unless the kernel accepts `states` as a proof of `invariants`."""

    @abstractmethod
    def find_fair_region(self, space: StateSpace[S]) -> S:
        """Return states that each start a fair path within the set, with an initial one if any does."""

    def filter_known_fair(self, states: S) -> S:
        """Return those of `states` that are known, without a full search, to start a fair path."""
        return states if self.is_always_fair else self.space.empty

    @cached_property
    def space(self) -> StateSpace[S]:
        tracked_terms = [
            atom for specification in self.system.specifications for atom in get_atoms(specification.formula)
        ]
        return self.build_space(_prepare_for_ctl(self.system), tracked_terms)

    @cached_property
    def exploration(self) -> LazyReachability[S]:
        return LazyReachability(self.space)

    def generate_results(self) -> Iterator[PropertyResult]:
        specifications = self.system.specifications
        if not self.system.is_finite:
            yield from (
                self._make_result(specification, Verdict.UNKNOWN, self._describe_unbounded_variable())
                for specification in specifications
            )
        elif self.space.initial == self.space.empty:
            yield from (
                self._make_result(specification, Verdict.BLOCKED, "the model has no initial state")
                for specification in specifications
            )
        else:
            while not self.is_total and self.space.effort < _DEADLOCK_SEARCH_WORK and self.exploration.advance_search():
                pass
            for result in self._check_all():
                deadlock_note = self._deadlock_note if self.exploration.is_complete else ""
                yield replace(result, note="; ".join(filter(None, [result.note, deadlock_note])))

    def _check_all(self) -> Iterator[PropertyResult]:
        pending = dict(enumerate(self.system.specifications))
        yield from self._find_early_violations(pending)
        for specification in sorted(pending.values(), key=lambda specification: specification.logic != "Invariant"):
            try:
                yield {"Invariant": self._check_invariant, "CTL": self._check_ctl, "LTL": self._check_ltl}[
                    specification.logic
                ](specification)
            except DepthLimitError:
                if get_state_condition(specification) and self.is_always_fair:
                    yield self._make_result(specification, Verdict.BOUNDED)
                else:
                    note = f"the model has runs of over {self.max_depth} steps that visit no state twice; use prove"
                    yield self._make_result(specification, Verdict.UNKNOWN, note)

    def _find_early_violations(self, pending: dict[int, Specification]) -> Iterator[PropertyResult]:
        """Yield the violation of each invariant or `AG p` as the search reaches it, removing it from `pending`."""
        space = self.space
        bad_conditions = {
            key: not_(condition)
            for key, specification in pending.items()
            if (condition := get_state_condition(specification))
        }
        is_filtered = False
        for depth in count():
            if bad_conditions:
                self.exploration.run_chaining()
            if self.exploration.is_complete and not is_filtered:
                reached, is_filtered = self.exploration.reached, True
                bad_conditions = {
                    key: term
                    for key, term in bad_conditions.items()
                    if space.filter_states(reached, term) != space.empty
                }
            if self.bound is not None and depth > self.bound:
                bad_conditions = {key: term for key, term in bad_conditions.items() if pending[key].logic == "CTL"}
            if (
                not bad_conditions
                or (self.max_depth and depth > self.max_depth)
                or not self.exploration.has_frontier(depth)
            ):
                return
            for key, condition in list(bad_conditions.items()):
                if (bad_states := space.filter_states(self.exploration.frontiers[depth], condition)) == space.empty:
                    continue
                del bad_conditions[key]
                if (
                    pending[key].logic == "Invariant"
                    or (bad_states := self.filter_known_fair(bad_states)) != space.empty
                ):
                    run = build_run_to(space, self.exploration.frontiers[:depth], bad_states, condition)
                    yield certify_violation(
                        self.system, replace(pending.pop(key), formula=not_(condition)), run, self.name
                    )

    def _check_invariant(self, specification: Specification) -> PropertyResult:
        if self.bound is not None and self.exploration.has_frontier(self.bound + 1):
            return self._make_result(specification, Verdict.BOUNDED)
        if specification.formula not in self._certified_conditions:
            raise CertificateError(f"the fixed point violates {specification.name}")
        return self._make_result(specification, Verdict.SAFE)

    @cached_property
    def _certified_conditions(self) -> list[Term]:
        """The `p` of each invariant or `AG p` that holds in all reachable states, as the kernel confirms."""
        reached, space = self._reachable_states, self.space
        conditions = filter(None, map(get_state_condition, self.system.specifications))
        invariants = [
            condition for condition in conditions if space.filter_states(reached, not_(condition)) == space.empty
        ]
        if invariants:
            self.certify_fixed_point(reached, invariants)
        return invariants

    def _check_ctl(self, specification: Specification) -> PropertyResult:
        if self._fair_states == self.space.empty:
            return self._check_vacuity(specification)
        if (condition := get_state_condition(specification)) and condition in self._certified_conditions:
            return self._make_result(specification, Verdict.SAFE)
        holds, path = self._ctl_checker.check_formula(specification.formula)
        result = self._make_result(specification, Verdict.SAFE if holds else Verdict.UNSAFE)
        if path is None:
            return result
        trace = replay_discrete_run(self.system, path.to_run(self.space), path.loop)
        return replace(result, loop=path.loop, witness=trace if holds else None, trace=None if holds else trace)

    def _check_ltl(self, specification: Specification) -> PropertyResult:
        if counterexample := self._find_violating_lasso(specification.formula):
            return certify_lasso(self.system, specification, *counterexample, self.name)
        return self._check_vacuity(specification)

    def _find_violating_lasso(self, formula: TemporalFormula) -> tuple[Run, int] | None:
        space = self.build_product_space(build_product(self.system, formula, self.budget))
        if (region := self.find_fair_region(space)) == space.empty:
            return None
        path = find_fair_lasso(space, space.initial & region, region)
        return minimize_lasso(self.system, path.to_run(space), path.loop or 0)

    def _check_vacuity(self, specification: Specification) -> PropertyResult:
        """Return `safe` for a specification that no run violates, or `blocked` if that is vacuous."""
        has_compassion = self.system.compassion and specification.logic == "LTL"
        if (self.is_always_fair or self._fair_states != self.space.empty) and not (
            has_compassion and self._has_no_fair_run
        ):
            return self._make_result(specification, Verdict.SAFE)
        if not self._deadlock_note or self.space.prune_finite_paths(self._reachable_states) != self.space.empty:
            return self._make_result(
                specification, Verdict.BLOCKED, "no run is fair, so the formula would hold vacuously"
            )
        blocked = self._make_result(
            specification, Verdict.BLOCKED, "no run is infinite, so the formula would hold vacuously"
        )
        return replace(blocked, trace=replay_discrete_run(self.system, self._deadlock_run))

    def _make_result(self, specification: Specification, verdict: Verdict, note: str = "") -> PropertyResult:
        return PropertyResult(specification.name, verdict, note=note, engine=self.name, logic=specification.logic)

    @cached_property
    def _has_no_fair_run(self) -> bool:
        return self._find_violating_lasso(FALSE) is None

    @property
    def _reachable_states(self) -> S:
        if not self.exploration.complete_search(self.max_depth):
            raise DepthLimitError
        return self.exploration.reached

    @cached_property
    def _fair_states(self) -> S:
        reached = self._reachable_states
        if not self.system.fairness and self._deadlock_states == self.space.empty:
            return reached
        return compute_fair_eg(self.space, reached)

    @cached_property
    def _ctl_checker(self) -> CtlChecker[S]:
        return CtlChecker(self.space, self._reachable_states, self._fair_states)

    @cached_property
    def _deadlock_states(self) -> S:
        return self.space.empty if self.is_total else self.space.find_deadlocks(self._reachable_states)

    @cached_property
    def _deadlock_run(self) -> Run:
        return build_run_to(self.space, *search_breadth_first(self.space, self.space.initial, self._deadlock_states))

    @cached_property
    def _deadlock_note(self) -> str:
        if self._deadlock_states == self.space.empty:
            return ""
        deadlock_count = self.space.count_states(self._deadlock_states, self.system.monitors)
        trace = replay_discrete_run(self.system, self._deadlock_run)
        values = [f"{name} = {format_exact(value)}" for name, value in trace[-1].values.items()]
        values_text = ", ".join([*values[:_MAX_DISPLAYED_VALUES], *["..."] * (len(values) > _MAX_DISPLAYED_VALUES)])
        count_text = (
            "1 reachable state is a dead end"
            if deadlock_count == 1
            else f"{format_exact(deadlock_count)} reachable states are dead ends"
        )
        return f"{count_text} (deadlock), first in instant {len(trace) - 1}" + (values_text and f", with {values_text}")

    def _describe_unbounded_variable(self) -> str:
        system = self.system
        unbounded: Sequence[Term] = [
            variable for variable in system.variables if not replace(system, state=(variable,), inputs=()).is_finite
        ]
        return f"the {self.name} engine needs a finite model, and '{unbounded[0].value}' is unbounded"
