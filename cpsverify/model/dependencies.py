"""Finds the unspecified values on which a term's value depends in a given run."""

from collections.abc import Iterable, Mapping

from cpsverify.model.system import TransitionSystem
from cpsverify.model.terms import Op, Term, Value, iter_postorder

_NO_DEPENDENCIES = frozenset[str]()


class DependencyTracker:
    """Dynamic taint analysis. It may report too much, but a value without dependencies is the same for all choices."""

    def __init__(self, system: TransitionSystem, roots: Iterable[Term]) -> None:
        self._updates, self._roots = system.updates, list(roots)
        self._sources = {variable: frozenset([text]) for variable, text in system.unspecified.items()}
        terms = iter_postorder([*self._roots, *system.updates.values()] if self._sources else [])
        self._operations = [term for term in terms if term.args]
        self._state: dict[Term, frozenset[str]] = {}

    def track_instant(self, values: Mapping[Term, Value]) -> list[str]:
        """Advance by the instant in which the terms have `values`, and return the dependencies of the roots."""
        if not self._sources:
            return []
        tainted = self._sources | self._state
        for term in self._operations:
            if any(operand in tainted for operand in term.args) and (causes := _propagate_taint(term, values, tainted)):
                tainted[term] = causes
        self._state = {variable: tainted[term] for variable, term in self._updates.items() if term in tainted}
        return sorted(_NO_DEPENDENCIES.union(*[tainted[root] for root in self._roots if root in tainted]))


def _propagate_taint(
    term: Term, values: Mapping[Term, Value], tainted: Mapping[Term, frozenset[str]]
) -> frozenset[str]:
    operands = term.args
    if term.op is Op.ITE:
        condition, then, otherwise = operands
        if values[then] == values[otherwise] and then not in tainted and otherwise not in tainted:
            return _NO_DEPENDENCIES
        operands = condition, then if values[condition] else otherwise
    elif term.op in (Op.AND, Op.OR) and values[term] == (term.op is Op.OR):
        controlling = [operand for operand in operands if values[operand] == values[term]]
        return min([tainted.get(operand, _NO_DEPENDENCIES) for operand in controlling], key=len)
    return _NO_DEPENDENCIES.union(*[tainted[operand] for operand in operands if operand in tainted])
