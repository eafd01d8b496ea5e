"""Finds a run along a long path in linear time and memory: exact images forward, then one point of each backward.

The solver's tableau for a whole path fills in, so that its memory is quadratic in the number of steps.
"""

from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction

from cpsverify.arithmetic.polyhedra import Polyhedron, intersect_formula
from cpsverify.kernel.offline.hybrid_trace import Run
from cpsverify.model.linear import EQ, Formula, make_constraint, substitute_location
from cpsverify.model.network import TIME, Location, Network, Path, Step
from cpsverify.model.results import State
from cpsverify.semantics.polyhedral import PolyhedralSemantics
from cpsverify.semantics.transitions import get_target_location
from cpsverify.util.budget import Budget

type _Point = Mapping[str, Fraction]


def sample_run(network: Network, path: Path, bad: Formula, budget: Budget) -> Run | None:
    """Return an unchecked run that takes the steps of `path` in their order and ends in `bad`, if there is one."""
    semantics, location = PolyhedralSemantics(network), path.start
    entries = [region for start, region in semantics.iter_initial_regions(budget) if start == location]
    stages: list[tuple[Step, Location, list[Polyhedron], list[Polyhedron]]] = []
    for step in [(), *path.steps]:
        if step:
            exits = stages[-1][-1]
            entries = [image for end in exits for image in semantics.compute_step_image(location, end, step, budget)]
            location = get_target_location(location, step)
        exits = [image for entry in entries for image in semantics.compute_delay_image(location, entry, budget)]
        stages.append((step, location, entries, exits))

    def pick_point(regions: Sequence[Polyhedron], others: Iterable[Polyhedron]) -> _Point:
        common = next(
            filter(None, (region.intersect_with(other.constraints) for other in others for region in regions))
        )
        values = common.get_point()
        return {name: values.get(name, Fraction(0)) for name in (TIME, *network.variables)}

    def to_region(point: _Point) -> Polyhedron:
        return Polyhedron(tuple([make_constraint({name: 1}, EQ, value) for name, value in point.items()]))

    def to_state(location: Location, point: _Point) -> State:
        modes = {
            automaton.name: automaton.modes[mode].name
            for automaton, mode in zip(network.automata, location, strict=True)
        }
        return State(point[TIME], modes, {name: point[name] for name in network.variables})

    local_bad = substitute_location(bad, location)
    if not (targets := [piece for end in exits for piece in intersect_formula(end, local_bad, budget)]):
        return None
    states, steps = list[State](), list[Step]()
    while stages:
        step, location, entries, exits = stages.pop()
        end = pick_point(exits, targets)
        start = pick_point(entries, semantics.compute_delay_preimage(location, to_region(end), budget))
        if start != end:
            states.append(to_state(location, end))
            steps.append(())
        states.append(to_state(location, start))
        if step:
            steps.append(step)
            targets = semantics.compute_step_preimage(stages[-1][1], to_region(start), step, budget)
    return Run(tuple(reversed(states)), tuple(reversed(steps)))
