"""Searches for cubes that exclude the bad states of a property, or of time progress."""

from cpsverify.kernel.compositional.arguments import CubeInvariant, get_cluster_view
from cpsverify.kernel.compositional.cubes import iter_bad_steps
from cpsverify.kernel.compositional.views import ViewNetwork
from cpsverify.kernel.parametric.exits import ProgressStrategy
from cpsverify.kernel.parametric.obligations import ObligationKind
from cpsverify.kernel.parametric.subnetwork_builder import SubnetworkBuilder
from cpsverify.parametric.search.exploration import Precision
from cpsverify.parametric.search.farkas_search import SimplexFarkasOracle
from cpsverify.parametric.search.views.backward import BackwardSearch
from cpsverify.parametric.search.views.members import MAX_WITNESSES
from cpsverify.parametric.search.views.strategies import FamilyPlanner
from cpsverify.util.budget import Budget, BudgetExceededError


def find_cube_invariant(
    builder: SubnetworkBuilder,
    members: tuple[str, ...],
    is_anonymous: bool,
    precision: Precision,
    oracle: SimplexFarkasOracle,
    budget: Budget,
) -> CubeInvariant:
    """Raises BudgetExceededError if it finds none: ReachableError, if the views can reach a bad state."""
    network, strategies = ViewNetwork(builder, members, is_anonymous), dict[tuple[int, int], ProgressStrategy]()
    if len(network.named) + len(network.anonymous) > MAX_WITNESSES:
        raise BudgetExceededError("the property refers to too many instances")
    if builder.obligation.kind is ObligationKind.PROPERTY:
        bad_steps = list(iter_bad_steps(network))
    else:
        planner = FamilyPlanner(network, *get_cluster_view(network), oracle, budget)
        strategies = planner.plan_strategies()
        bad_steps = list(planner.iter_bad_steps(strategies))
    bad_covers, cubes = BackwardSearch(network, precision, oracle, budget).find_cubes(bad_steps)
    return CubeInvariant(members, is_anonymous, strategies, bad_covers, cubes)
