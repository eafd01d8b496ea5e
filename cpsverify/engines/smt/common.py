"""What the SMT engines share: the unrolling solver, the goal set, and the evidence that they return.

An engine takes a system and a `GoalSet` of terms to prove invariant. Its evidence is untrusted until the
kernel has checked it; the caller then records it in the goal set.
"""

import mmap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from cpsverify.kernel.offline.discrete_trace import Valuation
from cpsverify.model.system import TransitionSystem
from cpsverify.model.terms import TRUE, Op, Term, Value, const, eq, iter_postorder, substitute_terms
from cpsverify.solvers.smt.solver import LINEAR_SEARCH_OPTIONS, Solver
from cpsverify.solvers.smt.unrolling import Unrolling
from cpsverify.util.budget import Budget, BudgetExceededError

_NONLINEAR_OPERATIONS = frozenset({Op.MUL, Op.DIVIDE, Op.DIV, Op.MOD, Op.TO_INT})


@dataclass(frozen=True, slots=True)
class Counterexample:
    """A shortest run whose last state violates `goal`."""

    goal: Term
    run: Sequence[Valuation]
    engine: str


@dataclass(frozen=True, slots=True)
class InductionProof:
    """The conjunction of `goals` and `lemmas` is k-inductive for k = `depth`."""

    goals: tuple[Term, ...]
    lemmas: tuple[Term, ...]
    depth: int
    engine: str

    @property
    def invariants(self) -> tuple[Term, ...]:
        return tuple(dict.fromkeys(self.goals + self.lemmas))


Evidence = Counterexample | InductionProof


class GoalSet:
    """The open goals, shared between forked processes, and the invariants known in this process.

    The conjunction of `lemmas` is k-inductive for k = `depth`, and includes the `proved` goals.
    """

    def __init__(self, goals: Iterable[Term]) -> None:
        self._index = {goal: index for index, goal in enumerate(dict.fromkeys(goals))}
        self._closed = mmap.mmap(-1, len(self._index) + 1)
        self.lemmas: tuple[Term, ...] = ()
        self.proved: list[Term] = []
        self.depth = 1

    @property
    def open_goals(self) -> list[Term]:
        return [goal for goal, index in self._index.items() if not self._closed[index]]

    def make_proof(self, goals: Iterable[Term], lemmas: Iterable[Term], depth: int, engine: str) -> InductionProof:
        """Return a proof that includes the known lemmas."""
        return InductionProof(tuple(goals), (*self.lemmas, *lemmas), max(depth, self.depth), engine)

    def record_evidence(self, evidence: Evidence) -> None:
        if isinstance(evidence, InductionProof):
            self.lemmas = tuple(dict.fromkeys(self.lemmas + evidence.invariants))
            self.proved += evidence.goals
            self.depth = max(self.depth, evidence.depth)
        for goal in evidence.goals if isinstance(evidence, InductionProof) else [evidence.goal]:
            self.close_goal(goal)

    def close_goal(self, goal: Term) -> None:
        self._closed[self._index[goal]] = 1


def filter_expressible(terms: Iterable[Term], system: TransitionSystem) -> list[Term]:
    """Return the `terms` that read only variables of `system`."""
    terms, variables, inexpressible = list(terms), set(system.variables), set[Term]()
    for term in iter_postorder(terms):
        if term not in variables if term.op is Op.VAR else not inexpressible.isdisjoint(term.args):
            inexpressible.add(term)
    return [term for term in terms if term not in inexpressible]


def _is_linear(system: TransitionSystem) -> bool:
    formulas = [spec.formula for spec in system.specifications if isinstance(spec.formula, Term)]
    for term in iter_postorder([*system.updates.values(), *system.transitions, *system.constraints, *formulas]):
        if term.op in _NONLINEAR_OPERATIONS:
            factors = {Op.MUL: term.args, Op.DIVIDE: term.args[1:]}.get(term.op, ())
            if not any(factor.op is Op.CONST for factor in factors):
                return False
    return True


class UnrollingSolver(Unrolling):
    """An incremental solver over an unrolling of the system. One unit of work is about a microsecond."""

    def __init__(self, system: TransitionSystem, budget: Budget) -> None:
        self.solver = Solver(LINEAR_SEARCH_OPTIONS if _is_linear(system) else {}, metered=True)
        self.budget = budget
        self.length = 0
        super().__init__(system, self.solver.load_script)

    def assert_terms(self, terms: Iterable[Term], step: int) -> None:
        self.solver.add_assertions(*[self.format_term(term, step) for term in terms])

    def add_step(self, lemmas: Iterable[Term] = ()) -> int:
        """Append a state to the unrolling, and return its index."""
        index = self.length
        self.length += 1
        if index:
            self.assert_terms([self.transition_relation], index - 1)
        self.assert_terms([self.state_constraint, *lemmas], index)
        return index

    def check_sat(self, assumptions: Sequence[str] = ()) -> bool:
        return self.solver.check_sat(assumptions, self.budget)

    def get_values(self, terms: Sequence[Term], step: int) -> dict[Term, Value]:
        return dict(zip(terms, self.solver.get_values([self.format_term(term, step) for term in terms]), strict=True))

    def get_run(self) -> list[Valuation]:
        """Return the run that the last `check_sat` found."""
        return [self.get_values(self.system.variables, step) for step in range(self.length)]


def complete_run(system: TransitionSystem, run: Sequence[Valuation], budget: Budget) -> list[Valuation]:
    """Extend the run of a cone with initial values for the other variables. Replay computes their later values."""
    initial_values = system.get_initial_values() | {variable: const(value) for variable, value in run[0].items()}
    if substitute_terms([system.init], initial_values)[0] is TRUE:
        return [{variable: term.value for variable, term in initial_values.items()}, *run[1:]]
    unrolling = UnrollingSolver(system, budget.create_child())
    unrolling.assert_terms([system.init, *(eq(*item) for item in initial_values.items())], unrolling.add_step())
    if not unrolling.check_sat():
        raise BudgetExceededError("the model has no initial state")
    return [*unrolling.get_run(), *run[1:]]
