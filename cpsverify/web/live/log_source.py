"""Decisions from a log file, which is followed as it grows. A row keeps only its record's offset."""

import asyncio
import math
import os
from codecs import BOM_UTF8
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import BinaryIO

import msgspec

from cpsverify.daemon.log.records import FORMAT_VERSION, MAX_RECORD_BYTES, StoredMonitorConfig, decode_record
from cpsverify.model.errors import InputError, SourceLocation
from cpsverify.protocol.decision import Decision, Reason
from cpsverify.web.live.source import DecisionSource, SourceStatus
from cpsverify.web.live.store import GO_CODE, REASON_CODES, Row

CAPACITY = 5_000_000
_CHUNK_BYTES = 2**20
_POLL_SECONDS = 0.25
_ACTIVE_SECONDS = 60
_UNKNOWN_CODE = REASON_CODES[Reason.UNKNOWN]


class _RequestSummary(msgspec.Struct, gc=False):
    budget_ms: float | None = None


class _DecisionSummary(msgspec.Struct, gc=False):
    go: bool
    reason: str = ""
    ms: float = 0.0


class _RecordSummary[Request](msgspec.Struct, gc=False):
    """The fields of a record that a timeline needs. The others are skipped without being built."""

    format: int
    time: datetime
    plant: str
    model: str
    decision: _DecisionSummary
    request: Request | None = None
    setup: StoredMonitorConfig | None = None


_decode_summary = msgspec.json.Decoder(_RecordSummary[_RequestSummary]).decode
_decode_with_invalid_request = msgspec.json.Decoder(_RecordSummary[object]).decode


class LogSource(DecisionSource):
    def __init__(self, path: Path) -> None:
        super().__init__(path.name, CAPACITY)
        self._path = path
        if not path.is_file():
            raise InputError("this is not a file; give a log that `daemon --log` wrote", SourceLocation(str(path)))
        self._file: BinaryIO = path.open("rb")
        self._seen_hashes: set[str] = set()
        self._reset_position()

    def _reset_position(self) -> None:
        self._offset = self._line_count = self._damaged_count = self._first_damaged_line = 0
        self._error = ""
        self._is_loading, self._has_partial_line = True, False

    async def run(self) -> None:
        self.is_open.set()
        try:
            while True:
                await asyncio.sleep(0 if self.read_chunk() else _POLL_SECONDS)
        finally:
            self._file.close()

    def read_chunk(self) -> bool:
        """Add the next complete lines to the store. Return False at the end of the file."""
        try:
            self._file.seek(self._offset)
            chunk = self._file.read(_CHUNK_BYTES) + self._file.readline(MAX_RECORD_BYTES)
            *lines, last_line = chunk.split(b"\n")
            # An unterminated line is still being written, unless it is complete or past the size limit.
            if len(last_line) >= MAX_RECORD_BYTES or (last_line and not lines and _is_record(last_line)):
                self._add_lines([*lines, last_line])
                self._offset -= 1
                self._line_count -= 1
            elif lines:
                self._add_lines(lines)
            else:
                self._is_loading, self._has_partial_line = False, bool(last_line.strip())
                return self._reopen_if_replaced()
        except OSError as error:
            self._error, self._is_loading = f"The log cannot be read ({error.strerror}).", False
            return False
        return True

    def _reopen_if_replaced(self) -> bool:
        """After rotation or truncation the stored offsets are invalid, so reading starts again."""
        with suppress(FileNotFoundError):
            file_status = os.fstat(self._file.fileno())
            if file_status.st_size < self._offset or not os.path.samestat(self._path.stat(), file_status):
                new_file = self._path.open("rb")
                self._file.close()
                self._file = new_file
                self._store.drop_rows(len(self._store.rows))
                self._reset_position()
                return True
        return False

    def _add_lines(self, lines: list[bytes]) -> None:
        rows: list[Row] = []
        offset, plant_indices = self._offset, self._store.plant_indices
        for line_number, line in enumerate(lines, self._line_count + 1):
            line_offset, offset = offset, offset + len(line) + 1
            try:
                record = _decode_summary(line)
            except ValueError, RecursionError:
                if (recovered := self._recover_record(line, line_number)) is None:
                    continue
                record = recovered
            if record.format != FORMAT_VERSION:
                self._error = f"Line {line_number} of the log has format {record.format}; upgrade cpsverify."
                continue
            if record.setup and record.model not in self._seen_hashes:
                self._add_stored_model(record.model, record.setup)
            plant_index = plant_indices.get(record.plant)
            if plant_index is None and (plant_index := self._store.register_plant(record.plant)) is None:
                continue
            decision = record.decision
            reason_code = REASON_CODES.get(decision.reason, _UNKNOWN_CODE)
            if reason_code == GO_CODE and not decision.go:
                reason_code = _UNKNOWN_CODE
            budget_ms = record.request.budget_ms if record.request else None
            if budget_ms is None:
                budget_ms = self._default_budgets_ms.get(record.model, math.nan)
            rows.append((record.time.timestamp(), plant_index, reason_code, decision.ms, budget_ms, line_offset))
        self._offset, self._line_count = offset, self._line_count + len(lines)
        if rows:
            self._store.append_rows(rows)

    def _recover_record(self, line: bytes, line_number: int) -> _RecordSummary[_RequestSummary] | None:
        """Decode a line with a byte order mark or an invalid request, or count it as damaged."""
        with suppress(ValueError, RecursionError):
            record = _decode_with_invalid_request(line.removeprefix(BOM_UTF8))
            return _RecordSummary(
                record.format, record.time, record.plant, record.model, record.decision, setup=record.setup
            )
        if line.strip():
            self._damaged_count += 1
            self._first_damaged_line = self._first_damaged_line or line_number
        return None

    def _add_stored_model(self, model_hash: str, stored: StoredMonitorConfig) -> None:
        self._seen_hashes.add(model_hash)
        with suppress(InputError):  # get_model_config reports the missing model.
            self.add_model(replace(stored.to_config(stored.path), texts={stored.path: stored.text, **stored.files}))

    def get_status(self) -> SourceStatus:
        row_count = len(self._store.rows)
        if self._is_loading:
            return SourceStatus(f"loading, {row_count:,} decisions so far", True, "")
        problems = [self._error, self._describe_plant_limit()]
        if (self._damaged_count or self._has_partial_line) and not row_count:
            problems.append("No line is a record. Give a UTF-8 log that `daemon --log` wrote.")
        elif self._damaged_count:
            problems.append(
                f"The log is damaged: skipped {self._damaged_count:,} of its lines, "
                f"the first at line {self._first_damaged_line:,}."
            )
        status = f"{row_count:,} decisions" + ", and an incomplete last line" * self._has_partial_line
        return SourceStatus(status, not any(problems), " ".join(filter(None, problems)))

    def get_default_window(self, now: float, bucket_count: int) -> tuple[float, float]:
        times = self._store.rows["time"]
        start, end = (float(times.min()), float(times.max())) if len(times) else (now, now)
        end = max(end, now) if now - end < _ACTIVE_SECONDS else end
        return start, start + max(1, 1.005 * (end - start))

    def read_messages(self, index: int) -> tuple[bytes | None, Decision] | None:
        if (row := self._store.get_row(index)) is None:
            return None
        self._file.seek(int(row["offset"]))
        line = self._file.readline(MAX_RECORD_BYTES).removeprefix(BOM_UTF8)
        decoded = decode_record(line, SourceLocation(str(self._path)))
        return decoded and (decoded[0].payload, decoded[1])


def _is_record(line: bytes) -> bool:
    with suppress(ValueError, RecursionError):
        return bool(_decode_with_invalid_request(line.removeprefix(BOM_UTF8)))
    return False
