"""Decisions as fixed-size rows in one array of bounded capacity, from which the oldest are dropped."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from cpsverify.protocol.decision import Reason

MAX_PLANTS = 2000
REASONS = tuple(Reason)
REASON_CODES = {reason.value: code for code, reason in enumerate(REASONS)}
GO_CODE = REASON_CODES[Reason.SAFE]

ROW_TYPE = np.dtype(
    [("time", "f8"), ("plant", "u2"), ("reason", "u1"), ("latency_ms", "f4"), ("budget_ms", "f4"), ("offset", "i8")]
)
type Row = tuple[float, int, int, float, float, int]
"""The fields of ROW_TYPE. budget_ms is NaN if unknown, and offset is the record's position in a log."""

_PERIOD_SAMPLE_COUNT = 16
_SILENT_PERIOD_COUNT = 3
_MIN_SILENCE_SECONDS = 1.0
_DEFAULT_SILENCE_SECONDS = 5.0


@dataclass(slots=True)
class Plant:
    """last_row outlives the store's rows, so a plant that fell silent long ago is still listed."""

    name: str
    last_row: Row | None = None
    last_request_time: float = 0.0
    recent_times: deque[float] = field(default_factory=lambda: deque(maxlen=_PERIOD_SAMPLE_COUNT))

    @property
    def silence_threshold(self) -> float:
        """The seconds without a decision after which the plant is silent."""
        gaps = sorted(later - earlier for earlier, later in pairwise(self.recent_times))
        if not gaps:
            return _DEFAULT_SILENCE_SECONDS
        # The upper quartile ignores an outage, and the near-zero gaps between redundant daemons' decisions.
        return max(_MIN_SILENCE_SECONDS, _SILENT_PERIOD_COUNT * gaps[3 * (len(gaps) - 1) // 4])


class DecisionStore:
    """A decision's index counts from the first one ever added, and stays valid until its row is dropped."""

    def __init__(self, capacity: int) -> None:
        self._buffer = np.empty(capacity, ROW_TYPE)
        self._row_count = 0
        self.first_index = 0
        self.plants: list[Plant] = []
        self.plant_indices: dict[str, int] = {}
        self.has_ignored_plants = False

    @property
    def rows(self) -> NDArray[np.void]:
        return self._buffer[: self._row_count]

    @property
    def next_index(self) -> int:
        return self.first_index + self._row_count

    def register_plant(self, name: str) -> int | None:
        """Return the plant's index, or None if it is new and there are MAX_PLANTS already."""
        if name not in self.plant_indices:
            if len(self.plants) == MAX_PLANTS:
                self.has_ignored_plants = True
                return None
            self.plant_indices[name] = len(self.plants)
            self.plants.append(Plant(name))
        return self.plant_indices[name]

    def append_rows(self, rows: Sequence[Row]) -> None:
        """At most half the capacity may be appended at once."""
        if self._row_count + len(rows) > len(self._buffer):
            self.drop_rows(max(len(rows), len(self._buffer) // 8))
        with np.errstate(over="ignore"):
            self._buffer[self._row_count : self._row_count + len(rows)] = rows
        self._row_count += len(rows)
        for row in rows:
            plant = self.plants[row[1]]
            plant.last_row = row
            plant.recent_times.append(row[0])

    def drop_rows(self, count: int) -> None:
        """Drop the oldest count rows."""
        self._buffer[: self._row_count - count] = self._buffer[count : self._row_count]
        self._row_count -= count
        self.first_index += count

    def get_row(self, index: int) -> np.void | None:
        return self.rows[index - self.first_index] if self.first_index <= index < self.next_index else None

    def find_decision(
        self, plant_name: str, is_no_go: bool, max_time: float, before_index: int | None, after_index: int | None
    ) -> int | None:
        """Return the index of the plant's last matching decision or, with after_index, of its first."""
        if plant_name not in self.plant_indices:
            return None
        rows = self.rows
        is_match = (rows["plant"] == self.plant_indices[plant_name]) & (rows["time"] <= max_time)
        indices = self.first_index + np.flatnonzero(is_match & (rows["reason"] != GO_CODE) if is_no_go else is_match)
        if before_index is not None:
            indices = indices[indices < before_index]
        if after_index is not None:
            indices = indices[indices > after_index][:1]
        return int(indices[-1]) if len(indices) else None
