"""Delays: how far the variables may move in a given time.

A delay of d at rates in a convex flow F moves a state by a vector in d * F, which is linear in d and in the states
at both ends (Alur, Henzinger and Ho, "Automatic symbolic verification of embedded systems", 1996). Invariants are
convex too, so they need to hold only at the ends. At d = 0 the same constraints say that nothing moves only if F is
closed and bounded, so any other flow needs a separate case for the zero delay.
"""

from collections.abc import Callable, Container

from cpsverify.model.linear import EQ, LinearConstraint, to_primed, to_unprimed
from cpsverify.model.network import TIME

DURATION = "@duration"
TIME_FLOW = LinearConstraint(((to_primed(TIME), 1),), EQ, 1)


def integrate_rates(
    flow: LinearConstraint, start: Callable[[str], str], end: Callable[[str], str], constants: Container[str] = ()
) -> dict[str, int]:
    """Return weights such that a delay of DURATION satisfies `flow` if `sum(weight * name) RELATION 0`.

    `start` and `end` name a variable before and after the delay. The variables in `constants` have rate 0.
    """
    weights = {DURATION: -flow.bound}
    for rate, weight in flow.terms:
        if (name := to_unprimed(rate)) not in constants:
            weights[end(name)], weights[start(name)] = weight, -weight
    return weights
