"""Proves that a set of exit jumps is non-Zeno, by repeatedly removing those that no Zeno run repeats.

The jumps that recur in a Zeno run form cycles in each automaton, and each joint one has recurring partners.
None requires a quantity to change by a fixed amount between its occurrences, as rates are bounded.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction

from cpsverify.arithmetic.polyhedra import Polyhedron
from cpsverify.kernel.offline.time_progress.enabledness import to_post_state
from cpsverify.model.linear import LE, LinearConstraint, make_integer_constraint, to_inequalities
from cpsverify.model.network import Jump, Network
from cpsverify.util.budget import Budget
from cpsverify.util.graphs import find_sccs


@dataclass(frozen=True, eq=False)
class ExitJump:
    """A jump from `region`, triggered by `urgency` or, if that is None, by a synchronizing automaton.

    `region` also relates the pre-state to the primed post-state. `preconditions` are those of its constraints
    that may serve as progress measures.
    """

    automaton: int
    jump: Jump
    urgency: tuple[LinearConstraint, ...] | None
    region: Polyhedron
    preconditions: tuple[LinearConstraint, ...]


def find_zeno_candidates(network: Network, exits: Sequence[ExitJump], budget: Budget) -> list[ExitJump]:
    """Return the `exits` that may recur in a Zeno run. If there are none, their infinite runs diverge."""
    remaining = list(exits)
    while True:
        budget.charge_work(len(remaining) / 10)
        cycles = list(_group_by_scc(_filter_synchronizable(network, remaining)))
        reduced = [exit_jump for cycle in cycles for exit_jump in cycle]
        if len(reduced) == len(remaining):
            writers: dict[str, set[int]] = {}
            for exit_jump in remaining:
                for name in exit_jump.jump.writes:
                    writers.setdefault(name, set()).add(exit_jump.automaton)
            reduced = [
                exit_jump
                for cycle in cycles
                for exit_jump in cycle
                if not _requires_delay(exit_jump, cycle, writers, budget)
            ]
        if len(reduced) == len(remaining):
            return remaining
        remaining = reduced


def _filter_synchronizable(network: Network, exits: Sequence[ExitJump]) -> Iterator[ExitJump]:
    participants: dict[str | None, set[int]] = {}
    initiators: dict[str | None, set[int]] = {}
    for exit_jump in exits:
        participants.setdefault(exit_jump.jump.label, set()).add(exit_jump.automaton)
        if exit_jump.urgency is not None:
            initiators.setdefault(exit_jump.jump.label, set()).add(exit_jump.automaton)
    for exit_jump in exits:
        label = exit_jump.jump.label
        is_initiated = exit_jump.urgency is not None or any(
            index != exit_jump.automaton for index in initiators.get(label, ())
        )
        if label is None or (is_initiated and len(participants[label]) == len(network.automata_by_label[label])):
            yield exit_jump


def _group_by_scc(exits: Iterator[ExitJump]) -> Iterator[list[ExitJump]]:
    """Yield the exits within each strongly connected component of an automaton's modes."""
    outgoing: dict[tuple[int, int], list[ExitJump]] = {}
    for exit_jump in exits:
        outgoing.setdefault((exit_jump.automaton, exit_jump.jump.source), []).append(exit_jump)
    for modes in find_sccs(
        outgoing, lambda node: [(node[0], exit_jump.jump.target) for exit_jump in outgoing.get(node, ())]
    ):
        scc_modes = {mode for _, mode in modes}
        yield [
            exit_jump for node in modes for exit_jump in outgoing.get(node, ()) if exit_jump.jump.target in scc_modes
        ]


def _requires_delay(
    exit_jump: ExitJump, cycle: Sequence[ExitJump], writers: dict[str, set[int]], budget: Budget
) -> bool:
    """Return whether `exit_jump` bounds a sum that must decrease by a fixed amount before each occurrence."""
    for constraint in (
        inequality for precondition in exit_jump.preconditions for inequality in to_inequalities(precondition)
    ):
        if all(writers.get(name, set()) <= {exit_jump.automaton} for name, _ in constraint.terms):
            supremum = exit_jump.region.get_supremum(constraint.terms)
            if supremum and _must_decrease(exit_jump, constraint, supremum.value, cycle, budget):
                return True
    return False


def _must_decrease(
    exit_jump: ExitJump, constraint: LinearConstraint, supremum: Fraction, cycle: Sequence[ExitJump], budget: Budget
) -> bool:
    non_decreasing_edges: dict[int, list[int]] = {}
    pending = []
    for other in cycle:
        budget.charge_work()
        (post_constraint,) = to_post_state([constraint], other.jump)
        negated_infimum = other.region.get_supremum([(name, -weight) for name, weight in post_constraint.terms])
        if negated_infimum and -negated_infimum.value > supremum:
            continue
        if other is not exit_jump and (
            post_constraint == constraint
            or other.region.implies_constraint(_make_sum_comparison(constraint, post_constraint))
        ):
            non_decreasing_edges.setdefault(other.jump.source, []).append(other.jump.target)
        else:
            pending.append(other.jump.target)
    return all(
        exit_jump.jump.source not in modes for modes in find_sccs(pending, lambda m: non_decreasing_edges.get(m, ()))
    )


def _make_sum_comparison(constraint: LinearConstraint, other: LinearConstraint) -> LinearConstraint:
    """Return the constraint that the left side of `constraint` is at most that of `other`."""
    weights = dict(constraint.terms)
    for name, weight in other.terms:
        weights[name] = weights.get(name, 0) - weight
    return make_integer_constraint(weights, LE, 0)
