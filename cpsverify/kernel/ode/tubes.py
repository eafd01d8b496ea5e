"""Checks a condition over several components on their recorded samples, time slice by time slice."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from math import inf

import numpy as np
from numpy.typing import NDArray

from cpsverify.arithmetic.validated.evaluation import TermProgram
from cpsverify.arithmetic.validated.intervals import EnclosureError, FloatInterval
from cpsverify.arithmetic.validated.matrices import Indices, compute_gamma, round_up
from cpsverify.kernel.ode.conditions import Bounds
from cpsverify.kernel.ode.reachability import Sample


@dataclass(frozen=True)
class Local:
    component: int
    predicate: int


@dataclass(frozen=True)
class JointTerm:
    """`program` reads, for each of `sources`, that observed term of that component."""

    program: TermProgram
    sources: list[tuple[int, int]]


@dataclass(frozen=True)
class Comparison:
    term: JointTerm
    bounds: Bounds


@dataclass(frozen=True)
class Junction:
    is_conjunction: bool
    parts: list[Requirement]


type Requirement = Local | Comparison | Junction


def list_components(requirement: Requirement) -> set[int]:
    if isinstance(requirement, Junction):
        return set().union(*map(list_components, requirement.parts))
    return (
        {requirement.component} if isinstance(requirement, Local) else {index for index, _ in requirement.term.sources}
    )


class Tube:
    """All samples of one component. Unless `is_timed`, each of them may recur at any time."""

    def __init__(self, samples: Sequence[Sample], term_count: int, is_timed: bool) -> None:
        self.samples, self.is_timed = samples, is_timed
        self.starts, self.ends = (
            np.array([sample.time if is_timed else (0, inf) for sample in samples]).reshape(-1, 2).T
        )
        self.values = np.array([sample.values for sample in samples]).reshape(len(samples), term_count, 2)
        self.offsets = np.array([sample.offsets for sample in samples]).reshape(len(samples), term_count, 2)
        self.slopes = np.array([sample.slopes for sample in samples]).reshape(len(samples), term_count)
        self._flags: dict[int, NDArray[np.bool_]] = {}

    def select_samples(self, start: float, end: float, predicates: Iterable[int]) -> Indices:
        """Return the indices of the samples that overlap [start, end], and in which `predicates` may all hold."""
        mask = (self.starts <= end) & (start <= self.ends)
        for predicate in predicates:
            if predicate not in self._flags:
                self._flags[predicate] = np.array(
                    [predicate in sample.predicates for sample in self.samples], dtype=bool
                )
            mask &= self._flags[predicate]
        return np.flatnonzero(mask)

    def enclose_term(self, rows: Indices, index: int, start: float, end: float) -> FloatInterval | None:
        """Enclose observed term `index` over the samples `rows` and the times in [start, end]."""
        low, high = self.values[rows, index].T
        if self.is_timed:
            slopes, offsets = self.slopes[rows, index], self.offsets[rows, index]
            first, last = slopes * np.maximum(self.starts[rows], start), slopes * np.minimum(self.ends[rows], end)
            rounding = round_up(compute_gamma(0) * (np.abs(first) + np.abs(last) + np.abs(offsets).sum(axis=1)))
            low = np.maximum(low, offsets[:, 0] + np.minimum(first, last) - rounding)
            high = np.minimum(high, offsets[:, 1] + np.maximum(first, last) + rounding)
        is_nonempty = ~(low > high)
        return (float(low[is_nonempty].min()), float(high[is_nonempty].max())) if is_nonempty.any() else None


type TubeLookup = Callable[[int], Tube]


def enclose_joint_term(
    term: JointTerm, get_tube: TubeLookup, start: float, end: float, assumed: Sequence[Local] = ()
) -> FloatInterval | None:
    """Return None if some component has no state in [start, end] that satisfies its `assumed` predicates."""
    box = []
    for component, index in term.sources:
        tube = get_tube(component)
        rows = tube.select_samples(start, end, [local.predicate for local in assumed if local.component == component])
        if (interval := tube.enclose_term(rows, index, start, end)) is None:
            return None
        box.append(interval)
    try:
        return term.program.enclose_intervals(box)[0]
    except EnclosureError:
        return -inf, inf


def may_hold(
    requirement: Requirement, get_tube: TubeLookup, start: float, end: float, assumed: Sequence[Local] = ()
) -> bool:
    """Return False only if `requirement` and `assumed` hold together at no time in [start, end]."""
    if isinstance(requirement, Local):
        predicates = [local.predicate for local in (requirement, *assumed) if local.component == requirement.component]
        return len(get_tube(requirement.component).select_samples(start, end, predicates)) > 0
    if isinstance(requirement, Comparison):
        values = enclose_joint_term(requirement.term, get_tube, start, end, assumed)
        return values is not None and not requirement.bounds.excludes_values(values)
    if requirement.is_conjunction:
        assumed = [*assumed, *[part for part in requirement.parts if isinstance(part, Local)]]
    combine = all if requirement.is_conjunction else any
    return combine(may_hold(part, get_tube, start, end, assumed) for part in requirement.parts)


def find_joint_overlap(requirement: Requirement, tubes: Mapping[int, Tube], depth: int) -> FloatInterval | None:
    """Return a time interval in which `requirement` may hold, after bisecting time `depth` times; or None."""
    end = min(float(tube.ends.max(initial=0)) for tube in tubes.values())
    pending = [(0.0, end, depth if end < inf else 0)]
    while pending:
        start, end, depth = pending.pop()
        if may_hold(requirement, tubes.__getitem__, start, end):
            if depth <= 0:
                return start, end
            pending += [((start + end) / 2, end, depth - 1), (start, (start + end) / 2, depth - 1)]
    return None
