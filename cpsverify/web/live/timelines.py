"""Reduces the stored decisions to a fixed number of time buckets for each plant.

A bucket shows its most severe decision and its highest latency, so no zoom level hides a no-go. An empty
bucket repeats the plant's previous decision until the plant's silence threshold, and is silent after that.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cpsverify.web.live.store import GO_CODE, REASONS, DecisionStore, Plant

# In increasing severity: before the first decision, silent, go, no-go without a verdict, no-go.
_SYMBOLS = np.frombuffer(b" sgun", np.uint8)
_NONE, _SILENT, _GO, _UNDECIDED, _NO_GO = range(5)
_SEVERITIES = np.array(
    [_GO if code == GO_CODE else _UNDECIDED if reason.is_undecided else _NO_GO for code, reason in enumerate(REASONS)],
    np.uint8,
)


def summarize_plants(
    store: DecisionStore, start: float, end: float, bucket_count: int, now: float
) -> list[dict[str, object]]:
    """Return each plant's state at now and its timeline from start to end, sorted by name."""
    # With precise types, mypy takes many minutes over NumPy's overloads for structured arrays.
    rows: Any = store.rows
    plant_count = len(store.plants)
    bucket_seconds = (end - start) / bucket_count
    # Column 0 collects the rows before the window, and the last column those after it.
    shape = (plant_count, bucket_count + 2)
    columns: NDArray[np.intp] = np.clip((rows["time"] - start) / bucket_seconds + 1, 0, bucket_count + 1).astype(
        np.intp
    )
    cells = rows["plant"].astype(np.intp) * shape[1] + columns
    row_severities: NDArray[np.uint8] = _SEVERITIES[rows["reason"]]
    severities: NDArray[np.uint8] = _reduce_by_maximum(cells, row_severities, shape)
    latencies: NDArray[np.floating] = _reduce_by_maximum(cells, rows["latency_ms"], shape)
    last_numbers = _reduce_by_maximum(cells, np.arange(1, len(rows) + 1), shape)
    previous_indices = np.maximum.accumulate(last_numbers, axis=1) - 1

    thresholds = [plant.silence_threshold for plant in store.plants]
    bucket_starts = start + bucket_seconds * (np.arange(shape[1]) - 1)
    is_gap = (last_numbers == 0) & (previous_indices >= 0) & (bucket_starts < now)
    plant_indices, gap_columns = np.nonzero(is_gap)
    previous_rows = rows[previous_indices[is_gap]]
    is_held: NDArray[np.bool_] = bucket_starts[gap_columns] - previous_rows["time"] < np.take(thresholds, plant_indices)
    held_severities: NDArray[np.uint8] = _SEVERITIES[previous_rows["reason"]]
    held_severities[~is_held] = _SILENT
    severities[is_gap], latencies[is_gap] = held_severities, previous_rows["latency_ms"] * is_held

    decision_counts = _count_in_window(cells, shape)
    no_go_counts = _count_in_window(cells[row_severities != _GO], shape)
    return [
        {
            **_describe_state(store.plants[index], thresholds[index], now),
            "timeline": _SYMBOLS[severities[index, 1:-1]].tobytes().decode(),
            "latencies_ms": latencies[index, 1:-1].astype(float).round(3).tolist(),
            "decision_count": decision_counts[index],
            "no_go_count": no_go_counts[index],
        }
        for _, index in sorted(store.plant_indices.items())
    ]


def _reduce_by_maximum[T: np.generic](
    cells: NDArray[np.intp], values: NDArray[T], shape: tuple[int, int]
) -> NDArray[T]:
    maxima = np.zeros(math.prod(shape), values.dtype)
    np.maximum.at(maxima, cells, np.ascontiguousarray(values))
    return maxima.reshape(shape)


def _count_in_window(cells: NDArray[np.intp], shape: tuple[int, int]) -> list[int]:
    counts: list[int] = np.bincount(cells, minlength=math.prod(shape)).reshape(shape)[:, 1:-1].sum(axis=1).tolist()
    return counts


def _describe_state(plant: Plant, silence_threshold: float, now: float) -> dict[str, object]:
    time, _, reason_code, latency_ms, budget_ms, _ = plant.last_row or (None,) * 6
    if time is not None and now - time < silence_threshold:
        state = "go" if reason_code == GO_CODE else "no-go"
    else:
        state = "unanswered" if now - plant.last_request_time < silence_threshold else "silent"
    return {
        "name": plant.name,
        "state": state,
        "reason": None if reason_code is None else REASONS[reason_code],
        "silent_seconds": None if time is None else now - time,
        "latency_ms": latency_ms,
        "budget_ms": None if budget_ms is None or math.isnan(budget_ms) else budget_ms,
    }
