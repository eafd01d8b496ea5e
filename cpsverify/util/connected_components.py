"""Connected components of a hypergraph."""

from collections.abc import Hashable, Iterable

from cpsverify.util.graphs import find_sccs


def find_connected_components[Node: Hashable](
    nodes: Iterable[Node], hyperedges: Iterable[Iterable[Node]]
) -> list[list[Node]]:
    """Return the finest partition of `nodes` in which each hyperedge lies within one block."""
    neighbours: dict[Node, list[Node]] = {node: [] for node in nodes}
    for hyperedge in map(list, hyperedges):
        for other in hyperedge[1:]:
            neighbours[hyperedge[0]].append(other)
            neighbours[other].append(hyperedge[0])
    return list(find_sccs(neighbours, neighbours.__getitem__))
