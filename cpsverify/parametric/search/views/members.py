"""Chooses the automata that the views of an obligation include."""

from collections.abc import Iterator, Sequence

from cpsverify.kernel.parametric.obligations import Obligation
from cpsverify.model.expressions import Expression, ModeTest, Parameter, Variable, walk_expression
from cpsverify.model.template import AutomatonTemplate

MAX_WITNESSES = 3
"""The most instances that a property may name, and the most that a run may name besides."""


def _iter_nodes(automaton: AutomatonTemplate) -> Iterator[Expression]:
    roots = [automaton.initially, *(formula for mode in automaton.modes for formula in (mode.flow, mode.invariant))]
    for jump in automaton.jumps:
        roots += [
            jump.guard,
            *(bound for assignment in jump.assignments for bound in (assignment.low, assignment.high) if bound),
        ]
    return (node for root in roots for node in walk_expression(root))


def get_member_sets(obligation: Obligation) -> list[tuple[str, ...]]:
    """Return the clusters that `obligation` is about, and then all that can affect them, if those are more."""
    automata, dependencies = obligation.query.template.automata, obligation.dependencies

    def find_read(nodes: Iterator[Expression]) -> set[str]:
        names = set[str]()
        for node in nodes:
            if isinstance(node, Variable | ModeTest):
                names |= {node.owner.name} if node.owner else dependencies.writers.get(node.name, set())  # type: ignore[union-attr]
        return {member for name in names for member in dependencies.cluster_by_automaton[name].members}

    nearest = {*obligation.cluster.members} if obligation.cluster else find_read(walk_expression(obligation.bad))
    closure = set(nearest)
    while added := find_read(node for name in closure for node in _iter_nodes(automata[name])) - closure:
        closure |= added
    return list(
        dict.fromkeys([tuple([name for name in automata if name in members]) for members in (nearest, closure)])
    )


def has_hub(obligation: Obligation, members: Sequence[str]) -> bool:
    """Return whether repeated automata among `members` meet in events or shared variables, and not only pairwise."""
    automata, dependencies = obligation.query.template.automata, obligation.dependencies
    nodes = (node for name in members for node in _iter_nodes(automata[name]))
    read = {node.name for node in (*nodes, *walk_expression(obligation.bad)) if isinstance(node, Variable)}
    writers = {writer for name, names in dependencies.writers.items() if name in read for writer in names}
    return any(
        automata[name].index_ranges and (name in writers or not dependencies.cluster_by_automaton[name].ranges)
        for name in members
    )


def has_quantifier(obligation: Obligation, members: Sequence[str]) -> bool:
    """Return whether `members` include a repeated automaton, and one that tests all instances."""
    is_repeated = any(obligation.query.template.automata[name].index_ranges for name in members)
    return is_repeated and not obligation.dependencies.quantifying_automata.isdisjoint(members)


def reads_arrays(obligation: Obligation, members: Sequence[str]) -> bool:
    nodes = (node for name in members for node in _iter_nodes(obligation.query.template.automata[name]))
    return any(isinstance(node, Parameter) and node.index is not None for node in nodes)
