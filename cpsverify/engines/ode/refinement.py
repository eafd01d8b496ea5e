"""Refines the proof of one component: a higher level of precision, or smaller cells of initial states."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from fractions import Fraction

from cpsverify.engines.ode.advisor import LevelAdvisor
from cpsverify.kernel.ode.proofs import Cell, Cover, Status
from cpsverify.kernel.ode.reachability import Reachability
from cpsverify.model.real_terms import Application, get_read_variables, to_term
from cpsverify.util.budget import Budget

MAX_LEVEL = 5
MAX_WORK = 15_000
"""Without a timeout, a component is not refined past this many segments, each node counting as five."""
_MAX_OPEN_CELLS = 256
_MAX_STALLED_ROUNDS = 3


@dataclass
class _CellHistory:
    """`failure_time` is how far the last search came, if it found no enclosure."""

    original_widths: dict[str, float]
    level: int = -1
    is_linearizing: bool = False
    benefits_from_split: bool = False
    failure_time: float = -math.inf
    stalled_rounds: int = 0


class Refiner:
    """Affine flows without jumps lose nothing on a large cell, so only other cells are split."""

    def __init__(self, cover: Cover, budget: Budget) -> None:
        self.cover, self._budget = cover, budget
        self._work_left = MAX_WORK if budget.deadline == math.inf else math.inf
        self._histories = {cell: _CellHistory(self._get_widths(cell)) for cell in cover.cells}

    def _get_widths(self, cell: Cell) -> dict[str, float]:
        ends = {name: cell.case[to_term(name)].interval for name in self.cover.system.variables}
        return {name: high - low for name, (low, high) in ends.items() if 1e-9 * abs(low) < high - low < math.inf}

    def refine_cells(self, goals: Collection[int], needs_samples: bool, round_number: int) -> bool:
        """Search each cell that leaves one of `goals` open, or each cell if `needs_samples`.

        Return False if no refinement is left. One cell that cannot be refined leaves its goals open for good.
        """
        for cell in self.cover.cells:
            if self._histories[cell].stalled_rounds >= _MAX_STALLED_ROUNDS:
                goals = set(goals).difference(_list_open(cell, goals))
                needs_samples &= bool(cell.completed)
        cells = [cell for cell in self.cover.cells if needs_samples or _list_open(cell, goals)]
        has_progress = False
        for cell in cells:
            history, parts = self._histories[cell], [cell]
            if self._work_left < 0:
                return False
            if round_number >= 2 and history.benefits_from_split and len(cells) <= _MAX_OPEN_CELLS:
                parts = [
                    part
                    for half in self._split_cell(cell)
                    for part in (self._split_cell(half) if round_number > 2 else [half])
                ]
            if len(parts) > 1 or history.level < MAX_LEVEL:
                has_progress = True
                level = min(history.level + (len(parts) == 1 or round_number % 2), MAX_LEVEL)
                for part in parts:
                    self._histories[part] = replace(history, level=level)
                    self._search_cell(part, None if needs_samples else _list_open(part, goals), round_number)
        return has_progress

    def _search_cell(self, cell: Cell, goals: Collection[int] | None, round_number: int) -> None:
        """In the first rounds, try both methods for nonlinear flows, and keep to the better one."""
        history = self._histories[cell]
        advisor, search = self._explore_cell(cell, goals, history.is_linearizing)
        if advisor.may_gain_by_linearizing and round_number <= 2 and (goals is None or _list_open(cell, goals)):
            _, other = self._explore_cell(cell, goals, not history.is_linearizing)
            if _rate_search(other, cell, goals) > _rate_search(search, cell, goals):
                search, history.is_linearizing = other, not history.is_linearizing
            cell.latest = search
            cell.completed.sort(key=lambda completed: completed is search)
        terms = [
            *cell.case,
            *[term for overlap in search.overlaps.values() for term in overlap.case if not term.is_affine],
        ]
        is_box = all(term.text in term.variables for term in terms)
        history.benefits_from_split = advisor.has_nonlinear_flow or search.node_count > 1 or goals is None or not is_box
        if search.failure:
            is_stalled = search.time[0] < 1.02 * history.failure_time + 1e-12
            history.stalled_rounds = (history.stalled_rounds + 1) * is_stalled
        history.failure_time = max(search.time[0], 0) if search.failure else -math.inf

    def _explore_cell(
        self, cell: Cell, goals: Collection[int] | None, is_linearizing: bool
    ) -> tuple[LevelAdvisor, Reachability]:
        advisor = LevelAdvisor(self.cover.system, self._histories[cell].level, goals, is_linearizing)
        search = self.cover.explore_cell(cell, advisor, self._budget)
        self._work_left -= search.segment_count + 5 * search.node_count
        return advisor, search

    def _split_cell(self, cell: Cell) -> list[Cell]:
        """Bisect along the variable with the largest share of its original width, weighted by its influence."""
        original, widths = self._histories[cell].original_widths, self._get_widths(cell)
        if not widths:
            return [cell]
        nonlinear = {
            name
            for rate in cell.location.rates.values()
            for key in rate.weights
            if isinstance(key, Application)
            for name in get_read_variables(key)
        }
        largest = max(original.values())

        def get_priority(name: str) -> float:
            return widths[name] / original[name] * (1 + (name in nonlinear)) * math.sqrt(original[name] / largest)

        halves = self.cover.split_cell(cell, max(widths, key=get_priority))
        self._histories |= dict.fromkeys(halves, self._histories[cell])
        return halves


def _list_open(cell: Cell, goals: Collection[int]) -> list[int]:
    return [goal for goal in goals if cell.statuses.get(goal, Status.OPEN) is Status.OPEN]


def _rate_search(search: Reachability, cell: Cell, goals: Collection[int] | None) -> tuple[float, ...]:
    """A search is better if it meets a goal later, then if it fails later, then if its samples are narrower."""
    time_index = len(search.system.variables) - 1
    overlaps = [search.overlaps[goal].region.box[time_index][0] for goal in goals or () if goal in search.overlaps]
    end = math.inf if search in cell.completed else search.time[0]
    widths = [high - low for sample in search.samples for low, high in sample.offsets]
    return min([end, *overlaps]), end, -sum(widths) / max(len(widths), 1)


def get_search_end(horizon: Fraction | None, overlap_time: float, effort: int) -> Fraction:
    """Return until when to simulate: alternately a little past the first overlap, and up to the horizon."""
    if horizon is not None and (effort % 2 or not 0 < 2 * overlap_time < horizon):
        return horizon
    return Fraction(f"{(overlap_time or 1) * (2 if horizon is not None else 2 * 3**effort):.3g}")
