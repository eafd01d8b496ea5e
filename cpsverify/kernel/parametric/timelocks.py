"""Checks that time cannot diverge from some states of a subnetwork, by an invariant of the runs that start there."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from cpsverify.arithmetic.polynomial import make_parametric_constraint
from cpsverify.kernel.errors import CertificateError
from cpsverify.kernel.parametric.farkas import ConditionCollector, require
from cpsverify.kernel.parametric.reachability import BadStates, InvariantGraph, check_unreachable
from cpsverify.kernel.parametric.subnetwork import Disjunct, ModeMap, Subnetwork
from cpsverify.model.linear import EQ, LE, LT, LinearConstraint
from cpsverify.model.network import TIME

_START_TIME = "@start"
_TIME_PASSES = LinearConstraint(((_START_TIME, 1), (TIME, -1)), LT, 0)


class Timelock(NamedTuple):
    """`graphs` show that at most `max_delay` passes, or if that is None, that no run reaches the horizon."""

    graphs: Sequence[InvariantGraph]
    max_delay: int | None


def check_timelock(
    subnetwork: Subnetwork, modes: ModeMap, disjunct: Disjunct, timelock: Timelock, collector: ConditionCollector
) -> None:
    """Raise CertificateError unless `timelock` holds from each state with `modes` and `disjunct`."""
    (graphs, max_delay), horizon = timelock, subnetwork.horizon
    if horizon is not None and max_delay is not None:
        is_early = make_parametric_constraint({TIME: 1}, LT, horizon) in disjunct
        require(is_early and not max_delay, "the timelock may be past the horizon")
    restarted, divergent = restart_subnetwork(subnetwork, modes, disjunct), get_divergent_states(subnetwork, max_delay)
    check_unreachable(restarted.components, graphs, divergent, collector)


def restart_subnetwork(subnetwork: Subnetwork, modes: ModeMap, disjunct: Disjunct) -> Subnetwork:
    """Return `subnetwork` with the initial states `modes` and `disjunct`, and a variable for the start time."""
    owner, variables = next(iter(subnetwork.local_variables.items()))
    return replace(
        subnetwork,
        automata={index: replace(automaton, start=(modes[index],)) for index, automaton in subnetwork.automata.items()},
        local_variables={**subnetwork.local_variables, owner: (*variables, _START_TIME)},
        discrete=subnetwork.discrete | {_START_TIME},
        initially=(*disjunct, _TIME_PASSES._replace(relation=EQ)),
    )


def get_divergent_states(subnetwork: Subnetwork, max_delay: int | None) -> BadStates:
    """Return the states in which, after a restart, over `max_delay` has passed; or else those at the horizon."""
    if max_delay is not None:
        require(max_delay >= 0, "a delay is negative")
        return lambda _: [(_TIME_PASSES._replace(bound=-max_delay),)]
    if (horizon := subnetwork.horizon) is None:
        raise CertificateError("the model has no horizon")
    return lambda _: [(make_parametric_constraint({TIME: -1}, LE, -horizon),)]
