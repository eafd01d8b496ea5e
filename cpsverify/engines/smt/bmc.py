"""Bounded model checking (Biere, Cimatti, Clarke and Zhu, 1999): unroll the system one step at a time.

Invariant: no run shorter than the unrolling violates an open goal, so each counterexample is shortest.
"""

from collections.abc import Iterator

from cpsverify.engines.smt.common import Counterexample, GoalSet, UnrollingSolver, filter_expressible
from cpsverify.model.system import TransitionSystem
from cpsverify.model.terms import and_, get_variables, not_
from cpsverify.solvers.smt.solver import format_or
from cpsverify.util.budget import Budget


class BoundedModelChecker:
    def __init__(self, system: TransitionSystem, goal_set: GoalSet, budget: Budget) -> None:
        self._goal_set = goal_set
        self._lemmas = filter_expressible(goal_set.proved, system)
        self._goals = goal_set.open_goals
        self.unrolling = UnrollingSolver(system, budget)
        self.unrolling.assert_terms([system.init], 0)

    def search_to_length(self, max_length: float) -> Iterator[Counterexample]:
        """Search the runs of up to `max_length` states, or until no goal is open."""
        unrolling = self.unrolling
        while unrolling.length < max_length and self._drop_closed_goals():
            last_step = unrolling.add_step(self._lemmas)
            while self._goals and unrolling.check_sat([unrolling.format_term(not_(and_(*self._goals)), last_step)]):
                goal_values, run = unrolling.get_values(self._goals, last_step), unrolling.get_run()
                self._goals = [goal for goal, is_satisfied in goal_values.items() if is_satisfied]
                yield from (
                    Counterexample(goal, run, "bmc") for goal, is_satisfied in goal_values.items() if not is_satisfied
                )
            unrolling.assert_terms(self._goals, last_step)

    def _drop_closed_goals(self) -> bool:
        open_goals = set(self._goal_set.open_goals)
        self._goals = [goal for goal in self._goals if goal in open_goals]
        return bool(self._goals)

    def is_complete(self) -> bool:
        """Whether every run one step longer repeats a state. The checker cannot be used afterwards.

        A shortest counterexample is loop-free, so True means that none remains.
        """
        unrolling, system = self.unrolling, self.unrolling.system
        last_step = unrolling.add_step(self._lemmas)
        # If `init` constrains the inputs, a later occurrence of the first state is not equivalent to it.
        first_step = 0 if set(system.inputs).isdisjoint(get_variables([system.init])) else 1
        states = [
            [unrolling.format_term(variable, i) for variable in system.state] for i in range(first_step, last_step + 1)
        ]
        for index, state in enumerate(states):
            unrolling.budget.charge_work(10 * index * len(state))
            for earlier_state in states[:index]:
                pairs = zip(earlier_state, state, strict=True)
                unrolling.solver.add_assertions(format_or(f"(distinct {a} {b})" for a, b in pairs))
        return not unrolling.check_sat()


def run_bmc(system: TransitionSystem, goal_set: GoalSet, budget: Budget) -> Iterator[Counterexample]:
    """Run until no goal is open."""
    return BoundedModelChecker(system, goal_set, budget).search_to_length(float("inf"))
