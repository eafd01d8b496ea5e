"""Converts the SMT engines' evidence about a system's invariants to verdicts."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from cpsverify.engines.discrete.query import DiscreteQuery
from cpsverify.engines.smt.bmc import BoundedModelChecker, run_bmc
from cpsverify.engines.smt.common import Counterexample, Evidence, GoalSet, filter_expressible
from cpsverify.engines.smt.houdini import find_invariants
from cpsverify.engines.smt.invariant_generation import generate_invariants
from cpsverify.engines.smt.portfolio import SmtEngine, SmtPortfolio
from cpsverify.kernel.offline.discrete_trace import certify_violation
from cpsverify.kernel.offline.induction import format_certificate
from cpsverify.model.results import PropertyResult, Verdict
from cpsverify.model.system import Specification, TransitionSystem
from cpsverify.model.terms import Term, encode_at_most_one
from cpsverify.util.budget import Budget, BudgetExceededError

_COMPLETENESS_CHECK_WORK = 200_000


class SatEngines:
    """Each method checks the invariants that are still undecided within `work`, and reuses earlier proofs."""

    def __init__(self, query: DiscreteQuery) -> None:
        self._query, self._system, self._bound = query, query.system, query.bound
        self._specifications: dict[Term, list[Specification]] = {}
        for specification in query.system.specifications:
            if specification.logic == "Invariant" and isinstance(specification.formula, Term):
                self._specifications.setdefault(specification.formula, []).append(specification)
        self._portfolio = SmtPortfolio(query.system, self._specifications, query.budget)
        self._hints = list(map(encode_at_most_one, query.system.exclusions))
        self._has_generated_lemmas = self._is_complete = False

    def confirm_hints(self, work: float) -> Iterator[PropertyResult]:
        """Prove the system's `exclusions`, as lemmas."""
        return self.run_engine(self._run_houdini, work)

    def _run_houdini(self, system: TransitionSystem, goal_set: GoalSet, budget: Budget) -> Iterator[Evidence]:
        if hints := filter_expressible(self._hints, system):
            confirmed = find_invariants(system, hints, budget, filter_expressible(goal_set.lemmas, system))
            self._hints = []
            yield goal_set.make_proof((), confirmed, 1, "houdini")

    def generate_lemmas(self, work: float) -> Iterator[PropertyResult]:
        if not self._has_generated_lemmas:
            yield from self.run_engine(generate_invariants, work)
            self._has_generated_lemmas = True

    def run_bounded(self, work: float) -> Iterator[PropertyResult]:
        """Check every run within the bound or, if there is none, search for a violation."""
        yield from self.run_engine(run_bmc if self._bound is None else self._run_bmc, work)
        for goal in () if self._bound is None else self._portfolio.goal_set.open_goals:
            yield from self._report_verdict(goal, Verdict.SAFE if self._is_complete else Verdict.BOUNDED, "bmc")

    def _run_bmc(self, system: TransitionSystem, goal_set: GoalSet, budget: Budget) -> Iterator[Evidence]:
        assert self._bound is not None
        checker = BoundedModelChecker(system, goal_set, budget)
        yield from checker.search_to_length(self._bound + 1)
        if goal_set.open_goals:
            checker.unrolling.budget = budget.create_child(work=_COMPLETENESS_CHECK_WORK)
            with suppress(BudgetExceededError):
                self._is_complete = checker.is_complete()

    def run_engine(self, engine: SmtEngine, work: float) -> Iterator[PropertyResult]:
        for goal in self._specifications.keys() - set(self._query.open_invariants):
            self._portfolio.goal_set.close_goal(goal)
        for evidence in self._portfolio.run_engine(engine, work):
            if isinstance(evidence, Counterexample):
                yield from self._report_counterexample(evidence)
            elif evidence.goals:
                certificate_script = (
                    format_certificate(self._system, evidence.invariants, evidence.depth) if self._query.certify else ""
                )
                for goal in evidence.goals:
                    for result in self._report_verdict(goal, Verdict.SAFE, evidence.engine):
                        yield replace(result, certificate=certificate_script)

    def _report_counterexample(self, counterexample: Counterexample) -> Iterator[PropertyResult]:
        step_count = len(counterexample.run) - 1
        if self._bound is None or step_count <= self._bound:
            for specification in self._specifications[counterexample.goal]:
                yield certify_violation(self._system, specification, counterexample.run, counterexample.engine)
        else:
            # The counterexample is shortest, so there is none within the bound.
            for result in self._report_verdict(counterexample.goal, Verdict.BOUNDED, counterexample.engine):
                yield replace(result, note=f"a run of {step_count} steps violates it")

    def _report_verdict(self, goal: Term, verdict: Verdict, engine: str) -> Iterator[PropertyResult]:
        for specification in self._specifications[goal]:
            yield PropertyResult(specification.name, verdict, engine=engine, logic=specification.logic)
