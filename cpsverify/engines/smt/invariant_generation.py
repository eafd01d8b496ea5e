"""Generates invariants by symbolic abstraction (Reps, Sagiv and Yorsh, 2004).

Start from `false`, ask the solver for an initial state or successor that violates the candidates, weaken
them to include it, and repeat. Invariant: the candidates are the strongest that the templates and their
thresholds can express for the states seen.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations
from random import Random

from cpsverify.engines.smt.common import GoalSet, InductionProof, UnrollingSolver, filter_expressible
from cpsverify.engines.smt.invariant_templates import (
    BoundTemplate,
    EqualityTemplate,
    ImplicationTemplate,
    InvariantTemplate,
)
from cpsverify.model.linear import Rational
from cpsverify.model.system import TransitionSystem
from cpsverify.model.terms import (
    FALSE,
    TRUE,
    Op,
    Sort,
    Term,
    TermEvaluator,
    Value,
    and_,
    implies,
    iter_postorder,
    make_operation,
    not_,
    substitute_terms,
    var,
)
from cpsverify.util.budget import Budget

_MAX_PAIRED_VARIABLES = 8
_RANDOM_WALK_LENGTH = 8
_KEEP_INPUT_PROBABILITY = 0.7
_MAX_MAGNITUDE = 2**128


def _find_fixed_booleans(system: TransitionSystem, goals: Sequence[Term]) -> dict[Term, Term]:
    """Return the values of Boolean variables in the relevant states; candidates need not hold elsewhere.

    Irrelevant are the initial state, and states where a latch has an absorbing value that implies the goals.
    """
    initial = system.get_initial_values()
    flags = {v: term for v, term in system.updates.items() if term in (TRUE, FALSE) and initial.get(v) is not_(term)}
    latches = {}
    for variable in substitute_terms(system.state, flags):
        if variable in system.updates and variable.sort is Sort.BOOL:
            for absorbing_value in (FALSE, TRUE):
                update, *goal_values = substitute_terms(
                    [system.updates[variable], *goals], flags | {variable: absorbing_value}
                )
                if update is absorbing_value and all(goal is TRUE for goal in goal_values):
                    latches[variable] = not_(absorbing_value)
    return flags | latches


def _collect_comparisons(
    system: TransitionSystem, goals: Sequence[Term], fixed_booleans: dict[Term, Term]
) -> list[Term]:
    """Return the system's comparisons that can be expressed over its current or next state."""
    roots = [*goals, *system.updates.values(), *system.constraints]
    atoms = [
        term
        for term in iter_postorder(roots)
        if term.sort is Sort.BOOL and term.args and term.args[0].sort is not Sort.BOOL
    ]
    update_targets = {term: variable for variable, term in system.updates.items() if term.op is not Op.CONST}
    placeholders = {variable: var("%", variable.sort) for variable in system.state}
    rewritten = substitute_terms(atoms, fixed_booleans) + substitute_terms(atoms, placeholders | update_targets)
    state_only_system = TransitionSystem("", system.state)
    state_atoms = [atom for atom in filter_expressible(dict.fromkeys(rewritten), state_only_system) if atom.args]
    return [atom for atom in state_atoms if all(term.op is not Op.ITE for term in iter_postorder([atom]))]


def _collect_assigned_constants(system: TransitionSystem, variable: Term) -> set[Rational]:
    """The constants that updates can copy into the variable."""
    pending, visited = [variable], set()
    while pending:
        if (term := pending.pop()) not in visited:
            visited.add(term)
            pending += term.args[1:] if term.op is Op.ITE else [system.updates.get(term, term)]
    return {term.value for term in visited if term.op is Op.CONST}


def _collect_thresholds(
    system: TransitionSystem, numeric_variables: list[Term], comparisons: list[Term]
) -> dict[Term, set[Rational]]:
    thresholds = {
        variable: {-1, 0, 1} | _collect_assigned_constants(system, variable) for variable in numeric_variables
    }
    if len(numeric_variables) <= _MAX_PAIRED_VARIABLES:
        pairs = [pair for pair in combinations(numeric_variables, 2) if pair[0].sort is pair[1].sort]
        thresholds |= {make_operation(Op.SUB, *pair): {0} for pair in pairs}
    for atom in comparisons:
        left, right = sorted(atom.args, key=lambda side: side.op is Op.CONST)
        term, value = (left, right.value) if right.op is Op.CONST else (make_operation(Op.SUB, left, right), 0)
        thresholds.setdefault(term, set()).update([value - 1, value, value + 1])
    return thresholds


class _RandomWalk:
    """Simulates random steps from a state, which gives more states to include without a solver call."""

    def __init__(self, unrolling: UnrollingSolver, guard: Term) -> None:
        self._system = system = unrolling.system
        self._valid, self._guard, self._budget = unrolling.state_constraint, guard, unrolling.budget
        self._evaluate_step, self._evaluate_guard = (
            TermEvaluator([self._valid, *system.updates.values()]),
            TermEvaluator([guard]),
        )
        self._random = Random(0)
        is_executable = not system.transitions and len(system.updates) == len(system.state)
        self._length = _RANDOM_WALK_LENGTH if is_executable else 0

    def __call__(self, start: dict[Term, Value]) -> Iterator[dict[Term, Value]]:
        yield start
        for _ in range(self._length):
            values = self._evaluate_step(start | {v: self._perturb_input(v, start[v]) for v in self._system.inputs})
            self._budget.charge_work(len(values) / 2)
            next_values = values | {variable: values[term] for variable, term in self._system.updates.items()}
            if any(
                abs(next_values[v].numerator) + next_values[v].denominator > _MAX_MAGNITUDE for v in self._system.state
            ):
                return
            if values[self._valid] and self._evaluate_guard(next_values)[self._guard]:
                yield (start := {variable: next_values[variable] for variable in start})

    def _perturb_input(self, variable: Term, value: Value) -> Value:
        if self._random.random() < _KEEP_INPUT_PROBABILITY:
            return value
        return not value if variable.sort is Sort.BOOL else value + self._random.randint(-3, 3)


def generate_invariants(system: TransitionSystem, goal_set: GoalSet, budget: Budget) -> Iterator[InductionProof]:
    """Yields one proof, of no goal, whose lemmas are the invariants."""
    budget.charge_work(len(system.state) * sum(1 for _ in iter_postorder(goal_set.open_goals)))
    fixed_booleans = _find_fixed_booleans(system, goal_set.open_goals)
    guard = and_(*(variable if value is TRUE else not_(variable) for variable, value in fixed_booleans.items()))
    comparisons = _collect_comparisons(system, goal_set.open_goals, fixed_booleans)
    numeric_variables = [variable for variable in system.state if variable.sort is not Sort.BOOL]
    atoms = [v for v in system.state if v.sort is Sort.BOOL and v not in fixed_booleans] + comparisons
    thresholds = _collect_thresholds(system, numeric_variables, comparisons)
    templates: list[InvariantTemplate] = [
        EqualityTemplate(numeric_variables),
        BoundTemplate(thresholds),
        ImplicationTemplate(atoms),
    ]
    evaluate = TermEvaluator([*atoms, *thresholds])
    unrolling, lemmas = UnrollingSolver(system, budget), filter_expressible(goal_set.lemmas, system)
    walk, candidates = _RandomWalk(unrolling, guard), [FALSE]
    for step in (unrolling.add_step(lemmas) for _ in range(2)):
        while True:
            precondition = implies(guard, and_(*candidates)) if step else system.init
            with unrolling.solver.open_scope(
                unrolling.format_term(precondition, 0),
                unrolling.format_term(and_(guard, not_(and_(*candidates))), step),
            ):
                if not unrolling.check_sat():
                    break
                state = unrolling.get_values(system.variables, step)
            for values in map(evaluate, walk(state)):
                for template in templates:
                    template.include_state(values)
                budget.charge_work(2 * len(values))
            candidates = [
                candidate for template in templates for candidate in template.get_candidates() if candidate is not TRUE
            ]
            budget.charge_work(30 * len(candidates))
    yield goal_set.make_proof((), [implies(guard, candidate) for candidate in candidates], 1, "invariants")
