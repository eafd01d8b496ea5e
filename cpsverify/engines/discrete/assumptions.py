"""Replaces a vacuous `safe` by `blocked`, and inverts the verdicts of cover properties."""

from dataclasses import replace
from functools import cache

from cpsverify.kernel.offline.discrete_trace import replay_discrete_run
from cpsverify.model.results import PropertyResult, Verdict
from cpsverify.model.system import TransitionSystem
from cpsverify.model.terms import TRUE, Term
from cpsverify.util.budget import Budget
lazy from cpsverify.engines.smt.assumption_vacuity import find_longest_run

_DEADLOCK_CHECKING_ENGINES = frozenset({"bdd", "explicit"})


class VacuityChecker:
    def __init__(self, system: TransitionSystem, budget: Budget) -> None:
        self._system, self._budget = system, budget
        self._specifications = {specification.name: specification for specification in system.specifications}
        self._get_vacuity_result = cache(self._check_vacuity)

    def finalize_result(self, result: PropertyResult) -> PropertyResult:
        specification = self._specifications[result.name]
        if specification.is_cover:
            return _invert_cover_result(result)
        is_checked = self._system.is_relational and result.engine in _DEADLOCK_CHECKING_ENGINES
        if result.verdict not in (Verdict.SAFE, Verdict.BOUNDED) or is_checked:
            return result
        if (vacuity := self._get_vacuity_result(specification.assumption)) is None:
            return result
        if vacuity.verdict is Verdict.BLOCKED:
            return replace(vacuity, name=result.name, engine=result.engine, logic=result.logic)
        return replace(result, note="; ".join(filter(None, [result.note, vacuity.note])))

    def _check_vacuity(self, assumption: Term) -> PropertyResult | None:
        """Return None if an infinite run satisfies `assumption`, or else a result that says how long a run can."""
        system = self._system
        is_unconstrained = assumption is TRUE and not system.constraints and not system.is_relational
        # Input relations always allow the instant in which no signal is present.
        if is_unconstrained or system.has_presence_signals:
            return None
        system = replace(system, constraints=(*system.constraints, assumption))
        longest = find_longest_run(system, self._budget)
        if longest is None:
            return None
        length_text = f"{longest.length} instant{'s' * (longest.length != 1)}"
        if system.is_relational and longest.length:
            # An INVARSPEC constrains the reachable states, so finite runs do not make it vacuous.
            note = f"every run reaches a dead end (deadlock) within {length_text}"
            return None if longest.run is None else PropertyResult("", Verdict.SAFE, note=note)
        if longest.run is None:
            note = f"the assumptions can be met for {length_text}; longer runs were not tried"
            return PropertyResult("", Verdict.SAFE, note=note)
        if not longest.run:
            return PropertyResult("", Verdict.BLOCKED, note="no first instant meets the assumptions")
        note = f"no run meets the assumptions for more than {length_text}"
        return PropertyResult("", Verdict.BLOCKED, replay_discrete_run(system, longest.run), note)


def _invert_cover_result(result: PropertyResult) -> PropertyResult:
    if result.verdict is Verdict.UNSAFE:
        return replace(result, verdict=Verdict.SAFE, trace=None, witness=result.trace, note="reachable")
    if result.verdict is Verdict.SAFE:
        return replace(result, verdict=Verdict.UNSAFE, note="no run reaches it")
    if result.verdict is Verdict.BOUNDED:
        return replace(result, verdict=Verdict.UNKNOWN, note="not reached within the bound")
    return result
