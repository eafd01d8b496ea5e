"""The BDD engine: invariants, CTL and LTL, with sets of states as decision diagrams."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from cpsverify.engines.finite.bdd.bdd_space import BddStateSpace
from cpsverify.engines.finite.model_checker import DepthLimitError, ModelChecker
from cpsverify.engines.finite.state_space import LazyReachability, StateSpace
from cpsverify.engines.finite.temporal.fair_paths import compute_fair_eg
from cpsverify.kernel.offline.fixed_point import check_state_set
from cpsverify.model.results import PropertyResult, Verdict
from cpsverify.model.system import Specification, TransitionSystem
from cpsverify.model.temporal import TemporalFormula, get_atoms
from cpsverify.model.terms import Term, get_variables
from cpsverify.solvers.bdd.manager import Bdd
from cpsverify.util.budget import Budget


class _BddModelChecker(ModelChecker[Bdd]):
    name = "bdd"

    def build_space(self, system: TransitionSystem, tracked_terms: Iterable[Term]) -> StateSpace[Bdd]:
        return BddStateSpace(system, self.budget, tracked_terms)

    def build_product_space(self, product: TransitionSystem) -> StateSpace[Bdd]:
        """Reuse the model's variable order for a one-variable automaton; compute a new one for a tableau."""
        assert isinstance(self.space, BddStateSpace)
        observer_variables = product.state[len(self.system.state) :]
        return BddStateSpace(
            product,
            self.budget,
            order=[observer_variables, *self.space.order] if len(observer_variables) == 1 else None,
        )

    def certify_fixed_point(self, states: Bdd, invariants: Sequence[Term]) -> None:
        assert isinstance(self.space, BddStateSpace)
        check_state_set(self.space.system, self.space.encoding, states, invariants, self.budget)

    def find_fair_region(self, space: StateSpace[Bdd]) -> Bdd:
        exploration = LazyReachability(space)
        is_truncated = not exploration.complete_search(self.max_depth)
        region = compute_fair_eg(space, exploration.reached)
        if is_truncated and region == space.empty:
            raise DepthLimitError
        return region


def is_valid(ltl_formula: TemporalFormula, budget: Budget) -> bool:
    """Whether an LTL formula over Boolean variables holds on every word."""
    universal_system = TransitionSystem("", (), tuple(get_variables(get_atoms(ltl_formula))))
    [result] = check_specifications(
        replace(universal_system, specifications=(Specification("", "LTL", ltl_formula),)), budget
    )
    return result.verdict is Verdict.SAFE


def check_specifications(
    system: TransitionSystem, budget: Budget, bound: int | None = None
) -> Iterator[PropertyResult]:
    """Yield a result for each of the system's specifications. Raises BudgetExceededError or MemoryError."""
    return _BddModelChecker(system, budget, bound).generate_results()
