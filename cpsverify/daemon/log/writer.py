"""Appends to the decision log from a dedicated thread, so that a slow or full disk delays no decision.

Written bytes are never changed. A partial write leaves a torn line, which the next write terminates first, so that no
other record is damaged.
"""

import fcntl
import logging
import os
import threading
import time
from collections import Counter, deque
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Self

import msgspec

from cpsverify.daemon.log.records import HEADER_COPIES, StoredMonitorConfig, encode_record, truncate_request
from cpsverify.daemon.log.rotation import choose_rotated_name, delete_old_files, is_free_rotated_name, read_rotated_name
from cpsverify.model.errors import InputError, SourceLocation
from cpsverify.protocol.decision import Decision
from cpsverify.util.outputs import OutputKind, check_output

log = logging.getLogger(__name__)

MAX_PENDING_BYTES = 48 * 2**20
_ENTRY_OVERHEAD_BYTES = 600
_BATCH_SECONDS = 0.05
_SYNC_SECONDS = 1.0
_CLOSE_TIMEOUT_SECONDS = 3.0
_CHUNK_BYTES = 2**16


class _Entry(msgspec.Struct, gc=False):
    time: float
    plant: str
    stored_request: tuple[bytes, bool]
    decision: Decision
    size_bytes: int


class DecisionLogWriter:
    """At `max_bytes` the file is rotated to NAME.000001.EXT and so on. `keep_count` rotated files are kept."""

    def __init__(
        self,
        path: Path,
        max_bytes: float = 100 * 2**20,
        keep_count: int | None = None,
        wall_clock: Callable[[], float] = time.time,
    ) -> None:
        self._path, self._max_bytes, self._keep_count, self._wall_clock = path, max_bytes, keep_count, wall_clock
        self._configs: dict[str, StoredMonitorConfig] = {}
        self._pending: deque[_Entry] = deque()
        self._closing = threading.Event()
        self._is_failing = False
        self._taken_count = 0
        # Each counter is written by one thread only.
        self._bytes_in = self._bytes_out = self._overflow_count = self._failure_count = self.written_count = 0

    @property
    def dropped_count(self) -> int:
        return self._overflow_count + self._failure_count

    def register_model(self, model_hash: str, config: StoredMonitorConfig) -> None:
        self._configs[model_hash] = config

    def add_record(self, plant: str, payload: bytes, decision: Decision) -> None:
        """Queue a record, or drop it if the queue is full. Never blocks or raises."""
        stored_request = truncate_request(payload)
        size_bytes = len(stored_request[0]) + len(decision.estimate or b"") + _ENTRY_OVERHEAD_BYTES
        if self._bytes_in - self._bytes_out + size_bytes > MAX_PENDING_BYTES:
            self._overflow_count += 1
        else:
            self._bytes_in += size_bytes
            self._pending.append(_Entry(self._wall_clock(), plant, stored_request, decision, size_bytes))

    def __enter__(self) -> Self:
        try:
            self._descriptor = self._open_file()
        except BlockingIOError:
            raise InputError(
                "another daemon writes this log; give each its own", SourceLocation(str(self._path))
            ) from None
        except OSError as error:
            raise InputError(
                f"cannot be written ({error.strerror}); check the path", SourceLocation(str(self._path))
            ) from None
        self._writer = threading.Thread(target=self._run_writer, name="cpsverify-log", daemon=True)
        self._writer.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.set()
        self._writer.join(_CLOSE_TIMEOUT_SECONDS)
        self._overflow_count += len(self._pending)
        if self.dropped_count:
            log.warning("%d records were dropped from the decision log", self.dropped_count)

    def _open_file(self) -> int:
        check_output(self._path, OutputKind.DECISION_LOG)
        descriptor = os.open(self._path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o640)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            size = os.fstat(descriptor).st_size
            self._has_torn_line = size > 0 and os.pread(descriptor, 1, size - 1) != b"\n"
            self._rotated_name = read_rotated_name(self._path) or self._choose_rotated_name()
        except OSError:
            os.close(descriptor)
            raise
        self._size = size
        self._record_counts: Counter[str] = Counter()
        return descriptor

    def _choose_rotated_name(self) -> str | None:
        return choose_rotated_name(self._path) if self._path.is_file() else None

    def _run_writer(self) -> None:
        last_sync_time, is_closing = time.monotonic(), False
        while not is_closing:
            is_closing = self._closing.wait(_BATCH_SECONDS)
            end_count, check_path = self._taken_count + len(self._pending), True
            while self._taken_count < end_count:
                self._write_chunk(check_path)
                check_path = False
            if is_closing or time.monotonic() > last_sync_time + _SYNC_SECONDS:
                self._sync_file()
                last_sync_time = time.monotonic()
        os.close(self._descriptor)

    def _write_chunk(self, check_path: bool) -> None:
        """Write the oldest records in one system call, since each call waits for the GIL again."""
        lines: list[bytes] = []
        previous_count = self.written_count
        try:
            if check_path:
                self._reopen_if_replaced()
            if self._size >= self._max_bytes and self._path.is_file():
                self._rotate_file()
            free_bytes = min(self._max_bytes - self._size, _CHUNK_BYTES)
            while not lines or (free_bytes > 0 and len(lines) < len(self._pending)):
                lines.append(self._encode_entry(self._pending[len(lines)]))
                free_bytes -= len(lines[-1])
            self._append_lines(b"".join(lines))
        except Exception as error:
            self._failure_count += max(len(lines), 1) - (self.written_count - previous_count)
            self._record_counts.clear()  # The headers may be among the lost records.
            if not self._is_failing:
                log.error("cannot write %s (%s); records are being dropped", self._path, error)
            self._is_failing = True
        else:
            if self._is_failing:
                log.info("%s is written again; %d records were dropped so far", self._path, self.dropped_count)
            self._is_failing = False
        for _ in range(max(len(lines), 1)):
            self._bytes_out += self._pending.popleft().size_bytes
            self._taken_count += 1

    def _encode_entry(self, entry: _Entry) -> bytes:
        model_hash = entry.decision.model
        self._record_counts[model_hash] += 1
        has_header = self._record_counts[model_hash] <= HEADER_COPIES
        setup, rotated_name = (self._configs.get(model_hash), self._rotated_name) if has_header else (None, None)
        return encode_record(entry.time, entry.plant, entry.stored_request, entry.decision, setup, rotated_name)

    def _append_lines(self, lines: bytes) -> None:
        unwritten = b"\n" + lines if self._has_torn_line else lines
        start = int(self._has_torn_line)
        while unwritten:
            byte_count = os.write(self._descriptor, unwritten)
            self._size += byte_count
            self.written_count += unwritten.count(b"\n", start, byte_count)
            self._has_torn_line = unwritten[byte_count - 1 : byte_count] != b"\n"
            unwritten, start = unwritten[byte_count:], 0

    def _reopen_if_replaced(self) -> None:
        """Start a new file if the current one has been moved, deleted or truncated."""
        status = os.fstat(self._descriptor)
        if not (self._path.exists() and os.path.samestat(self._path.stat(), status)):
            self._reopen_file()
        elif status.st_size < self._size and self._path.is_file():
            self._size, self._record_counts = status.st_size, Counter()

    def _reopen_file(self) -> None:
        self._sync_file()
        old_descriptor, self._descriptor = self._descriptor, self._open_file()
        os.close(old_descriptor)

    def _rotate_file(self) -> None:
        name = self._rotated_name
        if not (name and is_free_rotated_name(self._path, name)):
            name = choose_rotated_name(self._path)
        self._path.rename(self._path.with_name(name))
        self._reopen_file()
        if self._keep_count is not None:
            try:
                delete_old_files(self._path, self._keep_count)
            except OSError as error:
                log.warning("an old file of the decision log cannot be deleted: %s", error)

    def _sync_file(self) -> None:
        with suppress(OSError):  # A device or a pipe cannot be synced, and a bad disk shows at the next write.
            os.fsync(self._descriptor)
