"""Property-directed reachability (Bradley, 2011; Een, Mishchenko and Brayton, 2011) over linear arithmetic.

Invariant: frame i holds in each state reachable in at most i steps, each frame implies the next, and the
image of a frame lies in the next. A frame blocks the cubes stored at its level and above. Two equal frames
are an inductive invariant. No proof obligation is pushed past the last frame, so counterexamples are shortest.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations

from cpsverify.engines.smt.common import Counterexample, Evidence, GoalSet, UnrollingSolver, filter_expressible
from cpsverify.engines.smt.linear_constraints import (
    ConstraintTable,
    combine_constraints,
    extrapolate_constraints,
    get_direction,
)
from cpsverify.engines.smt.projection import project_to_cube
from cpsverify.kernel.errors import CertificateError
from cpsverify.kernel.offline.discrete_trace import Valuation
from cpsverify.model.linear import LinearConstraint
from cpsverify.model.system import TransitionSystem
from cpsverify.model.terms import (
    FALSE,
    Term,
    TermEvaluator,
    Value,
    and_,
    get_variables,
    make_next,
    not_,
    substitute_terms,
)
from cpsverify.semantics.cone_of_influence import reduce_to_cone
from cpsverify.util.budget import Budget, BudgetExceededError

Cube = tuple[Term, ...]

_MAX_MERGED_CONSTRAINTS = 5
_STEP_LITERAL = "step"
_INITIAL_WORK = 100_000


class _Frames:
    """The frames in a solver: state 0 lies in a frame, and state 1 is its successor if `step` is assumed."""

    def __init__(self, system: TransitionSystem, budget: Budget, lemmas: Sequence[Term]) -> None:
        self.unrolling = unrolling = UnrollingSolver(system, budget)
        self.cubes: list[list[Cube]] = [[]]
        unrolling.add_step(lemmas)
        self._solver = solver = unrolling.solver
        solver.add_assertions(
            f"(=> {solver.declare_constant(_STEP_LITERAL, 'Bool')} "
            f"{unrolling.format_term(unrolling.transition_relation, 0)})"
        )
        solver.add_assertions(
            f"(=> {solver.declare_constant('frame0', 'Bool')} {unrolling.format_term(system.init, 0)})"
        )
        self._initial = system.get_initial_values()
        self._contradicts_init: dict[Term, bool] = {}

    def add_frame(self) -> None:
        level = len(self.cubes)
        self.cubes.append([])
        self._solver.add_assertions(f"(=> frame{level - 1} {self._solver.declare_constant(f'frame{level}', 'Bool')})")

    def add_blocked_cube(self, cube: Cube, level: int) -> None:
        literals = set(cube)
        for cubes in self.cubes[1 : level + 1]:
            cubes[:] = [other for other in cubes if not literals.issubset(other)]
        self.cubes[level].append(cube)
        self._solver.add_assertions(f"(=> frame{level} {self.unrolling.format_term(not_(and_(*cube)), 0)})")

    def intersects_frame(self, cube: Cube, level: int) -> bool:
        return self.unrolling.check_sat(
            [f"frame{level}", *[self.unrolling.format_term(literal, 0) for literal in cube]]
        )

    def intersects_init(self, cube: Cube) -> bool:
        contradicts_init = self._contradicts_init
        for literal in cube:
            if literal not in contradicts_init:
                contradicts_init[literal] = substitute_terms([literal], self._initial)[0] is FALSE
        return not any(contradicts_init[literal] for literal in cube) and self.intersects_frame(cube, 0)

    def has_predecessor(self, cube: Cube, level: int) -> bool:
        """Whether a state of frame `level` has a successor in `cube`."""
        next_literals = [self.unrolling.format_term(literal, 1) for literal in cube]
        return self.unrolling.check_sat([f"frame{level}", _STEP_LITERAL, *next_literals])

    def find_inductive_subcube(self, cube: Cube, level: int, witness: dict[Term, Value] | None = None) -> Cube | None:
        """Return a subcube whose negation is inductive relative to frame `level - 1`.

        If `cube` has a predecessor there, return None and store the step's values in `witness`.
        """
        unrolling = self.unrolling
        with self._solver.open_scope(unrolling.format_term(not_(and_(*cube)), 0)):
            if self.has_predecessor(cube, level - 1):
                if witness is not None:
                    witness |= self.get_solution()
                return None
            core = set(self._solver.get_unsat_core())
        required = {literal for literal in cube if unrolling.format_term(literal, 1) in core}
        for literal in sorted(cube, key=lambda literal: not self._contradicts_init.get(literal)):
            if literal not in required:
                if not self.intersects_init(tuple(other for other in cube if other in required)):
                    break
                required.add(literal)
        return tuple(literal for literal in cube if literal in required)

    def get_solution(self) -> dict[Term, Value]:
        system = self.unrolling.system
        return self.unrolling.get_values([*system.variables, *map(make_next, system.state)], 0)


class _Pdr:
    def __init__(self, system: TransitionSystem, goal: Term, budget: Budget, lemmas: Sequence[Term]) -> None:
        self._system, self._goal, self._budget, self._lemmas = system, goal, budget, lemmas
        self._frames = _Frames(system, budget, lemmas)
        self._state_indices = {variable: index for index, variable in enumerate(system.state)}
        self._constraint_table = ConstraintTable()
        self._last_constraints_by_shape: dict[object, list[LinearConstraint]] = {}
        self._valid = self._frames.unrolling.state_constraint
        self._successor = {variable: system.updates.get(variable, make_next(variable)) for variable in system.state}
        updated = {make_next(variable): term for variable, term in system.updates.items()}
        self._transitions = substitute_terms(system.transitions, updated)
        self._evaluate = TermEvaluator([goal, self._valid, *system.updates.values(), *self._transitions])

    def check_goals(self, goal_set: GoalSet) -> Iterator[Evidence]:
        frames = self._frames
        while self._goal in goal_set.open_goals:
            last_level = len(frames.cubes) - 1
            while frames.intersects_frame((not_(self._goal),), last_level):
                if chain := self._block_cube(self._lift_to_cube([self._goal], frames.get_solution()), last_level):
                    yield Counterexample(self._goal, self._concretize_chain(chain), "pdr")
                    return
            frames.add_frame()
            if (level := self._propagate_cubes()) is not None:
                clauses = [not_(and_(*cube)) for cubes in frames.cubes[level:] for cube in cubes]
                yield goal_set.make_proof([self._goal], clauses, 1, "pdr")
                return

    def _lift_to_cube(self, formulas: list[Term], solution: Valuation) -> Cube:
        values = self._evaluate(solution)
        values = TermEvaluator(formulas, values)(values)
        self._budget.charge_work(len(values))
        return project_to_cube([*formulas, self._valid], values, self._state_indices, self._constraint_table)

    def _block_cube(self, bad_cube: Cube, last_level: int) -> list[Cube] | None:
        """Block `bad_cube` at `last_level`, or return a chain of cubes from an initial state to it."""
        frames, chain = self._frames, [bad_cube]
        while chain:
            cube, level = chain[-1], last_level + 1 - len(chain)
            if level == 0 or frames.intersects_init(cube):
                return chain[::-1]
            step: dict[Term, Value] = {}
            if (subcube := frames.find_inductive_subcube(cube, level, step)) is None:
                chain.append(self._lift_to_cube([*substitute_terms(cube, self._successor), *self._transitions], step))
                continue
            subcube = self._generalize_cube(subcube, level)
            while (
                level < last_level and (pushed_subcube := frames.find_inductive_subcube(subcube, level + 1)) is not None
            ):
                subcube, level = pushed_subcube, level + 1
            frames.add_blocked_cube(subcube, level)
            chain.pop()
        return None

    def _generalize_cube(self, cube: Cube, level: int) -> Cube:
        for literal in cube:
            if literal in cube and len(cube) > 1:
                cube = self._try_block_cube(tuple(other for other in cube if other is not literal), level) or cube
        while merged := self._merge_constraints(cube, level):
            cube = merged
        return self._extrapolate_cube(cube, level) or cube

    def _extrapolate_cube(self, cube: Cube, level: int) -> Cube | None:
        """If an earlier cube differed only in its bounds, try to block all cubes on the line through both."""
        table = self._constraint_table
        constraints = sorted(table.constraints[literal] for literal in cube if literal in table.constraints)
        boolean_literals = [literal for literal in cube if literal not in table.constraints]
        shape = frozenset([*boolean_literals, *(get_direction(constraint) for constraint in constraints)])
        previous, self._last_constraints_by_shape[shape] = self._last_constraints_by_shape.get(shape), constraints
        for extrapolation in (
            extrapolate_constraints(previous, constraints)
            if previous and len(constraints) <= _MAX_MERGED_CONSTRAINTS
            else ()
        ):
            literals = [table.to_literal(table.tighten_bound(constraint)) for constraint in extrapolation]
            if generalized := self._try_block_cube((*dict.fromkeys(literals), *boolean_literals), level):
                return generalized
        return None

    def _try_block_cube(self, cube: Cube, level: int) -> Cube | None:
        return None if self._frames.intersects_init(cube) else self._frames.find_inductive_subcube(cube, level)

    def _merge_constraints(self, cube: Cube, level: int) -> Cube | None:
        """Try replacing two constraints by their sum: x <= 3 and y >= 4 may be a case of x < y."""
        table = self._constraint_table
        linear_literals = [literal for literal in cube if literal in table.constraints]
        for pair in combinations(linear_literals, 2) if len(linear_literals) <= _MAX_MERGED_CONSTRAINTS else ():
            left, right = (table.constraints[literal] for literal in pair)
            constraint_sum = combine_constraints(1, left, 1, right, max(left.relation, right.relation))
            if constraint_sum.terms:
                other_literals = [literal for literal in cube if literal not in pair]
                if merged := self._try_block_cube(
                    (table.to_literal(table.tighten_bound(constraint_sum)), *other_literals), level
                ):
                    return merged
        return None

    def _propagate_cubes(self) -> int | None:
        """Push each cube to the highest level that blocks it. Return a level whose frame is inductive, if any."""
        frames = self._frames
        for level in range(1, len(frames.cubes) - 1):
            for cube in list(frames.cubes[level]):
                if cube in frames.cubes[level] and not frames.has_predecessor(cube, level):
                    frames.add_blocked_cube(cube, level + 1)
            if not frames.cubes[level]:
                return level
        return None

    def _concretize_chain(self, chain: list[Cube]) -> list[Valuation]:
        unrolling = UnrollingSolver(self._system, self._budget)
        unrolling.assert_terms([self._system.init], 0)
        for cube in chain:
            unrolling.assert_terms(cube, unrolling.add_step())
        unrolling.assert_terms([not_(self._goal)], len(chain) - 1)
        if not unrolling.check_sat():
            raise CertificateError("no run passes through PDR's cubes")
        return unrolling.get_run()


def _check_goal(
    system: TransitionSystem, goal: Term, goal_set: GoalSet, budget: Budget, use_lemmas: bool
) -> Iterator[Evidence]:
    system = reduce_to_cone(system, [goal])
    # Frames range over state variables only, so an input that `init` constrains becomes one.
    restricted = tuple(variable for variable in get_variables([system.init]) if variable in system.inputs)
    inputs = tuple(variable for variable in system.inputs if variable not in restricted)
    system = replace(system, state=system.state + restricted, inputs=inputs)
    return _Pdr(
        system, goal, budget, filter_expressible(goal_set.lemmas if use_lemmas else goal_set.proved, system)
    ).check_goals(goal_set)


def run_pdr(system: TransitionSystem, goal_set: GoalSet, budget: Budget, use_lemmas: bool = True) -> Iterator[Evidence]:
    """Check the goals round-robin with growing work limits, so that a hard one does not starve the others."""
    pending, work = goal_set.open_goals, _INITIAL_WORK
    while pending:
        unfinished = []
        for goal in pending:
            work_limit = min(budget.work, work if len(goal_set.open_goals) > 1 else math.inf)
            slice_budget = budget.create_child(work=work_limit)
            try:
                yield from (
                    _check_goal(system, goal, goal_set, slice_budget, use_lemmas) if goal in goal_set.open_goals else ()
                )
            except BudgetExceededError as error:
                if "work" in str(error):
                    unfinished.append(goal)
                elif len(pending) == 1:
                    raise
            budget.charge_work(work_limit - slice_budget.work if work_limit < math.inf else 0)
        pending, work = unfinished, work * 4
