"""Checks parametric certificates that a subnetwork's bad states are unreachable, or reachable.

Unreachability takes an inductive invariant per component: nodes with constraints, and for every step out of a
node the node whose constraints it implies. Reachability takes a path of steps per component. Both reduce to
(in)feasibility claims, which hold wherever the collected conditions do.
"""

from collections.abc import Callable, Mapping, Sequence
from itertools import product
from typing import NamedTuple

from cpsverify.kernel.parametric.farkas import ConditionCollector, require
from cpsverify.kernel.parametric.projection import check_projection
from cpsverify.kernel.parametric.subnetwork import (
    Disjunct,
    IndependentComponent,
    ModeMap,
    Premise,
    Subnetwork,
    rename_parametric,
    split_equalities,
)
from cpsverify.model.linear import EQ, LE, LT, LinearConstraint, negate_constraint
from cpsverify.model.network import TIME, Location

BadStates = Callable[[ModeMap], Sequence[Disjunct]]
"""Maps the modes of all automata to the bad states, in DNF."""

EdgeKey = tuple[int | None, int]
"""A node index, or None for the initial steps, and the index of an outgoing step."""


class InvariantNode(NamedTuple):
    location: Location
    constraints: tuple[LinearConstraint, ...]


class InvariantGraph(NamedTuple):
    """A step that is not in `edges` is claimed to be infeasible."""

    nodes: Sequence[InvariantNode]
    edges: Mapping[EdgeKey, int]


def negate_after_step(constraint: LinearConstraint, final_names: Mapping[str, str]) -> LinearConstraint:
    """Return the constraint that `constraint` is false at the end of a step."""
    (negation,) = negate_constraint(rename_parametric(constraint, final_names.__getitem__))
    return negation


def merge_locations(components: Sequence[IndependentComponent], locations: Sequence[Location]) -> dict[int, int]:
    return {
        index: mode
        for component, location in zip(components, locations, strict=True)
        for index, mode in component.to_mode_map(location).items()
    }


def check_unreachable(
    components: Sequence[IndependentComponent],
    graphs: Sequence[InvariantGraph],
    get_bad_states: BadStates,
    collector: ConditionCollector,
) -> None:
    """Raise CertificateError unless `graphs` show that no bad state is reachable."""
    message = "the invariant is not inductive, or does not exclude the bad states"
    for component, graph in zip(components, graphs, strict=True):
        require(_is_inductive(component, graph, collector), message)
    for nodes in product(*(dict.fromkeys(graph.nodes) for graph in graphs)):
        invariant = [constraint for node in nodes for constraint in node.constraints]
        for disjunct in get_bad_states(merge_locations(components, [node.location for node in nodes])):
            require(collector.check_infeasible([*invariant, *disjunct]), message)


def _is_inductive(component: IndependentComponent, graph: InvariantGraph, collector: ConditionCollector) -> bool:
    facts = [constraint for node in graph.nodes for constraint in node.constraints]
    if not all(
        (relation is LE or relation is LT) and dict(terms).keys() <= component.variables.keys()
        for terms, relation, _ in facts
    ):
        return False
    sources = [(None, None, ()), *((index, node.location, node.constraints) for index, node in enumerate(graph.nodes))]
    for node_index, location, invariant in sources:
        for step_index, step in enumerate(component.get_steps(location)):
            constraints = [*invariant, *(constraint for _, constraint in step.premises)]
            if (node_index, step_index) not in graph.edges:
                is_valid = collector.check_infeasible(constraints)
            else:
                target = graph.nodes[graph.edges[node_index, step_index]]
                goals = (negate_after_step(constraint, step.final_names) for constraint in target.constraints)
                is_valid = target.location == step.target and all(
                    collector.check_infeasible([*constraints, goal]) for goal in goals
                )
            if not is_valid:
                return False
    return True


def encode_paths(
    components: Sequence[IndependentComponent], paths: Sequence[Sequence[int]], final_condition: Disjunct
) -> tuple[list[Premise], ModeMap]:
    """Return the premises of a run along `paths` to `final_condition`, and its final modes."""
    premises: list[Premise] = []
    final_names: dict[str, str] = {}
    locations = []
    for component_index, (component, path) in enumerate(zip(components, paths, strict=True)):
        location, names = _encode_path(component, path, f"#{component_index}", premises)
        if TIME in final_names:
            equal_time = LinearConstraint(tuple(sorted([(final_names[TIME], 1), (names[TIME], -1)])), EQ, 0)
            premises += [(None, constraint) for constraint in split_equalities([equal_time])]
        final_names |= names
        locations.append(location)
    premises += [
        (None, rename_parametric(constraint, lambda name: final_names.get(name, name)))
        for constraint in final_condition
    ]
    return premises, merge_locations(components, locations)


def _encode_path(
    component: IndependentComponent, path: Sequence[int], tag: str, premises: list[Premise]
) -> tuple[Location, dict[str, str]]:
    location: Location | None = None
    names: dict[str, str] = {}
    for depth, index in enumerate(path):
        step = component.get_steps(location)[index]

        def rename_variable(name: str, names: Mapping[str, str] = names, suffix: str = f"{tag}.{depth}") -> str:
            return names.get(name) or name + suffix

        premises += [(origin, rename_parametric(constraint, rename_variable)) for origin, constraint in step.premises]
        location, names = step.target, {name: rename_variable(end) for name, end in step.final_names.items()}
    assert location is not None
    return location, names


def check_reachable(
    subnetwork: Subnetwork, paths: Sequence[Sequence[int]], final_condition: Disjunct, collector: ConditionCollector
) -> ModeMap:
    """Return the final modes of the run along `paths`. Raises CertificateError unless it is feasible."""
    subnetwork.require_closed()
    premises, modes = encode_paths(subnetwork.components, paths, final_condition)
    require(check_projection([constraint for _, constraint in premises], collector), "the counterexample is infeasible")
    return modes
