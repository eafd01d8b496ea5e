"""Symmetry reduction over identical automata (Ip and Dill, 1996): a cube represents its orbit.

The network and its goals become a labelled graph. Colour refinement (Weisfeiler and Leman) groups the
indistinguishable automata; a swap or a rotation of a group is then extended to modes, values and variables by
matching colours. The orbits are part of the invariant, so an invalid symmetry fails the certificate check.
"""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

from cpsverify.engines.hybrid.backward.bitmask_domain import BitmaskLayout, Cube, iter_set_bits
from cpsverify.engines.hybrid.backward.transitions import BitmaskTransitions
from cpsverify.model.linear import LinearConstraint, rename_variables, to_inequalities, to_unprimed
from cpsverify.model.network import TIME
from cpsverify.util.budget import Budget


class Symmetry(NamedTuple):
    """A permutation of bit indices and variable names."""

    full_mask: int
    bit_permutation: Mapping[int, int]
    names: Mapping[str, str]

    def permute_cube(self, cube: Cube) -> Cube:
        forbidden = sum(
            [1 << self.bit_permutation[bit_index] for bit_index in iter_set_bits(self.full_mask ^ cube.mask)]
        )
        constraints = [rename_variables(constraint, self.names.__getitem__) for constraint in cube.constraints]
        return Cube(self.full_mask ^ forbidden, tuple(sorted(constraints)))


def compute_orbit(cube: Cube, symmetries: Sequence[Symmetry], budget: Budget) -> list[Cube]:
    orbit, seen = [cube], {cube}
    for member in orbit:
        budget.charge_work(len(symmetries) * (1 + len(cube.constraints)) / 20)
        for symmetry in symmetries:
            if (image := symmetry.permute_cube(member)) not in seen:
                seen.add(image)
                orbit.append(image)
    return orbit


class _Graph:
    """Nodes are integers. Colours and edge labels are hashes."""

    def __init__(self, transitions: BitmaskTransitions, goals: Sequence[Cube]) -> None:
        self.colours: list[int] = []
        self.edges: list[list[tuple[int, int]]] = []
        self._layout: BitmaskLayout = transitions.layout
        network, layout = transitions.network, transitions.layout
        self.slot_nodes = [
            self._add_node("slot", index < layout.automaton_count) for index in range(len(layout.fields))
        ]
        self.bit_nodes = {bit_index: self._add_node("value") for bit_index in iter_set_bits(layout.full_mask)}
        self.variable_nodes = {name: self._add_node(name in network.discrete) for name in network.variables}
        self.variable_nodes[TIME] = self._add_node("time")
        for bit_index, node in self.bit_nodes.items():
            self._add_edges(node, "of", [self.slot_nodes[layout.slot_by_bit[bit_index]]])
        for index, automaton in enumerate(network.automata):
            for bit_index, mode in enumerate(automaton.modes):
                node = self.bit_nodes[layout.offsets[index] + bit_index]
                self.colours[node] = hash(("mode", mode.urgent))
                self._add_constraints(node, (*mode.flow, *mode.invariant))
        for kind, cubes in (("initial", transitions.initial), ("goal", goals)):
            for cube in cubes:
                self._add_cube(self._add_node(kind), cube)
        for action_groups in transitions.actions:
            action = self._add_node("action")
            for group in (group for groups in action_groups for group in groups):
                node, effect = self._add_node("move"), group.effect
                self._add_edges(node, "in", [action])
                self._add_cube(node, Cube(effect.guard_mask, effect.constraints))
                self._add_edges(
                    node, "sets", [self.bit_nodes[bit_index] for bit_index in iter_set_bits(effect.assigned_bits)]
                )
                self._add_edges(node, "writes", [self.variable_nodes[name] for name in effect.writes])
                for source, target, _ in group.edges:
                    edge = self._add_node("edge")
                    self._add_edges(edge, "does", [node])
                    self._add_edges(edge, "from", [self.bit_nodes[source.bit_length() - 1]])
                    self._add_edges(edge, "to", [self.bit_nodes[target.bit_length() - 1]])

    def _add_node(self, *attributes: Hashable) -> int:
        self.colours.append(hash(repr(attributes)))
        self.edges.append([])
        return len(self.edges) - 1

    def _add_edges(self, node: int, label: str, others: Iterable[int]) -> None:
        for other in others:
            self.edges[node].append((hash(label), other))
            self.edges[other].append((hash(label), node))

    def _add_cube(self, node: int, cube: Cube) -> None:
        self._add_edges(
            node,
            "forbids",
            [self.bit_nodes[bit_index] for bit_index in iter_set_bits(self._layout.full_mask ^ cube.mask)],
        )
        self._add_constraints(node, cube.constraints)

    def _add_constraints(self, node: int, constraints: Iterable[LinearConstraint]) -> None:
        for terms, relation, bound in (
            inequality for constraint in constraints for inequality in to_inequalities(constraint)
        ):
            if not any(name in self._layout.variable_domains for name, _ in terms):
                constraint = self._add_node(relation, bound)
                self._add_edges(node, "has", [constraint])
                for name, weight in terms:
                    variable = to_unprimed(name)
                    self._add_edges(constraint, f"{weight} {name == variable}", [self.variable_nodes[variable]])

    def refine_colours(self, colours: list[int], marked: Sequence[int], budget: Budget) -> list[int]:
        """Return the stable colouring after giving each `marked` node a unique colour."""
        colours = list(colours)
        for rank, node in enumerate(marked):
            colours[node] = hash((colours[node], rank))
        count = 0
        while count < (count := len(set(colours))):
            budget.charge_work(len(colours) / 50)
            colours = [
                hash((colour, *sorted([label ^ colours[other] for label, other in edges])))
                for colour, edges in zip(colours, self.edges, strict=True)
            ]
        return colours


def _match_by_colour(nodes: Iterable[int], before: list[int], after: list[int]) -> dict[int, int]:
    """Map `nodes` from the colouring `before` to `after`. Nodes of equal colour are matched in order."""
    nodes = list(nodes)
    return dict(zip(sorted(nodes, key=before.__getitem__), sorted(nodes, key=after.__getitem__), strict=True))


def find_symmetries(transitions: BitmaskTransitions, goals: Sequence[Cube], budget: Budget) -> list[Symmetry]:
    """Return generators of permutations that preserve the initial states, the steps and the goals."""
    graph = _Graph(transitions, goals)
    stable = graph.refine_colours(graph.colours, (), budget)
    groups: dict[int, list[int]] = {}
    for node in graph.slot_nodes[: transitions.layout.automaton_count]:
        groups.setdefault(stable[node], []).append(node)
    bit_index_of = {node: bit_index for bit_index, node in graph.bit_nodes.items()}
    name_of = {node: name for name, node in graph.variable_nodes.items()}
    generators = []
    for first, second, *remaining in (group for group in groups.values() if len(group) > 1):
        before = graph.refine_colours(stable, [first, second, *remaining], budget)
        for order in dict.fromkeys([(second, first, *remaining), (second, *remaining, first)]):
            after = graph.refine_colours(stable, order, budget)
            if Counter(before) == Counter(after):
                bit_permutation = {
                    bit_index_of[a]: bit_index_of[b] for a, b in _match_by_colour(bit_index_of, before, after).items()
                }
                names = {name_of[a]: name_of[b] for a, b in _match_by_colour(name_of, before, after).items()}
                generators.append(Symmetry(transitions.layout.full_mask, bit_permutation, names))
    return generators
