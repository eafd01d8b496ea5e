"""Encloses the reachable values of a term, overall or as a function of time."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from decimal import ROUND_CEILING, ROUND_FLOOR, Context
from fractions import Fraction
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from cpsverify.arithmetic.validated.intervals import EnclosureError, FloatInterval
from cpsverify.engines.ode.refinement import Refiner
from cpsverify.engines.ode.verification import describe_failure
from cpsverify.kernel.ode.decomposition import Decomposition
from cpsverify.kernel.ode.proofs import create_covers
from cpsverify.kernel.ode.tubes import JointTerm, Tube, enclose_joint_term
from cpsverify.model.network import Network
from cpsverify.model.real_terms import RealTerm
from cpsverify.model.results import Range
from cpsverify.model.settings import Settings
from cpsverify.util.budget import Budget, BudgetExceededError

_MAX_ROUNDS = 6
_CONVERGED_CHANGE = 0.004
_SLICE_COUNT = 512


class TimeSlice(NamedTuple):
    """At each time from `start` to `end`, the term lies from `low` to `high`."""

    start: float
    end: float
    low: float
    high: float


class _Observer:
    """Records samples of `terms` in the components that they read."""

    def __init__(self, network: Network, terms: Sequence[RealTerm], budget: Budget) -> None:
        decomposition = Decomposition(network)
        self.terms = list(map(decomposition.register_term, terms))
        covers = create_covers(decomposition, False, None)
        components = sorted({component for term in self.terms for component, _ in term.sources})
        self.refiners = {component: Refiner(covers[component], budget) for component in components}
        self.tubes: dict[int, Tube] = {}

    def refine_enclosures(self, round_number: int) -> bool:
        """Return whether each component has a complete enclosure."""
        for component, refiner in self.refiners.items():
            with np.errstate(all="ignore"):
                refiner.refine_cells((), True, round_number)
            if result := refiner.cover.get_tube():
                self.tubes[component] = result[0]
        return len(self.tubes) == len(self.refiners)

    def slice_term(self, term: JointTerm, count: int) -> list[TimeSlice]:
        end = min([float(self.tubes[component].ends.max(initial=0)) for component, _ in term.sources], default=0.0)
        times = np.linspace(0, end, count + 1).tolist() if end < math.inf else [0.0, end]
        enclosures = [(span, enclose_joint_term(term, self.tubes.__getitem__, *span)) for span in pairwise(times)]
        return [TimeSlice(*span, *values) for span, values in enclosures if values]


def iter_value_ranges(
    network: Network, weights: Mapping[str, Fraction], constant: Fraction, settings: Settings, budget: Budget
) -> Iterator[Range]:
    """Yield tightening enclosures, until a round of refinement changes little."""
    best: FloatInterval = (-math.inf, math.inf)
    try:
        observer = _Observer(network, [RealTerm(weights, constant)], budget)
    except EnclosureError as error:
        yield Range(None, None, False, False, exact=False, note=f"inconclusive: {error}")
        return
    for round_number in range(_MAX_ROUNDS):
        if not observer.refine_enclosures(round_number):
            covers = [
                refiner.cover for component, refiner in observer.refiners.items() if component not in observer.tubes
            ]
            yield Range(None, None, False, False, exact=False, note=describe_failure(covers[0]))
            continue
        slices = observer.slice_term(
            observer.terms[0], _SLICE_COUNT * 2**round_number if len(observer.tubes) > 1 else 1
        )
        if not slices:
            yield Range(None, None, False, False, exact=False, note="there is no initial state")
            return
        previous = best
        best = max(best[0], min(part.low for part in slices)), min(best[1], max(part.high for part in slices))
        yield Range(_to_decimal(best[0], ROUND_FLOOR), _to_decimal(best[1], ROUND_CEILING), False, False, exact=False)
        if round_number >= 2 and (previous[1] - previous[0]) <= (best[1] - best[0]) * (1 + _CONVERGED_CHANGE):
            return


def _to_decimal(value: float, rounding: str) -> Fraction | None:
    """Round outwards to seven digits, or to a multiple of 1e-9 if that is coarser."""
    if abs(value) == math.inf:
        return None
    rounded = Fraction(Context(prec=7, rounding=rounding).create_decimal_from_float(value))
    return Fraction((math.floor if rounding == ROUND_FLOOR else math.ceil)(rounded * 10**9), 10**9)


def enclose_over_time(network: Network, terms: Sequence[RealTerm], budget: Budget) -> list[list[TimeSlice]]:
    """Return the reachable set of each term over time, for a plot; nothing where no enclosure is found."""
    observer = _Observer(network, terms, budget)
    with suppress(BudgetExceededError):
        for round_number in range(_MAX_ROUNDS):
            if observer.refine_enclosures(round_number) and round_number >= 2:
                break
    if not all(tube.is_timed for tube in observer.tubes.values()):
        return [[] for _ in terms]
    return [
        observer.slice_term(term, _SLICE_COUNT)
        if all(component in observer.tubes for component, _ in term.sources)
        else []
        for term in observer.terms
    ]
