"""Runs the bounded search alone, without the unbounded engines that join it in `bmc`."""

from cpsverify.engines.hybrid.bmc.target_search import schedule_targets
from cpsverify.engines.hybrid.decomposition import Decomposition
from cpsverify.engines.hybrid.subgoals import Subgoals
from cpsverify.kernel.offline.proof import ProofChecker


def search_bounded(network, jumps, budget, engine=None):
    properties = {safety_property.name: safety_property.bad for safety_property in network.properties}
    subgoals = Subgoals(Decomposition(ProofChecker(network), jumps), properties)
    messages = subgoals.assemble_results(schedule_targets(subgoals, engine).run_sequential(budget))
    return (message for message in messages if not isinstance(message, str))
