"""How far the stored proofs decide each instance along an axis.

Compiled interval arithmetic follows the proofs until it stalls. There a probe, with the filters that decide requests,
finds the next proof or shows the end. What is left goes to the exact walk. Positions are as in `axis`.
"""

import math
from array import array
from collections.abc import Iterable, Iterator
from fractions import Fraction
from itertools import count
from operator import attrgetter
from typing import NamedTuple, cast

from cpsverify.kernel.parametric.obligations import ObligationVerdict
from cpsverify.lowering.symbolic.query import InstanceIndex, ParameterValues
from cpsverify.model.linear import LT
from cpsverify.parametric.bounds.axis import Axis, add_step, to_rational
from cpsverify.parametric.bounds.exact_walk import walk_exactly
from cpsverify.parametric.bounds.readers import ReaderIndex, Rows, to_rows
from cpsverify.parametric.codegen.python_printer import REJECTED
from cpsverify.parametric.runtime.compiled_proof import FILTER_ERRORS, CompiledProof
from cpsverify.parametric.runtime.instances import Instances, to_index_tuples
from cpsverify.parametric.runtime.proof_cache import START_KINDS, ProofCache
from cpsverify.util.budget import Budget
lazy from cpsverify.parametric.bounds.programs import LineSweeper, ProgramLibrary

HOLDS = ObligationVerdict.HOLDS

# Steps and distances are relative to the position.
_PROBE_STEP = 1e-9
_EXACT_WINDOW = 1e-4
_SHORT_DECIMALS = ((6, _PROBE_STEP), (9, 1e-11))
"""A number of digits, and the distance within which a decimal with that many is unlikely to lie by chance."""
_MAX_SWEEP_ROUNDS = 32


class Group(NamedTuple):
    """The `rows` of one obligation that may read the parameter. `programs` are its tabulated HOLDS proofs."""

    obligation_index: int
    proofs: tuple[CompiledProof, ...]
    rows: Rows
    has_all_rows: bool
    programs: array[int]


class Stall(NamedTuple):
    """An instance that the sweep has proved only up to `position`, or not at all if that is where it began."""

    position: float
    group: Group
    row: int


class End(NamedTuple):
    """`gap` is a probe past `position` that no stored proof decides."""

    position: float
    gap: ParameterValues | None


class StoredProofs:
    """The other parameters are at `values`. Without a `library`, all arithmetic is exact."""

    def __init__(
        self,
        cache: ProofCache,
        readers: list[ReaderIndex],
        library: ProgramLibrary | None,
        values: ParameterValues,
        axis: Axis,
        budget: Budget,
    ) -> None:
        self.values, self.axis, self.budget = values, axis, budget
        self._cache, self._scale = cache, axis.scale
        self._sweeper = LineSweeper(library, values, axis, budget) if library and not axis.is_integer else None
        self.has_sweep = self._sweeper is not None
        self.sent = float(values.floats[axis.name][axis.element - 1] if axis.element else values.floats[axis.name])
        self.groups: dict[int, Group] = {}
        for index, proof_index in enumerate(cache.proof_indexes):
            if not proof_index.always_holds and len(instances := cache.enumerators[index].get_instances(values)):
                proofs = proof_index.get_candidates(values.floats)
                readers[index] = reader = readers[index].include_proofs(proofs)
                rows = reader.select_rows(instances, axis) if proofs else to_rows(instances)
                holding = (proof for proof in proofs if proof.verdict is HOLDS)
                programs = self._sweeper.list_programs(holding) if self._sweeper and rows.length else array("q")
                self.groups[index] = Group(index, proofs, rows, rows.length == len(instances), programs)

    @property
    def is_sent_printable(self) -> bool:
        """Whether `sent` denotes the value in the request, which may have more digits."""
        name, element = self.axis[:2]
        return name not in self.values.exact or self.values.get_rational(name, element) == to_rational(self.sent)

    def may_read(self, obligation_index: int, instances: Instances) -> bool:
        """Return whether each of `instances` is in a group."""
        group = self.groups.get(obligation_index)
        return group is not None and (
            group.has_all_rows or set(group.rows.list_indices()).issuperset(to_index_tuples(instances))
        )

    def is_gap(self, values: ParameterValues) -> bool:
        """Precondition: an instance is undecided at `values`. Return whether a proof for it could give a go there."""
        return self._cache.query.template.is_linear and not self._cache.evaluate_obligations(values).failures

    def probe_value(
        self, group: Group, index: InstanceIndex, value: float | Fraction, is_tie_likely: bool = False
    ) -> tuple[CompiledProof | None, ParameterValues]:
        """Return a HOLDS proof that applies at `value`, or else another that probably does, with all the values.

        Exact arithmetic is the last resort. If `is_tie_likely`, it is not spent on a strict condition.
        """
        self.budget.charge_work()
        values, proofs = self.axis.replace_value(self.values, value), group.proofs
        if self.axis.is_integer:  # It may be part of the proofs' keys.
            proofs = self._cache.proof_indexes[group.obligation_index].get_candidates(values.floats)
        proof, uncertain = _apply_filters(proofs, values, index)
        for candidate, mask in uncertain:
            conditions = (condition for bit, condition in enumerate(candidate.conditions) if mask >> bit & 1)
            if is_tie_likely and any(condition.relation is LT for condition in conditions):
                continue
            if not (
                self._sweeper and self._sweeper.is_refuted(candidate, index, float(value))
            ) and candidate.check_exactly(mask, values, index):
                proof = candidate
                break
        if proof and proof.verdict is HOLDS and self._sweeper:
            program = self._sweeper.add_program(proof)
            group.programs.extend(() if program in group.programs else [program])
        return proof, values

    def iter_stalls(self, direction: int, span: list[float]) -> Iterator[Stall]:
        """Yield the instances that the sweep does not prove on `span`. The caller may lower `span[1]` meanwhile."""
        for group in self.groups.values():
            row = 0
            while row < group.rows.length:
                row, position = self._find_stall(group, range(row, group.rows.length), direction, span[0], span[1])
                if row < group.rows.length:
                    yield Stall(position, group, row)
                row += 1

    def find_obstacle(self, value: float) -> tuple[Group, InstanceIndex] | None:
        """Return an instance that has no HOLDS proof at `value`."""
        for _, group, row in self.iter_stalls(1, [value, value]):
            proof = self.probe_value(group, index := group.rows.get_index(row), value)[0]
            if not proof or proof.verdict is not HOLDS:
                return group, index
        return None

    def list_undecided(self, value: float) -> list[tuple[int, InstanceIndex]] | None:
        """Return the instances that no proof decides at `value`, or None if one fails."""
        undecided = []
        for _, group, row in self.iter_stalls(1, [value, value]):
            if not (proof := self.probe_value(group, index := group.rows.get_index(row), value)[0]):
                undecided.append((group.obligation_index, index))
            elif proof.verdict is not HOLDS:
                return None
        return undecided

    def list_unproved(self, direction: int, start: float, limit: float) -> list[tuple[int, InstanceIndex]]:
        """Return the instances that are not shown to hold throughout, from `start` to a greater `limit`."""
        return [
            (stall.group.obligation_index, stall.group.rows.get_index(stall.row))
            for stall in self.iter_stalls(direction, [start, limit])
            if self._extend_instance(stall, direction, limit, may_defer=False).position < limit
        ]

    def _find_stall(self, group: Group, rows: range, direction: int, start: float, limit: float) -> tuple[int, float]:
        self.budget.charge_work()
        if not self._sweeper:
            return rows.start, start
        return self._sweeper.find_stalled_row(group.programs, group.rows, rows, direction, start, limit)

    def step_past(self, position: float, step: float = _PROBE_STEP) -> float:
        """`step` is relative to `position`."""
        return position + 1 if self.axis.is_integer else add_step(position, step * max(abs(position), self._scale))

    def follow_proof(
        self, proof: CompiledProof, index: InstanceIndex, direction: int, start: float, limit: float
    ) -> float:
        """Precondition: `proof` applies at `start`. Return a position from there to `limit` up to which it does."""
        return self._sweeper.follow_proof(proof, index, direction, start, limit) if self._sweeper else start

    def walk_exactly(
        self, group: Group, index: InstanceIndex, direction: int, start: float, limit: float, holds: bool = True
    ) -> End:
        """Return how far from `start` toward `limit` the proofs show that the instance `holds`, or that it does not."""
        axis, gaps = self.axis, list[ParameterValues]()
        if (
            not self._cache.query.template.is_linear
            and self._cache.obligations[group.obligation_index].kind not in START_KINDS
        ):
            return End(start, None)  # Closed forms nest too many cases, and enclosures can take over.

        def probe_value(value: Fraction) -> tuple[CompiledProof | None, ParameterValues]:
            proof, values = self.probe_value(group, index, value)
            gaps.extend([values] if not proof and direction * value >= start else ())
            return proof if proof and (proof.verdict is HOLDS) == holds else None, values

        # The walk begins further back, since it cannot begin inside the enclosure of a sign change.
        back = max(-self.step_past(-start, _EXACT_WINDOW), -axis.get_limit(-direction))
        low, high = sorted(direction * to_rational(position) for position in (back, limit))
        for first in (back, start) if self._sweeper else (start,):
            arguments = axis._replace(low=low, high=high), direction * to_rational(first), direction, self.budget
            if (end := walk_exactly(probe_value, index, *arguments)) is not None and end > start:
                return End(float(end), gaps[0] if gaps else None)
        return End(start, gaps[0] if gaps else None)

    def find_end(self, start: float, direction: int) -> End:
        """Precondition: every instance holds at `start`. Return how far from there all do."""
        end, deferred = End(self.axis.get_limit(direction), None), list[Stall]()
        span = [start, end.position]
        for stall in self.iter_stalls(direction, span) if start < end.position else ():
            if isinstance(result := self._extend_instance(stall, direction, end.position, may_defer=True), Stall):
                deferred.append(result)
            elif result.position < end.position:
                end, span[1] = result, result.position
                if end.position == start:
                    break
        # Exact arithmetic is slow, and needless past the end of another instance.
        for stall in sorted(deferred, key=attrgetter("position")):
            result = self._extend_instance(stall, direction, end.position, may_defer=False)
            if result.position < end.position:
                end = cast(End, result)
        return end

    def _extend_instance(self, stall: Stall, direction: int, limit: float, may_defer: bool) -> End | Stall:
        """Return the instance's end, or `limit`. If `may_defer`, return a Stall instead of walking exactly."""
        position, group, row = stall
        index, retry_end = group.rows.get_index(row), -math.inf
        if not self._sweeper:
            return self.walk_exactly(group, index, direction, position, limit) if position < limit else End(limit, None)
        for round_count in count():
            if position >= limit:
                break
            probe = min(self.step_past(position), limit)
            proof, values = self.probe_value(group, index, direction * probe)
            if not proof or proof.verdict is not HOLDS:
                return End(
                    self._follow_from_decimal(group, index, direction, position, probe), None if proof else values
                )
            reached = self._join_proof(proof, index, direction, position, probe, limit)
            if reached < probe:  # With the probe's proof, the sweep may cross a boundary that two proofs share.
                reached = self._find_stall(group, range(row, row + 1), direction, position, limit)[1]
            if reached < probe:
                reached = self._follow_from_decimal(group, index, direction, position, limit)
            if reached < probe or round_count > _MAX_SWEEP_ROUNDS:
                if may_defer:
                    return Stall(position, group, row)
                is_futile = position < retry_end or round_count > _MAX_SWEEP_ROUNDS
                window_end = limit if is_futile else min(self.step_past(position, _EXACT_WINDOW), limit)
                if (end := self.walk_exactly(group, index, direction, position, window_end)).position < window_end:
                    return end
                reached, retry_end = window_end, self.step_past(window_end, _EXACT_WINDOW)
            position = (
                self._find_stall(group, range(row, row + 1), direction, reached, limit)[1] if reached < limit else limit
            )
        return End(limit, None)

    def _join_proof(
        self, proof: CompiledProof, index: InstanceIndex, direction: int, position: float, anchor: float, limit: float
    ) -> float:
        """Precondition: `proof` applies at `anchor`. Return how far it does from `position`, or else `position`."""
        if anchor > position and -self.follow_proof(proof, index, -direction, -anchor, -position) > position:
            return position
        return max(self.follow_proof(proof, index, direction, anchor, limit), position)

    def _follow_from_decimal(
        self, group: Group, index: InstanceIndex, direction: int, position: float, limit: float
    ) -> float:
        """A condition may be exactly 0 at a short decimal. An exact test there, and its slope, then decide it."""
        magnitude = max(abs(position), self._scale)
        for digit_count, distance in _SHORT_DECIMALS:
            decimal = round(position, digit_count - math.ceil(math.log10(magnitude)))
            if position <= decimal <= min(position + distance * magnitude, limit):
                proof = self.probe_value(group, index, direction * decimal, is_tie_likely=True)[0]
                if proof and proof.verdict is HOLDS:
                    return self._join_proof(proof, index, direction, position, decimal, limit)
                break
        return position


def _apply_filters(
    proofs: Iterable[CompiledProof], values: ParameterValues, index: InstanceIndex
) -> tuple[CompiledProof | None, list[tuple[CompiledProof, int]]]:
    """Return a proof that surely applies. Failing that, return one with another verdict than HOLDS that may apply,
    and the HOLDS proofs that may, each with its mask of uncertain conditions.
    """
    floats, likely, uncertain = values.floats, None, list[tuple[CompiledProof, int]]()
    for proof in proofs:
        try:
            mask = proof.scalar_filter(floats, *index)
        except FILTER_ERRORS:
            mask = proof.full_mask
        if not mask:
            return proof, []
        if mask != REJECTED and proof.verdict is HOLDS:
            uncertain.append((proof, mask))
        elif mask != REJECTED:
            likely = proof
    return likely, uncertain
