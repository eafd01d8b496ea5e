"""Extends a path of some components to a run of the full network, by finding runs of the others."""

from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

from cpsverify.arithmetic.polyhedra import project_constraints
from cpsverify.engines.hybrid.decomposition import Decomposition, SharedForwardSearch
from cpsverify.engines.hybrid.forward.reachability import ForwardReachability
from cpsverify.engines.hybrid.trace.path_encoding import concretize_path
from cpsverify.kernel.errors import CertificateError
from cpsverify.kernel.offline.hybrid_trace import Run
from cpsverify.kernel.offline.proof import Proof
from cpsverify.model.linear import EQ, Formula, LinearConstraint, make_and, make_constraint, make_or
from cpsverify.model.network import TIME, Path, Step
from cpsverify.semantics.components import Component
from cpsverify.semantics.polyhedral import get_constraint_variables
from cpsverify.semantics.slicing import Slice
from cpsverify.util.budget import Budget


class BlockingComponent(NamedTuple):
    """Another component cannot reach the path's final time and constants.

    `reached` has those that it reaches: within the jump bound or, with a `proof` of its states, in any run.
    """

    reached: Formula
    proof: Proof | None


def merge_paths(slice_paths: Iterable[tuple[Slice, Path]], target_slice: Slice | None = None) -> Path:
    """Merge paths of disjoint components into one path of `target_slice`, or of the full network if None."""
    modes: dict[int, int] = {}
    steps: list[Step] = []
    for network_slice, path in slice_paths:
        modes.update(zip(network_slice.retained, path.start, strict=True))
        steps += map(network_slice.lift_step, path.steps)
    start = tuple([modes[index] for index in sorted(modes)])
    return Path(start, tuple(steps if target_slice is None else map(target_slice.lower_step, steps)))


def _find_paths(
    decomposition: Decomposition, components: Sequence[Component], path: Path, bad: Formula, budget: Budget
) -> tuple[Run, list[tuple[Slice, Path]], dict[str, Fraction]] | BlockingComponent | None:
    """Return a run along `path`, `path` with one for each other component, and the final time and constants."""
    core_slice = decomposition.slice_components(components)
    run = concretize_path(core_slice.network, path, core_slice.weaken_formula(bad), budget.create_child())
    if run is None:
        return None
    final_state = run.states[-1]
    fixed = {
        TIME: final_state.time,
        **{name: final_state.values[name] for component in components for name in component.constants},
    }
    slice_paths = [(core_slice, path)]
    for component in decomposition.components:
        if component not in components:
            shared = {TIME, *component.constants}
            search = decomposition.get_forward_search(
                decomposition.slice_components([component]), exact_variables=shared
            )
            if (component_path := _find_path_to_values(search.reachability, shared, fixed, budget)) is None:
                return _summarize_blocking(decomposition, search, shared, budget.create_child())
            slice_paths.append((search.slice, component_path))
    return run, slice_paths, fixed


def can_complete_run(
    decomposition: Decomposition, components: Sequence[Component], path: Path, bad: Formula, budget: Budget
) -> bool:
    """Return whether `complete_run` has a run, by replaying each component's alone. That takes linear time."""
    result = _find_paths(decomposition, components, path, bad, budget)
    if result is None or isinstance(result, BlockingComponent):
        return False
    _, (_, *slice_paths), fixed = result
    for network_slice, slice_path in slice_paths:
        values = {name: fixed[name] for name in (TIME, *network_slice.network.variables) if name in fixed}
        if not concretize_path(
            network_slice.network, slice_path, make_and(make_equalities(values)), budget.create_child()
        ):
            raise CertificateError("a component's path does not reach the final time")
    return True


def complete_run(
    decomposition: Decomposition, components: Sequence[Component], path: Path, bad: Formula, budget: Budget
) -> Run | BlockingComponent | None:
    """Extend `path`, a path of the slice of `components`. None if it cannot end in `bad` even there."""
    result = _find_paths(decomposition, components, path, bad, budget)
    if result is None or isinstance(result, BlockingComponent):
        return result
    core_run, slice_paths, fixed = result
    if len(slice_paths) == 1 and slice_paths[0][0].network.automata == decomposition.network.automata:
        return core_run
    run = concretize_path(
        decomposition.network, merge_paths(slice_paths), make_and([bad, *make_equalities(fixed)]), budget.create_child()
    )
    if run is None:
        raise CertificateError("the components' runs do not compose into a run of the network")
    return run


def make_equalities(values: Mapping[str, Fraction]) -> list[LinearConstraint]:
    return [make_constraint({name: 1}, EQ, value) for name, value in values.items()]


def _find_path_to_values(
    reachability: ForwardReachability, shared: set[str], fixed: dict[str, Fraction], budget: Budget
) -> Path | None:
    """Return a path to the `fixed` values, and add values for the other `shared` names to `fixed`."""
    goal = make_equalities({name: fixed[name] for name in shared if name in fixed})
    for node in reachability.iter_nodes(budget):
        if intersection := node.region.intersect_with(goal):
            point = intersection.get_point()
            fixed.update({name: point.get(name, Fraction(0)) for name in shared})
            return node.build_path()
    return None


def _summarize_blocking(
    decomposition: Decomposition, search: SharedForwardSearch, shared: set[str], budget: Budget
) -> BlockingComponent:
    regions = [node.region.constraints for node in search.reachability.nodes]
    projections = (
        project_constraints(constraints, get_constraint_variables(constraints) - shared, budget)
        for constraints in regions
    )
    reached = make_or({make_and(projection.constraints): None for projection in projections if projection})
    return BlockingComponent(reached, decomposition.prove_reachable_set(search, budget))
