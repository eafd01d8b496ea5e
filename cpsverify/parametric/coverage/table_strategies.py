"""Proposes the strategies and the Farkas certificates for a path table of time progress. Nothing here is trusted."""

from cpsverify.kernel.parametric.exits import ProgressStrategy
from cpsverify.kernel.parametric.farkas import FarkasOracle
from cpsverify.kernel.parametric.subnetwork import Subnetwork
from cpsverify.kernel.parametric.subnetwork_builder import SubnetworkBuilder
from cpsverify.model.network import Location
from cpsverify.parametric.search.certification import create_oracle
from cpsverify.parametric.search.progress_strategy import StrategyPlanner
from cpsverify.util.budget import Budget


class _PlannedStrategies(dict[Location, ProgressStrategy]):
    def __init__(self, planner: StrategyPlanner) -> None:
        self._planner = planner

    def __missing__(self, location: Location) -> ProgressStrategy:
        return self._planner.build_strategy(location)


def advise_progress(
    builder: SubnetworkBuilder, subnetwork: Subnetwork, budget: Budget
) -> tuple[dict[Location, ProgressStrategy], FarkasOracle]:
    oracle = create_oracle(builder, budget)
    return _PlannedStrategies(StrategyPlanner(builder, subnetwork, oracle, budget)), oracle
