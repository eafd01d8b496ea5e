"""Searches for a violation or a timelock in which all instances but a few act alike. Nothing here is trusted."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache

from cpsverify.kernel.compositional.replicas import (
    ReplicatedRun,
    build_open_subnetwork,
    build_replicated_subnetwork,
    check_replicated_run,
)
from cpsverify.kernel.compositional.views import ViewNetwork
from cpsverify.kernel.compositional.witnesses import Witness, build_witness_network, get_start_array
from cpsverify.kernel.errors import CertificateError
from cpsverify.kernel.parametric.farkas import ConditionCollector
from cpsverify.kernel.parametric.obligations import ObligationKind
from cpsverify.kernel.parametric.reachability import BadStates, encode_paths
from cpsverify.kernel.parametric.subnetwork import Disjunct, ModeMap, Subnetwork, to_dnf
from cpsverify.kernel.parametric.subnetwork_builder import SubnetworkBuilder
from cpsverify.lowering.symbolic.generic_instances import UnsupportedFamilyError
from cpsverify.parametric.search.exploration import AbstractPath, Precision, find_bad_path
from cpsverify.parametric.search.farkas_search import SimplexFarkasOracle
from cpsverify.parametric.search.progress_strategy import ExitPlanner
from cpsverify.parametric.search.timelocks import confirm_timelock
from cpsverify.util.budget import Budget, BudgetExceededError

_MAX_SUSPECTS = 6
_MAX_RANK = 3


def iter_witnesses(builder: SubnetworkBuilder, members: tuple[str, ...]) -> Iterator[tuple[Witness, ...]]:
    """Yield no witness, and then one further instance for each start mode."""
    network = build_witness_network(builder, members, ())
    yield ()
    array = next(filter(None, (get_start_array(network, template) for template in network.family)), "")
    for choice in range(len(builder.evaluator.template.parameters[array].choices) if array else 1):
        for rank in range(1, _MAX_RANK + 1):
            with suppress(CertificateError):
                build_witness_network(builder, members, [(array, choice, rank)])
                yield ((array, choice, rank),)
                break


def find_replicated_run(
    builder: SubnetworkBuilder,
    members: tuple[str, ...],
    witnesses: tuple[Witness, ...],
    oracle: SimplexFarkasOracle,
    budget: Budget,
) -> ReplicatedRun:
    """Raises BudgetExceededError if it finds none."""
    network = build_witness_network(builder, members, witnesses)
    subnetwork, bad = build_replicated_subnetwork(network)
    if builder.obligation.kind is ObligationKind.PROPERTY:
        path = _find_path(subnetwork, lambda modes: to_dnf(bad, modes), Precision(), oracle, budget)
        run = ReplicatedRun(members, witnesses, False, path.paths, path.bad_disjunct or ())
    else:
        run = _find_timelock(network, subnetwork, ReplicatedRun(members, witnesses, False, (), ()), oracle, budget)
    try:
        check_replicated_run(builder, run, collector := ConditionCollector(oracle), budget)
    except CertificateError, UnsupportedFamilyError:
        return run._replace(reads_elements=True)
    return run._replace(reads_elements=not all(map(builder.evaluator.point.satisfies_condition, collector.conditions)))


def _find_path(
    subnetwork: Subnetwork, get_bad_states: BadStates, precision: Precision, oracle: SimplexFarkasOracle, budget: Budget
) -> AbstractPath:
    if (path := find_bad_path(subnetwork, get_bad_states, precision, oracle, budget)) is None:
        raise BudgetExceededError("no bad state is reachable while the other instances act alike")
    return path


def _find_timelock(
    network: ViewNetwork, subnetwork: Subnetwork, run: ReplicatedRun, oracle: SimplexFarkasOracle, budget: Budget
) -> ReplicatedRun:
    """Return `run` with a path to states of the named automata that no behavior of the others lets them leave."""
    if not len(subnetwork.automata) > network.fixed_size > 0:
        raise BudgetExceededError("a timelock needs a named automaton, and an instance that is not named")
    environment, precision = build_open_subnetwork(network), Precision()
    planner = ExitPlanner(environment, environment.automata, environment.shared, ConditionCollector(oracle), budget)

    @cache
    def get_suspects(location: tuple[int, ...]) -> list[Disjunct]:
        return planner.find_suspects(dict(enumerate(location)))

    def get_bad_states(modes: ModeMap) -> list[Disjunct]:
        return get_suspects(tuple([modes[index] for index in environment.automata]))

    for _ in range(_MAX_SUSPECTS):
        path = _find_path(subnetwork, get_bad_states, precision, oracle, budget)
        if confirmed := confirm_timelock(environment, path, [], oracle, budget):
            return run._replace(paths=path.paths, bad_disjunct=confirmed[0], timelock=confirmed[1])
        get_bad_states(encode_paths(path.components, path.paths, ())[1]).remove(path.bad_disjunct or ())
    raise BudgetExceededError(f"none of {_MAX_SUSPECTS} suspected timelocks is confirmed")
