"""CTL and LTL formulas. A subformula without temporal operators is a Boolean term.

Formulas are DAGs and can be deep: they compare by identity, and `iter_subformulas` traverses them.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from cpsverify.model.terms import Term


@dataclass(frozen=True, slots=True, eq=False)
class Temporal:
    """`op` is one of: not, and, or, iff; X F G U R W; the past Y Z O H S T; E or A with X F G U R."""

    op: str
    args: tuple[TemporalFormula, ...]


TemporalFormula = Temporal | Term


def make_temporal(op: str, *args: TemporalFormula) -> Temporal:
    return Temporal(op, args)


def iter_subformulas(root: TemporalFormula) -> Iterator[TemporalFormula]:
    """Yield each subformula once, in postorder."""
    seen: set[TemporalFormula] = set()
    stack = [(root, False)]
    while stack:
        node, expanded = stack.pop()
        if expanded:
            yield node
        elif node not in seen:
            seen.add(node)
            stack.append((node, True))
            if isinstance(node, Temporal):
                stack += [(arg, False) for arg in reversed(node.args)]


def get_atoms(root: TemporalFormula) -> list[Term]:
    return [node for node in iter_subformulas(root) if isinstance(node, Term)]


def replace_atoms(root: TemporalFormula, replace: Callable[[Term], TemporalFormula]) -> TemporalFormula:
    rewritten: dict[TemporalFormula, TemporalFormula] = {}
    for node in iter_subformulas(root):
        rewritten[node] = (
            replace(node) if isinstance(node, Term) else make_temporal(node.op, *map(rewritten.__getitem__, node.args))
        )
    return rewritten[root]
