"""A condition on the sign of a polynomial."""

from typing import NamedTuple

from cpsverify.arithmetic.polynomial import Coefficient
from cpsverify.model.linear import EQ, LE, LT, Relation


class SignCondition(NamedTuple):
    """`0 RELATION value`."""

    relation: Relation
    value: Coefficient

    def allows_sign(self, sign: int) -> bool:
        return sign == 0 if self.relation is EQ else sign > 0 if self.relation is LT else sign >= 0

    def get_branch(self, sign: int) -> SignCondition:
        """Return this condition if a value of `sign` satisfies it, or else one that contradicts it and holds there."""
        if self.allows_sign(sign):
            return self
        return SignCondition(LE, -self.value) if self.relation is LT else SignCondition(LT, sign * self.value)
