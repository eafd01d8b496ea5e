"""Checks an invariant of a hub and its family that holds for any number of instances."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from cpsverify.arithmetic.polynomial import get_symbols
from cpsverify.kernel.compositional.cubes import Cover, Cube, check_cubes, iter_bad_steps
from cpsverify.kernel.compositional.progress import FamilyProgressChecker, ModeStrategies
from cpsverify.kernel.compositional.views import View, ViewNetwork
from cpsverify.kernel.parametric.farkas import ConditionCollector, require
from cpsverify.kernel.parametric.obligations import ObligationKind, ObligationVerdict
from cpsverify.kernel.parametric.subnetwork import SymbolicStep
from cpsverify.kernel.parametric.subnetwork_builder import SubnetworkBuilder
from cpsverify.lowering.symbolic.generic_instances import (
    get_generic_indices,
)
from cpsverify.util.budget import Budget


class CubeInvariant(NamedTuple):
    """`cubes` over the views of `members` cover the bad states. `strategies` are for time progress."""

    members: tuple[str, ...]
    is_anonymous: bool
    strategies: ModeStrategies
    bad_covers: Mapping[int, Cover]
    cubes: tuple[Cube, ...]


def get_cluster_view(network: ViewNetwork) -> tuple[View, list[int]]:
    """Return the view in which time progress is checked, and the automata of the obligation's cluster in it."""
    cluster = network.builder.obligation.cluster
    assert cluster is not None
    require(
        set(cluster.members) <= {template.name for template in (*network.hub, *network.family)},
        "a view omits the cluster",
    )
    if network.family:
        network.evaluator.require_size(2)
    view = network.get_view(2 if network.family else 0)
    return view, [index for index, template in enumerate(view.templates) if template.name in cluster.members]


def check_cube_invariant(
    builder: SubnetworkBuilder, argument: CubeInvariant, collector: ConditionCollector, budget: Budget
) -> ObligationVerdict:
    network = ViewNetwork(builder, argument.members, argument.is_anonymous)
    bad_steps: Iterable[SymbolicStep] = iter_bad_steps(network)
    if builder.obligation.kind is not ObligationKind.PROPERTY:
        require(builder.obligation.kind is ObligationKind.TIME_PROGRESS, "the obligation has no bad states")
        checker = FamilyProgressChecker(network, *get_cluster_view(network), collector, budget)
        bad_steps = checker.iter_bad_steps(argument.strategies)
    check_cubes(network, bad_steps, argument.bad_covers, argument.cubes, collector, budget)
    quantify_conditions(network, collector)
    return ObligationVerdict.HOLDS


def quantify_conditions(network: ViewNetwork, collector: ConditionCollector) -> None:
    """Replace each collected condition on a generic instance by guards on all instances."""
    for condition in [
        condition for condition in collector.conditions if get_generic_indices(get_symbols(condition.value))
    ]:
        del collector.conditions[condition]
        network.evaluator.require_for_all(condition)
