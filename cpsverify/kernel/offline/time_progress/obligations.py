"""Reduces the property `keeps_running` to reachability queries for any engine.

Model errors (an empty flow, a `set` with LO > HI) must be unreachable. So must the candidates of `timelock`,
unless each reachable one has a progress run. That suffices: a run that follows the strategy, and takes a
progress run at each candidate, gains a fixed time with each, or eventually meets no more candidates.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from cpsverify.arithmetic.polyhedra import make_polyhedron
from cpsverify.kernel.offline.time_progress.enabledness import EnablednessAnalysis, make_mode_test
from cpsverify.kernel.offline.time_progress.timelock import TimelockAnalysis
from cpsverify.model.linear import FALSE, Formula, make_and, make_or
from cpsverify.model.network import Network
from cpsverify.model.results import KEEPS_RUNNING
from cpsverify.semantics.components import Component
from cpsverify.semantics.slicing import Slicer
from cpsverify.util.budget import Budget


class ProgressObligation(NamedTuple):
    """States of a component that must be unreachable: timelock candidates if `error_message` is empty."""

    component: Component
    bad: Formula
    error_message: str = ""


def compute_obligations(
    slicer: Slicer, components: Sequence[Component], budget: Budget
) -> dict[str, ProgressObligation]:
    """Return the obligations by name. No property can have such a name."""
    network, enabledness = slicer.network, EnablednessAnalysis(slicer, budget)
    analysis = TimelockAnalysis(network, enabledness, budget)
    obligations = [
        obligation
        for component in components
        for index, candidates in analysis.find_candidates(component.automata).items()
        for obligation in (
            *_iter_error_obligations(network, enabledness, component, index),
            ProgressObligation(component, candidates),
        )
        if obligation.bad != FALSE
    ]
    return {f"{KEEPS_RUNNING}#{index}": obligation for index, obligation in enumerate(obligations, 1)}


def _iter_error_obligations(
    network: Network, enabledness: EnablednessAnalysis, component: Component, index: int
) -> Iterator[ProgressObligation]:
    automaton = network.automata[index]
    for mode_index, mode in enumerate(automaton.modes):
        qualified_mode = f"{automaton.name}.{mode.name}"
        if make_polyhedron(mode.flow) is None:
            yield ProgressObligation(
                component, make_mode_test(index, mode_index), f"no rates satisfy the flow of {qualified_mode}"
            )
        for jump in automaton.outgoing_jumps[mode_index]:
            bad = (
                make_and([make_or(jump.empty_if), enabledness.get_joint_guard(index, jump)]) if jump.empty_if else FALSE
            )
            if bad != FALSE and enabledness.may_hold(index, mode_index, bad):
                target = automaton.modes[jump.target].name
                yield ProgressObligation(
                    component, bad, f"the jump from {qualified_mode} to {target} has a `set` with LO > HI"
                )
