"""k-induction (Sheeran, Singh and Stalmarck, 2000), on several goals at once.

Iteration k finds the largest set of goals that holds after any k states in which it held. Unless a run
of k states violates one of them, they are proved, and serve as lemmas for the others.
"""

import math
from collections.abc import Iterator

from cpsverify.engines.smt.bmc import BoundedModelChecker
from cpsverify.engines.smt.common import Evidence, GoalSet, UnrollingSolver, filter_expressible
from cpsverify.engines.smt.houdini import filter_inductive
from cpsverify.model.system import TransitionSystem
from cpsverify.util.budget import Budget


def run_k_induction(
    system: TransitionSystem, goal_set: GoalSet, budget: Budget, max_depth: float = math.inf
) -> Iterator[Evidence]:
    lemmas = filter_expressible(goal_set.lemmas, system)
    base_case, step_case = BoundedModelChecker(system, goal_set, budget), UnrollingSolver(system, budget)
    step_case.add_step(lemmas)
    while goal_set.open_goals and step_case.length <= max_depth:
        depth = step_case.add_step(lemmas)
        yield from base_case.search_to_length(depth)
        if proved := filter_inductive(step_case, goal_set.open_goals):
            yield goal_set.make_proof(proved, (), depth, "k-induction")
            lemmas += proved
            for index in range(step_case.length):
                step_case.assert_terms(proved, index)
