"""Groups the automata of a template into clusters, for any number of instances.

Automata are in one cluster if one can disable another's jump: they share an event, or one's invariant reads what the
other writes. If they have the same `each` and interact only at equal indices, the cluster is indexed too. Otherwise it
contains all their instances. Invariant: nothing outside a cluster can disable its jumps, except by changing what their
guards read.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from cpsverify.model.expressions import Aggregate, Expression, Index, Indexed, ModeTest, Variable, walk_expression
from cpsverify.model.template import AutomatonTemplate, IndexRanges, Template
from cpsverify.util.connected_components import find_connected_components


@dataclass(frozen=True)
class Cluster:
    """With `ranges`, one instance of every member per index. Without, all their instances."""

    members: tuple[str, ...]
    ranges: IndexRanges = ()


class DependencyAnalysis:
    """`writers` maps each shared variable to the automata that set it.

    `initial_clusters` have mutually independent initial states; the first holds only the shared variables.
    """

    def __init__(self, template: Template) -> None:
        self._automata = automata = template.automata
        self.writers: dict[str, set[str]] = {name: set() for name in template.variables}
        self._written_variables: set[tuple[str, str]] = set()
        for automaton in automata.values():
            for target in (assignment.target for jump in automaton.jumps for assignment in jump.assignments):
                if target.owner:
                    self._written_variables.add((target.owner.name, target.name))
                else:
                    self.writers[target.name].add(automaton.name)
        is_tied = any(owner for owner in _iter_owners(template.initially))
        self.has_independent_starts = not is_tied and all(map(_has_independent_start, automata.values()))
        if not self.has_independent_starts:
            self.clusters = self.initial_clusters = [Cluster(tuple(automata))]
        else:
            self.clusters = self._compute_clusters()
            self.initial_clusters = [
                Cluster(()),
                *(Cluster((name,), automaton_template.index_ranges) for name, automaton_template in automata.items()),
            ]
        self.cluster_by_automaton = {name: cluster for cluster in self.clusters for name in cluster.members}
        shared_writers = {name for names in self.writers.values() for name in names}
        self.quantifying_automata = {name for name, automaton in automata.items() if _has_quantifier(automaton)}
        """The automata with a guard that tests all instances, or any, of a repeated automaton."""
        self.has_hub = bool(self.quantifying_automata) or any(
            automaton.index_ranges and (name in shared_writers or not self.cluster_by_automaton[name].ranges)
            for name, automaton in automata.items()
        )
        """Whether all instances of a repeated automaton can meet in events, a shared variable or a quantifier."""

    def _compute_clusters(self) -> list[Cluster]:
        dependencies = [
            dependency for automaton in self._automata.values() for dependency in self._iter_dependencies(automaton)
        ]
        misaligned = {names[0] for names, is_aligned in dependencies if not is_aligned}
        clusters = []
        for group in find_connected_components(self._automata, [names for names, _ in dependencies]):
            members = tuple([name for name in self._automata if name in group])
            ranges = self._automata[members[0]].index_ranges
            has_same_ranges = all(self._automata[name].index_ranges == ranges for name in members)
            clusters.append(Cluster(members, ranges if has_same_ranges and misaligned.isdisjoint(members) else ()))
        return clusters

    def _iter_dependencies(self, automaton: AutomatonTemplate) -> Iterator[tuple[list[str], bool]]:
        """Yield (names, is_aligned): `automaton` and those it depends on, and whether only at equal indices."""
        name = automaton.name
        for event in (jump.event for jump in automaton.jumps if jump.event):
            others = [
                other.name
                for other in self._automata.values()
                if any(jump.event and jump.event.name == event.name for jump in other.jumps)
            ]
            yield [name, *others], _has_same_indices(automaton, event)
        for node in (node for mode in automaton.modes for node in walk_expression(mode.invariant)):
            if not isinstance(node, Variable):
                continue
            if node.owner is None:
                if writers := self.writers.get(node.name):
                    yield [name, *writers], False
                continue
            other, is_aligned = self._automata[node.owner.name], _has_same_indices(automaton, node.owner)
            # In one cluster with the automata whose variables it reads, an automaton may rely on their rate bounds.
            if (other.name, node.name) in self._written_variables or (
                is_aligned and other.index_ranges == automaton.index_ranges
            ):
                yield [name, other.name], is_aligned


def _has_quantifier(automaton: AutomatonTemplate) -> bool:
    nodes = (node for jump in automaton.jumps for node in walk_expression(jump.guard))
    return any(
        isinstance(node, Aggregate) and any(owner and owner.indices for owner in _iter_owners(node)) for node in nodes
    )


def _has_same_indices(automaton: AutomatonTemplate, node: Indexed) -> bool:
    return node.indices == tuple([Index(index_range.name) for index_range in automaton.index_ranges])


def _iter_owners(expression: Expression) -> Iterable[Indexed | None]:
    return (node.owner for node in walk_expression(expression) if isinstance(node, Variable | ModeTest))


def _has_independent_start(automaton: AutomatonTemplate) -> bool:
    return all(
        owner and owner.name == automaton.name and _has_same_indices(automaton, owner)
        for owner in _iter_owners(automaton.initially)
    )
