"""Recomputes a log's decisions with a long timeout, and finds the counterexamples of its no-gos."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path
from time import monotonic
from typing import Self

import msgspec

from cpsverify.daemon.log.counterexample import Counterexample, find_counterexample
from cpsverify.daemon.log.jsonl import read_lines
from cpsverify.daemon.log.records import MAX_RECORD_BYTES, Record, StoredMonitorConfig, decode_record
from cpsverify.daemon.monitor_config import MonitorConfig
from cpsverify.daemon.pending_request import PendingRequest, decide_request
from cpsverify.daemon.request_parser import read_envelope
from cpsverify.model.errors import InputError, SourceLocation
from cpsverify.model.results import KEEPS_RUNNING
from cpsverify.online.monitor import Monitor
from cpsverify.protocol.decision import Decision, Reason
from cpsverify.readers.parameters import compute_model_hash


class Agreement(StrEnum):
    AGREES = "agrees"
    DISAGREES = "disagrees"
    UNDECIDED_THEN = "undecided_then"
    UNDECIDED_NOW = "undecided_now"


@dataclass(frozen=True, slots=True)
class ReplayResult:
    location: SourceLocation
    record: Record
    logged: Decision
    recomputed: Decision

    @property
    def agreement(self) -> Agreement:
        if self.record.is_go != self.logged.go:
            return Agreement.DISAGREES
        if self.logged.reason.is_undecided:
            return Agreement.UNDECIDED_THEN
        if self.recomputed.reason.is_undecided:
            return Agreement.UNDECIDED_NOW
        return Agreement.AGREES if self.logged.reason is self.recomputed.reason else Agreement.DISAGREES


class LogReplay:
    """`override` replaces the logged model and options. `run` appends to `notes` and `damaged_lines`."""

    def __init__(self, timeout: float, override: MonitorConfig | None = None) -> None:
        self._timeout, self._override = timeout, override
        self._stored_configs: dict[str, StoredMonitorConfig] = {}
        self._current: tuple[str, MonitorConfig, Monitor] | None = None
        self._unscanned_paths: list[str] = []
        self._load_errors: dict[str, str] = {}
        self._cleanup = ExitStack()
        self.notes: list[str] = []
        self.damaged_lines: list[SourceLocation] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def run(self, paths: Sequence[str], ids: Iterable[str] = ()) -> Iterator[ReplayResult]:
        """Yield a result for every record, or only for the requests in `ids`."""
        selected_ids = set(ids)
        self._unscanned_paths = [path for path in paths if Path(path).is_file()]  # A pipe can be read once.
        for path in paths:
            for location, record, logged in self._read_records(path):
                if not selected_ids or logged.id in selected_ids:
                    yield ReplayResult(location, record, logged, self._recompute_decision(record, logged, location))

    def _read_records(self, path: str) -> Iterator[tuple[SourceLocation, Record, Decision]]:
        line_number = record_count = 0
        with open(path, "rb") as stream:
            for line_number, line in read_lines(stream, MAX_RECORD_BYTES):
                location = SourceLocation(path, line_number)
                if not (decoded := decode_record(line, location)):
                    self.damaged_lines.append(location)
                    continue
                record, decision = decoded
                if record.setup:
                    self._stored_configs[record.model] = record.setup
                record_count += 1
                yield location, record, decision
        if line_number and not record_count:
            raise InputError("no line is a record; give a log that `daemon --log` wrote", SourceLocation(path, 1))

    def _recompute_decision(self, record: Record, logged: Decision, location: SourceLocation) -> Decision:
        if (payload := record.payload) is None:
            return Decision(Reason.INVALID, detail="the request was past the size limit", id=logged.id)
        if (monitor := self._get_monitor(record.model, location)) is None:
            return Decision(Reason.UNKNOWN, detail=self._load_errors[record.model], id=logged.id)
        envelope, now = read_envelope(payload), monotonic()
        if logged.reason is not Reason.INVALID:  # Only the names in `bounds` can change the reason.
            envelope = msgspec.structs.replace(envelope, bounds=())
        if envelope.model == record.model:
            envelope = msgspec.structs.replace(envelope, model=monitor.hash)
        return decide_request(PendingRequest(envelope, monitor, now, now + self._timeout))

    def _get_monitor(self, logged_hash: str, location: SourceLocation) -> Monitor | None:
        """Return None if the logs do not have the model of `logged_hash`."""
        if self._current and self._current[0] == logged_hash:
            return self._current[2]
        if logged_hash in self._load_errors or not (config := self._resolve_config(logged_hash, location)):
            return None
        if not (self._override or config.properties or config.load_template().properties):
            # Release 0.1.0 served a model with no property, and checked only this one.
            config = replace(config, properties=(KEEPS_RUNNING,))
        self._cleanup.close()
        self._current = logged_hash, config, self._cleanup.enter_context(config.create_monitor())
        return self._current[2]

    def _find_stored_config(self, logged_hash: str) -> StoredMonitorConfig | None:
        """If the records that had the setup are torn or cut off, a later record or file may have it too."""
        while logged_hash not in self._stored_configs and self._unscanned_paths:
            with open(path := self._unscanned_paths.pop(0), "rb") as stream:
                for line_number, line in read_lines(stream, MAX_RECORD_BYTES):
                    decoded = decode_record(line, SourceLocation(path, line_number)) if b'"setup"' in line else None
                    if decoded and decoded[0].setup:
                        self._stored_configs[decoded[0].model] = decoded[0].setup
        return self._stored_configs.get(logged_hash)

    def _resolve_config(self, logged_hash: str, location: SourceLocation) -> MonitorConfig | None:
        stored = self._find_stored_config(logged_hash)
        if override := self._override:
            logged = stored.to_config(override.path) if stored else override
            horizon = logged.horizon if override.horizon is None else override.horizon
            config = MonitorConfig(
                override.path, {**logged.params, **override.params}, horizon, override.properties or logged.properties
            )
            if not _has_hash(config, logged_hash):
                self.notes.append(
                    f"{override.path} with these options is not what made the decisions from {location} on"
                )
            return config
        if not stored:
            self._load_errors[logged_hash] = "no intact record has this model; name it with --model"
            return None
        config = replace(stored.to_config(stored.path), texts={stored.path: stored.text, **stored.files})
        if not _has_hash(config, logged_hash):
            self._load_errors[logged_hash] = (
                f"the log's copy of {stored.path} does not load with the logged hash, "
                "or lacks a controller's file; name the old version with --model"
            )
            return None
        if not _has_hash(stored.to_config(stored.path), logged_hash):
            self.notes.append(f"{stored.path} has changed or gone, so the log's own copy of it was used")
        return config

    def find_counterexample(self, replay_result: ReplayResult) -> Counterexample | None:
        """Return the offline engines' trace for the `unsafe` or `blocked` that `run` has just yielded."""
        assert self._current and replay_result.record.payload
        return find_counterexample(
            self._current[1], replay_result.record.payload, replay_result.recomputed, self._timeout
        )


def _has_hash(config: MonitorConfig, expected_hash: str) -> bool:
    try:
        return (
            compute_model_hash(config.load_template().digest, config.params, config.horizon, config.properties)
            == expected_hash
        )
    except InputError:
        return False
