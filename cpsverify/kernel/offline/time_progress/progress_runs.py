"""Computes the states from which a proposed path lets time progress, by exact preimages along it."""

from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction
from itertools import accumulate
from typing import NamedTuple

from cpsverify.arithmetic.polyhedra import make_polyhedron, project_constraints
from cpsverify.kernel.errors import CertificateError
from cpsverify.model.linear import EQ, LE, LinearConstraint, make_constraint, to_primed
from cpsverify.model.network import TIME, Automaton, Location, Mode, Network, Path
from cpsverify.semantics.polyhedral import PolyhedralSemantics
from cpsverify.semantics.transitions import get_target_location
from cpsverify.util.budget import Budget

ELAPSED = "@elapsed"


class ProgressRun(NamedTuple):
    """A `path` of the network that `add_timer` returns for `duration`, which ends in the target at `target_index`."""

    path: Path
    duration: Fraction
    target_index: int


def add_timer(network: Network, duration: Fraction) -> tuple[Network, list[LinearConstraint]]:
    """Return `network` with a clock ELAPSED, and the targets: `duration` has elapsed, or the horizon is reached."""
    rate, limit = make_constraint({to_primed(ELAPSED): 1}, EQ, 1), make_constraint({ELAPSED: 1}, LE, duration)
    timer = Automaton("@timer", (Mode("counting", (rate,), (limit,)),), (), (0,))
    targets = [make_constraint({ELAPSED: -1}, LE, -duration)]
    if network.horizon is not None:
        targets.append(make_constraint({TIME: -1}, LE, -network.horizon))
    return replace(network, automata=(*network.automata, timer), variables=(*network.variables, ELAPSED)), targets


def iter_progress_regions(
    network: Network, run: ProgressRun, budget: Budget
) -> Iterator[tuple[Location, tuple[LinearConstraint, ...]]]:
    """Yield regions from whose states a suffix of `run` reaches its target. Raises CertificateError."""
    if run.duration <= 0:
        raise CertificateError("the duration of a progress run is not positive")
    timed_network, targets = add_timer(network, run.duration)
    semantics, steps = PolyhedralSemantics(timed_network), list(run.path.steps)
    locations = list(accumulate(steps, get_target_location, initial=run.path.start))
    location = locations.pop()
    regions = list(filter(None, [make_polyhedron([targets[run.target_index], *semantics.get_invariant(location)])]))
    while True:
        regions = [source for end in regions for source in semantics.compute_delay_preimage(location, end, budget)]
        for region in regions:
            started = [*region.constraints, make_constraint({ELAPSED: 1}, EQ, 0)]
            if projection := project_constraints(started, [ELAPSED], budget):
                yield location[:-1], projection.constraints
        if not steps:
            return
        location, step = locations.pop(), steps.pop()
        if step not in semantics.iter_steps(location):
            raise CertificateError("a progress run has a step that the network does not have")
        regions = [source for end in regions for source in semantics.compute_step_preimage(location, end, step, budget)]
