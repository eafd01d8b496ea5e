"""Dual-rail encoding of terms in ternary logic.

Invariant: a term's high rail implies that it is true, and its low rail that it is false, for all values
of the unknown variables.
"""

from collections.abc import Iterable, Mapping

from cpsverify.model.terms import FALSE, Op, Sort, Term, and_, iter_postorder, not_, or_

UNKNOWN = FALSE, FALSE

DualRail = tuple[Term, Term]
"""(definitely true, definitely false)"""


class TernaryEncoding:
    """`unknown` gives the rails of the unknown variables. A numeric term that reads one is entirely unknown."""

    def __init__(self, unknown: Mapping[Term, DualRail], roots: Iterable[Term]) -> None:
        self._rails = dict(unknown)
        for term in iter_postorder(roots):
            if any(arg in self._rails for arg in term.args):
                self._rails[term] = self._compute_rails(term)

    def is_exact(self, term: Term) -> bool:
        return term not in self._rails

    def get_high_rail(self, term: Term) -> Term:
        return self._rails[term][0] if term in self._rails else term

    def get_low_rail(self, term: Term) -> Term:
        return self._rails[term][1] if term in self._rails else not_(term)

    def _compute_rails(self, term: Term) -> DualRail:
        if any(arg.sort is not Sort.BOOL for arg in term.args):
            return UNKNOWN
        high, low = list(map(self.get_high_rail, term.args)), list(map(self.get_low_rail, term.args))
        match term.op:
            case Op.NOT:
                return low[0], high[0]
            case Op.AND:
                return and_(*high), or_(*low)
            case Op.OR:
                return or_(*high), and_(*low)
            case Op.EQ:
                high, low = [*high, low[1]], [*low, high[1]]
        when_true, when_false = high[0], low[0]
        return (
            or_(and_(when_true, high[1]), and_(when_false, high[2])),
            or_(and_(when_true, low[1]), and_(when_false, low[2])),
        )
