"""Searches for a violation by a few instances, while the others let time pass on their own."""

from collections.abc import Iterable
from contextlib import suppress

from cpsverify.arithmetic.polynomial import get_symbols
from cpsverify.kernel.compositional.autonomy import (
    NO_DELAY,
    FamilyCounterexample,
    OtherModes,
    is_autonomous,
    isolate_named_instances,
)
from cpsverify.kernel.compositional.progress import ModeStrategies
from cpsverify.kernel.compositional.views import View, ViewNetwork
from cpsverify.kernel.compositional.witnesses import Witness, build_witness_network, get_start_array
from cpsverify.kernel.parametric.exits import ProgressStrategy
from cpsverify.kernel.parametric.farkas import ConditionCollector
from cpsverify.kernel.parametric.subnetwork import Disjunct, ModeMap, to_dnf
from cpsverify.kernel.parametric.subnetwork_builder import SubnetworkBuilder
from cpsverify.lowering.symbolic.generic_instances import get_generic_indices
from cpsverify.lowering.symbolic.query import ParameterValues, find_element
from cpsverify.lowering.synchronization import is_broadcast
from cpsverify.parametric.search.exploration import AbstractPath, Precision, find_bad_path
from cpsverify.parametric.search.farkas_search import SimplexFarkasOracle
from cpsverify.parametric.search.views.members import MAX_WITNESSES
from cpsverify.parametric.search.views.strategies import FamilyPlanner
from cpsverify.util.budget import Budget, BudgetExceededError


def find_family_counterexample(
    builder: SubnetworkBuilder,
    members: tuple[str, ...],
    values: ParameterValues,
    oracle: SimplexFarkasOracle,
    budget: Budget,
) -> FamilyCounterexample:
    """Look for a run that takes no time, then for one in which each instance that can stop time is a witness.

    Last come the runs through broadcasts and universal guards, also with a witness that is alone in its start mode.
    """
    network = ViewNetwork(builder, members, is_anonymous=False)
    if not network.family or len(network.named) > MAX_WITNESSES:
        raise BudgetExceededError("the property refers to too many instances")
    if path := _find_path(network, (), (NO_DELAY,), oracle, budget):
        return FamilyCounterexample(members, (), None, path.paths, (path.bad_disjunct or ())[:-1])
    autonomous, starts = _plan_autonomy(network, oracle, budget), _group_other_instances(network, values)
    required = [witness for key, group in starts.items() if key not in autonomous for witness in group]
    if len(required) > MAX_WITNESSES:
        raise BudgetExceededError(f"over {MAX_WITNESSES} other instances can stop time")
    attempts = [(required, False)]
    if is_tested := not builder.obligation.dependencies.quantifying_automata.isdisjoint(members):
        attempts += [
            ([*required, *group], True) for key, group in starts.items() if key in autonomous and len(group) == 1
        ]
    if is_tested or any(jump.role == "receive" for template in network.family for jump in template.jumps):
        attempts.insert(1, (required, True))
    for witnesses, is_coupled in attempts:
        present = [key for key, group in starts.items() if not group or not set(group) <= set(witnesses)]
        modes = _close_modes(network.get_view(1), autonomous, present) if is_coupled else autonomous
        shift = len(witnesses) * len(network.family)
        strategies = {(index + shift, mode): autonomous[index, mode] for index, mode in modes}
        named = build_witness_network(builder, members, witnesses)
        if path := _find_path(named, strategies if is_coupled else (), (), oracle, budget):
            disjunct = path.bad_disjunct or ()
            return FamilyCounterexample(members, tuple(witnesses), strategies, path.paths, disjunct, is_coupled)
    raise BudgetExceededError("the witnesses reach no bad state")


def _group_other_instances(network: ViewNetwork, values: ParameterValues) -> dict[tuple[int, int], list[Witness]]:
    """Return the first instances that are not named, by automaton and start mode. Only a live array names any."""
    view, groups = network.get_view(1), dict[tuple[int, int], list[Witness]]()
    for index, template in enumerate(network.family, network.fixed_size):
        if (array := get_start_array(network, template)) is None or array not in values.floats:
            groups |= {(index, mode): [] for mode in view.get_start_modes(template, view.scopes[index])}
            continue
        for number, choice in enumerate(network.evaluator.template.parameters[array].choices):
            ranks = range(1, len(network.named) + MAX_WITNESSES + 2)
            elements = {rank: find_element(values.get_array(array), number, rank) for rank in ranks}
            if group := [(array, number, rank) for rank in ranks if elements[rank] not in (0, *network.named)]:
                groups[index, [mode.name for mode in template.modes].index(choice)] = group
    return groups


def _close_modes(view: View, strategies: ModeStrategies, start: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    """Return the modes of `strategies` that their exits, and broadcasts, lead to from `start`."""
    modes = [key for key in start if key in strategies]
    for index, mode in modes:
        exits = {exit_index for exits in strategies[index, mode] for exit_index in exits or ()}
        for jump_index, jump in enumerate(view.automata[index].outgoing_jumps[mode]):
            is_taken = jump_index in exits or is_broadcast(jump.label or "")
            if is_taken and (target := (index, jump.target)) in strategies and target not in modes:
                modes.append(target)  # It is a queue.
    return modes


def _find_path(
    network: ViewNetwork, other_modes: OtherModes, extra: Disjunct, oracle: SimplexFarkasOracle, budget: Budget
) -> AbstractPath | None:
    subnetwork, bad = isolate_named_instances(network, other_modes)

    def get_bad_states(modes: ModeMap) -> list[Disjunct]:
        return [(*disjunct, *extra) for disjunct in to_dnf(bad, modes)]

    return find_bad_path(subnetwork, get_bad_states, Precision(), oracle, budget)


def _plan_autonomy(network: ViewNetwork, oracle: SimplexFarkasOracle, budget: Budget) -> ModeStrategies:
    """Return strategies for the modes from which a generic instance lets time diverge without any other automaton."""
    view, strategies = network.get_view(1), dict[tuple[int, int], ProgressStrategy]()
    for index in range(network.fixed_size, len(view.automata)):
        planner = FamilyPlanner(network, view, [index], oracle, budget, is_alone=True)
        planned, jumps = planner.plan_strategies(), view.automata[index].outgoing_jumps
        for key in planned:
            closure, pending = {}, [key[1]]
            while pending:
                if (index, mode := pending.pop()) not in closure:
                    closure[index, mode] = planned[index, mode]
                    pending += [
                        jumps[mode][jump_index].target for exits in planned[index, mode] for jump_index in exits or ()
                    ]
            with suppress(BudgetExceededError):
                collector = ConditionCollector(oracle)
                if is_autonomous(network, index, closure, collector, budget):
                    for condition in collector.conditions:
                        if get_generic_indices(get_symbols(condition.value)):
                            view.evaluator.require_for_all(condition)
                    strategies |= closure
    return strategies
