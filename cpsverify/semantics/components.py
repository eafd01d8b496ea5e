"""Partitions a network into clusters and into independent components.

A *cluster* has the automata that share a variable or test each other's modes, so that their jumps must be
interleaved. A *component* also includes those that synchronize on a label or share an initial constraint.
Components share only time and constants.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from cpsverify.semantics.slicing import Slicer, Support
from cpsverify.util.connected_components import find_connected_components


@dataclass(frozen=True, eq=False, slots=True)
class Component:
    """A cluster or component. They partition the automata and mutable variables, but may share constants."""

    automata: tuple[int, ...]
    variables: frozenset[str]
    constants: frozenset[str]


def _partition_network(slicer: Slicer, dependencies: list[Support]) -> list[Component]:
    network = slicer.network
    constants = [name for name in network.variables if slicer.is_constant(name)]
    constant_set = frozenset(constants)
    constant_groups = find_connected_components(
        constants, (support.variables & constant_set for _, support in slicer.initial_conjuncts)
    )
    group_of = {name: constant_group for constant_group in constant_groups for name in constant_group}
    dependencies = [
        *(
            Support(automaton_support.variables, automaton_support.automata | {i})
            for i, automaton_support in enumerate(slicer.supports)
        ),
        *dependencies,
    ]
    members: list[int | str] = [
        *range(len(network.automata)),
        *(v for v in network.variables if v not in constant_set),
    ]
    hyperedges: list[list[int | str]] = [
        [*dependency.automata, *(dependency.variables - constant_set)] for dependency in dependencies
    ]
    reads: dict[int | str, set[str]] = {}
    for dependency, hyperedge in zip(dependencies, hyperedges, strict=True):
        if hyperedge:
            reads.setdefault(hyperedge[0], set()).update(dependency.variables & constant_set)
    components = [
        Component(
            tuple(sorted(member for member in group if isinstance(member, int))),
            frozenset(member for member in group if isinstance(member, str)),
            frozenset().union(*(group_of[name] for member in group for name in reads.get(member, ()))),
        )
        for group in find_connected_components(members, hyperedges)
    ]
    # Even a network with no automaton needs a timeline.
    if (unused := constant_set.difference(*(component.constants for component in components))) or not components:
        components.append(Component((), frozenset(), unused))
    return components


def find_clusters(slicer: Slicer) -> list[Component]:
    return _partition_network(slicer, [])


def find_components(slicer: Slicer) -> list[Component]:
    events = [Support(frozenset(), frozenset(indices)) for indices in slicer.network.automata_by_label.values()]
    return _partition_network(slicer, [*events, *(support for _, support in slicer.initial_conjuncts)])


def index_components(components: Iterable[Component]) -> dict[int | str, Component]:
    """Map each automaton index and variable name to a component that contains it."""
    component_of: dict[int | str, Component] = {}
    for component in components:
        members: list[int | str] = [*component.automata, *component.variables, *component.constants]
        for member in members:
            component_of.setdefault(member, component)
    return component_of
