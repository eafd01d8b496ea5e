"""Decides a grid in chunks, on the local cores or a Dask cluster.

Each process keeps one `Batch`, so it reuses proofs across chunks. A chunk's verdicts do not depend on the process that
decides it, so the chunks of a crashed worker are retried.
"""

import pickle
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cpsverify.analysis.cluster import connect_to_scheduler, wait_for_result, worker_lock
from cpsverify.analysis.sweep.batch import Batch, Outcome
from cpsverify.analysis.sweep.grid import Columns, Grid
from cpsverify.model.errors import InputError
from cpsverify.model.template import Template
from cpsverify.process.task_group import ForkedTaskGroup, TaskExit
from cpsverify.protocol.decision import Reason
from cpsverify.util.budget import Budget

_MAX_CHUNK_SIZE = 20_000
_CHUNKS_PER_WORKER = 16
_MAX_ATTEMPTS = 3
_MAX_START_POINTS = 64


@dataclass(frozen=True)
class SweepConfig:
    """The model and the options that apply at every point."""

    template: Template
    over: tuple[str, ...]
    params: Mapping[str, object]
    horizon: Fraction | None
    properties: tuple[str, ...]
    seconds_per_point: float

    def make_batch(self) -> Batch:
        return Batch(
            self.template,
            self.over,
            params=self.params,
            horizon=self.horizon,
            properties=self.properties,
            seconds_per_point=self.seconds_per_point,
        )


class Chunk(NamedTuple):
    """The outcome at `points[k]` is `outcomes[codes[k]]`."""

    points: range
    outcomes: list[Outcome]
    codes: NDArray[np.int32]


def _decide_chunk(batch: Batch, points: range, columns: Columns) -> Chunk:
    codes_by_outcome: dict[Outcome, int] = {}
    codes = [codes_by_outcome.setdefault(outcome, len(codes_by_outcome)) for outcome in batch.decide_points(columns)]
    return Chunk(points, list(codes_by_outcome), np.array(codes, np.int32))


def _make_unknown_chunk(points: range, detail: str) -> Chunk:
    return Chunk(points, [Outcome(Reason.UNKNOWN, (), detail)], np.zeros(len(points), np.int32))


def _split_points(size: int, worker_count: int) -> list[range]:
    chunk_size = max(1, min(_MAX_CHUNK_SIZE, size // (_CHUNKS_PER_WORKER * worker_count)))
    return [range(start, min(size, start + chunk_size)) for start in range(0, size, chunk_size)]


def _validate_config(config: SweepConfig, grid: Grid) -> tuple[SweepConfig, Batch]:
    """Return the config and its batch, or raise InputError if the options fit no sampled point.

    An option such as `--set speed[3]=1` may fit only some swept sizes, and not the default one.
    """
    try:
        return config, config.make_batch()
    except InputError:
        declarations = config.template.parameters
        axes = [axis for axis in grid.axes if axis.name in declarations and declarations[axis.name].size is None]
        for step in range(min(_MAX_START_POINTS, max([len(axis.values) for axis in axes], default=0))):
            point = {axis.name: axis.values[(-1 - step) % len(axis.values)] for axis in axes}
            candidate = replace(config, params={**config.params, **point})
            with suppress(InputError):
                return candidate, candidate.make_batch()
        raise


def sweep_locally(config: SweepConfig, grid: Grid, job_count: int) -> Iterator[Chunk]:
    """Yield the chunks in order."""
    batch, chunk_ranges = _validate_config(config, grid)[1], _split_points(grid.size, job_count)

    def decide_chunks(queue: Sequence[range]) -> Iterator[Chunk]:
        return (_decide_chunk(batch, points, grid.get_columns(points)) for points in queue)

    queues = {
        str(worker_index): deque(chunk_ranges[worker_index::job_count])
        for worker_index in range(min(job_count, len(chunk_ranges)))
    }
    failure_counts: dict[range, int] = {}
    finished: dict[range, Chunk] = {}
    pending = deque(chunk_ranges)
    with ForkedTaskGroup[Chunk](Budget()) as task_group:
        for name, queue in queues.items():
            task_group.start_task(name, partial(decide_chunks, queue))
        for name, message in task_group:
            queue = queues[name]
            if not isinstance(message, TaskExit):
                finished[queue.popleft()] = message
            elif queue:
                failure_counts[queue[0]] = failure_counts.get(queue[0], 0) + 1
                if failure_counts[queue[0]] == _MAX_ATTEMPTS:
                    finished[queue[0]] = _make_unknown_chunk(queue[0], message.reason)
                    queue.popleft()
                task_group.start_task(name, partial(decide_chunks, queue))
            while pending and pending[0] in finished:
                yield finished.pop(pending.popleft())


@lru_cache(maxsize=2)
def _load_batch(pickled_config: bytes) -> Batch:
    batch: Batch = pickle.loads(pickled_config).make_batch()
    return batch


def _decide_remotely(pickled_config: bytes, points: range, columns: Columns) -> Chunk:
    with worker_lock:
        return _decide_chunk(_load_batch(pickled_config), points, columns)


def sweep_on_cluster(config: SweepConfig, grid: Grid, scheduler: str) -> Iterator[Chunk]:
    """Yield the chunks in order. The scheduler reassigns the chunks of a crashed worker."""
    pickled_config = pickle.dumps(_validate_config(config, grid)[0])
    with connect_to_scheduler(scheduler) as client:
        worker_count = max(1, len(client.nthreads()))
        running: deque[tuple[range, Any]] = deque()
        for points in _split_points(grid.size, worker_count):
            task = client.submit(_decide_remotely, pickled_config, points, grid.get_columns(points), pure=False)
            running.append((points, task))
            if len(running) > _CHUNKS_PER_WORKER * worker_count:
                yield _collect_chunk(*running.popleft())
        while running:
            yield _collect_chunk(*running.popleft())


def _collect_chunk(points: range, task: Any) -> Chunk:
    chunk: Chunk | None = wait_for_result([task], Budget())[1]
    return chunk or _make_unknown_chunk(points, "every worker that took these points died")
