"""Decides the properties of a network with differential equations, alternating proof and falsification.

Each round refines the enclosures of the components that an open property depends on, and then searches for
counterexamples with twice the effort of the round before.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain, count, islice

import numpy as np

from cpsverify.arithmetic.validated.intervals import EnclosureError
from cpsverify.engines.interface import Messages, Query
from cpsverify.engines.ode.advisor import WitnessAdvisor
from cpsverify.engines.ode.refinement import Refiner, get_search_end
from cpsverify.kernel.ode.checker import FlowpipeChecker, Prover
from cpsverify.kernel.ode.proofs import Cover
from cpsverify.kernel.ode.reachability import STUCK, Overlap
from cpsverify.kernel.ode.tubes import Local, list_components
from cpsverify.model.errors import InputError
from cpsverify.model.network import Network
from cpsverify.model.results import KEEPS_RUNNING, PropertyResult, Verdict
from cpsverify.util.budget import Budget
lazy from cpsverify.engines.ode.falsification import Falsifier
lazy from cpsverify.engines.ode.traces import Counterexample
lazy from cpsverify.semantics.path_unrolling import annotate_path_results

ENGINE = "flowpipes"
MAX_ROUNDS = 10
_MAX_FALSIFIED_DISJUNCTS = 4
_MAX_EFFORT = 4


def verify_network(query: Query[Network, FlowpipeChecker], budget: Budget) -> Messages:
    """Yield lines of progress and results, a later one replacing an earlier."""
    if query.settings.engine not in (None, "auto", ENGINE):
        raise InputError(f"the engine '{query.settings.engine}' needs constant rates; leave it out, or use {ENGINE}")
    messages = [_decide_network(query, index, budget) for index in range(len(query.checker.networks))]
    return messages[0] if query.paths is None else chain(annotate_path_results(messages[0]), messages[1])


def _decide_network(query: Query[Network, FlowpipeChecker], network_index: int, budget: Budget) -> Messages:
    network = query.checker.networks[network_index]
    undecided = {checked.name for checked in network.properties} | (
        {KEEPS_RUNNING} if network.requires_time_progress else set()
    )
    try:
        verification = _Verification(query.checker.create_prover(network_index, query.bound), budget, query.bound)
        for message in verification.run_rounds(lambda: query.checker.create_kink_prover(network_index, query.bound)):
            if not isinstance(message, str) and message.verdict is not Verdict.UNKNOWN:
                undecided.discard(message.name)
            yield message
    except (EnclosureError, OverflowError, np.linalg.LinAlgError) as error:
        yield from (PropertyResult(name, Verdict.UNKNOWN, note=f"inconclusive: {error}") for name in sorted(undecided))


class _Verification:
    def __init__(self, prover: Prover, budget: Budget, max_jumps: int | None) -> None:
        self._prover, self._budget, self._max_jumps = prover, budget, max_jumps
        self._network = prover.decomposition.network
        self._open = dict(prover.open_parts)
        self._may_block = prover.open_components
        self._refiners = [Refiner(cover, budget) for cover in prover.covers]
        self._falsifier: Falsifier | None = None

    def run_rounds(self, create_kink_prover: Callable[[], Prover | None]) -> Messages:
        """The properties that round 0 leaves open are also tried with the flows' kinks as jumps."""
        if not all(cover.cells for cover in self._prover.covers):
            yield from self._report_no_start()
            return
        with_kinks = None
        for round_number in count():
            yield f"flowpipes: round {round_number + 1}"
            has_progress = self._refine_covers(round_number)
            if not self._network.requires_time_progress and any(map(_is_empty, self._prover.covers)):
                yield from self._report_no_start()
                return
            yield from self._report_proofs(round_number)
            yield from self._report_open()
            with suppress(EnclosureError):
                if round_number == 0 and self._open and (prover := create_kink_prover()):
                    with_kinks = _Verification(prover, self._budget, self._max_jumps)
            if with_kinks:
                with_kinks._open = {name: parts for name, parts in with_kinks._open.items() if name in self._open}
                has_progress |= with_kinks._refine_covers(round_number)
                for result in with_kinks._report_proofs(round_number):
                    del self._open[result.name]
                    yield result
            has_progress &= round_number < MAX_ROUNDS
            if round_number <= _MAX_EFFORT + 1 and (self._open or self._may_block):
                yield from self._falsify_properties(round_number, is_last=not has_progress)
            if not (has_progress and (self._open or self._may_block)):
                return

    def _report_no_start(self) -> Iterator[PropertyResult]:
        note = "there is no initial state"
        if self._network.requires_time_progress:
            yield PropertyResult(KEEPS_RUNNING, Verdict.BLOCKED, note=note, engine=ENGINE)
        for name in self._open:
            verdict = self._prover.check_property(name, 0) if self._network.requires_time_progress else None
            yield PropertyResult(name, verdict or Verdict.BLOCKED, note=note, engine=ENGINE)

    def _refine_covers(self, round_number: int) -> bool:
        goals: dict[int, set[int]] = {component: {STUCK} for component in self._may_block}
        sampled: set[int] = set()
        for parts in self._open.values():
            for _, requirement in parts:
                if isinstance(requirement, Local):
                    goals.setdefault(requirement.component, set()).add(requirement.predicate)
                else:
                    sampled |= list_components(requirement)
        has_progress = False
        for component in sorted({*goals, *sampled}):
            with np.errstate(all="ignore"):
                has_progress |= self._refiners[component].refine_cells(
                    goals.get(component, ()), component in sampled, round_number
                )
        return has_progress

    def _report_proofs(self, round_number: int) -> Iterator[PropertyResult]:
        prover = self._prover
        for name in list(self._open):
            if verdict := prover.check_property(name, 10 + round_number):
                del self._open[name]
                yield PropertyResult(name, verdict, engine=ENGINE)
            else:
                self._open[name] = prover.open_parts[name]
        if self._may_block:
            advisors = {component: WitnessAdvisor(prover.covers[component].system, 0) for component in self._may_block}
            if verdict := prover.check_progress(advisors, self._budget):
                yield PropertyResult(KEEPS_RUNNING, verdict, engine=ENGINE)
            self._may_block = prover.open_components

    def _report_open(self) -> Iterator[PropertyResult]:
        """Say why each open property is open, in case the budget ends before the next round does."""
        for name, ((part, requirement), *_) in self._open.items():
            if isinstance(requirement, Local):
                note = _explain_overlap(
                    self._prover.covers[requirement.component], requirement.predicate, "the bad set"
                )
            elif time := self._prover.overlap_times[part]:
                note = f"the enclosure meets the bad set at time {time[0]:.6g}, and no violating run was confirmed"
            else:
                covers = [self._prover.covers[component] for component in sorted(list_components(requirement))]
                note = next((describe_failure(cover) for cover in covers if cover.get_tube() is None), "")
            yield PropertyResult(name, Verdict.UNKNOWN, note=note, engine=ENGINE)
        if self._may_block:
            note = _explain_overlap(
                self._prover.covers[self._may_block[0]], STUCK, "states from which time may not go on"
            )
            yield PropertyResult(KEEPS_RUNNING, Verdict.UNKNOWN, note=note, engine=ENGINE)

    def _falsify_properties(self, round_number: int, is_last: bool) -> Iterator[PropertyResult]:
        """Early rounds try only likely violations: importing SciPy costs more than most further rounds of proof."""
        horizon, effort = self._network.horizon, max(round_number - 1, 0)
        for name, parts in list(self._open.items()):
            for part, requirement in islice(parts, _MAX_FALSIFIED_DISJUNCTS * 4**effort):
                overlap = (
                    _find_overlap(self._prover.covers[requirement.component], requirement.predicate)
                    if isinstance(requirement, Local)
                    else None
                )
                covers = [self._prover.covers[component] for component in list_components(requirement)]
                has_diverged = any(cell.latest and cell.latest.failure for cover in covers for cell in cover.cells)
                if not is_last and round_number < (2 if has_diverged else 0 if overlap and _is_deep(overlap) else 1):
                    continue
                time = (
                    overlap.region.states.box[len(overlap.location.system.variables) - 1]
                    if overlap
                    else self._prover.overlap_times[part]
                )
                end_time = get_search_end(horizon, time[1] if time and time[1] < math.inf else 0, effort)
                if counterexample := self._get_falsifier().find_violation(part, end_time, effort):
                    del self._open[name]
                    yield _report_run(name, Verdict.UNSAFE, "", counterexample)
                    break
        for component in (
            self._may_block[: _MAX_FALSIFIED_DISJUNCTS * 4**effort] if round_number >= 2 or is_last else ()
        ):
            end_time = get_search_end(horizon, 0, effort + 1 if horizon is None else 1)
            if timelock := self._get_falsifier().find_timelock(component, end_time, effort):
                self._may_block = []
                yield _report_run(KEEPS_RUNNING, Verdict.BLOCKED, *timelock)
                break

    def _get_falsifier(self) -> Falsifier:
        self._falsifier = self._falsifier or Falsifier(self._prover.decomposition, self._max_jumps, self._budget)
        return self._falsifier


def _is_empty(cover: Cover) -> bool:
    """Whether the invariants exclude every initial state."""
    return all(cell.completed and not cell.completed[-1].node_count for cell in cover.cells)


def _report_run(name: str, verdict: Verdict, note: str, counterexample: Counterexample | None) -> PropertyResult:
    trace, samples = counterexample or (None, {})
    return PropertyResult(name, verdict, trace, note, ENGINE, enclosed=trace is not None, samples=samples)


def _find_overlap(cover: Cover, predicate: int) -> Overlap | None:
    searches = (cell.latest for cell in cover.cells if cell.latest and not cell.statuses.get(predicate))
    return next((search.overlaps[predicate] for search in searches if predicate in search.overlaps), None)


def _is_deep(overlap: Overlap) -> bool:
    """Whether the center of the enclosure is in the bad set."""
    constraints = overlap.region.constraints
    slacks = np.abs(constraints[:, -len(constraints) :]).sum(axis=1)
    return bool((np.abs(constraints[:, 0]) <= slacks).all())


def _explain_overlap(cover: Cover, predicate: int, subject: str) -> str:
    """Say where the enclosure meets `predicate`, or else where it ends."""
    if overlap := _find_overlap(cover, predicate):
        region, location = overlap.region, overlap.location
        modes = ", ".join(f"{name}.{mode}" for name, mode in cover.system.describe_location(location.modes).items())
        terms = [term for term, bounds in overlap.case.items() if bounds != (location.invariant or {}).get(term)]
        box = region.tight_box
        ranges = [
            (term, region.space.enclose_term(term, region.states.box if term.is_affine else box)) for term in terms[:3]
        ]
        values = ", ".join(
            f"{term} in [{low:.6g}, {high:.6g}]".replace("@time", "time") for term, (low, high) in ranges
        )
        start = max(box[len(cover.system.variables) - 1][0], 0)
        where = f"at time {start:.6g} in {modes}" + (f" ({values})" if values else "")
        return f"the enclosure meets {subject} {where}, and no such run was confirmed"
    return describe_failure(cover)


def describe_failure(cover: Cover) -> str:
    for cell in cover.cells:
        if cell.latest and cell.latest.failure:
            return f"inconclusive at time {max(cell.latest.time[0], 0):.6g}: {cell.latest.failure}"
    return "inconclusive: no initial state was confirmed"
