"""Runs an SMT engine on the open goals, and yields only evidence that the kernel has checked."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from cpsverify.engines.smt.common import (
    Counterexample,
    Evidence,
    GoalSet,
    InductionProof,
    complete_run,
)
from cpsverify.kernel.errors import CertificateError
from cpsverify.kernel.offline.discrete_trace import evaluate_run
from cpsverify.kernel.offline.induction import check_inductive
from cpsverify.model.system import Specification, TransitionSystem
from cpsverify.model.terms import Term
from cpsverify.semantics.cone_of_influence import reduce_to_cone
from cpsverify.util.budget import Budget

SmtEngine = Callable[[TransitionSystem, GoalSet, Budget], Iterator[Evidence]]


class SmtPortfolio:
    """Decides whether each goal holds in every reachable state.

    Each yielded proof has been rechecked, and each counterexample replayed on the full system.
    """

    def __init__(self, system: TransitionSystem, goals: Iterable[Term], budget: Budget) -> None:
        self.goal_set = GoalSet(goals)
        self._system, self._budget = system, budget
        self._cone_system = replace(system, specifications=())

    def run_engine(self, engine: SmtEngine, work: float = float("inf")) -> Iterator[Evidence]:
        """Run `engine` on the open goals' cone of influence. Raises BudgetExceededError after `work`."""
        if goals := self.goal_set.open_goals:
            for evidence in engine(self._restrict_to_cone(goals), self.goal_set, self._budget.create_child(work=work)):
                yield self._check_evidence(evidence)

    def _restrict_to_cone(self, goals: list[Term]) -> TransitionSystem:
        if goals != [specification.formula for specification in self._cone_system.specifications]:
            specifications = tuple(Specification("", "Invariant", goal) for goal in goals)
            self._cone_system = replace(reduce_to_cone(self._cone_system, goals), specifications=specifications)
        return self._cone_system

    def _check_evidence(self, evidence: Evidence) -> Evidence:
        """Check and record `evidence` about a cone of the system. Raises CertificateError."""
        if isinstance(evidence, InductionProof):
            check_inductive(self._system, evidence.invariants, evidence.depth, self._budget.create_child())
        else:
            evidence = Counterexample(
                evidence.goal, complete_run(self._system, evidence.run, self._budget), evidence.engine
            )
            *_, last_values = evaluate_run(self._system, evidence.run, extra_terms=[evidence.goal])
            if last_values[evidence.goal]:
                raise CertificateError("the run violates no goal")
        self.goal_set.record_evidence(evidence)
        return evidence
