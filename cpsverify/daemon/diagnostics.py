"""The daemon's log lines on standard error, and its notifications to systemd."""

import json
import logging
import os
import queue
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

_MAX_PENDING_LINES = 1000
_FLUSH_TIMEOUT_SECONDS = 1.0


def make_event(name: str, **fields: object) -> dict[str, object]:
    """Return the `extra` argument of a log call, which gives the JSON line its `event` and `fields`."""
    return {"fields": {"event": name, **fields}}


class _NonBlockingLogHandler(logging.Handler):
    """Drops lines if standard error is not being read, so that logging never blocks a decision."""

    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json
        self.pending_lines: queue.Queue[str | None] = queue.Queue(_MAX_PENDING_LINES)

    def emit(self, record: logging.LogRecord) -> None:
        timestamp = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        level, message = record.levelname.lower(), self.format(record)
        if self._as_json:
            fields = getattr(record, "fields", {"event": record.module})
            line = json.dumps({"time": timestamp, "level": level, **fields, "message": message})
        else:
            line = f"{timestamp} {level} {message}"
        with suppress(queue.Full):
            self.pending_lines.put_nowait(line)

    def write_lines(self) -> None:
        while (line := self.pending_lines.get()) is not None:
            with suppress(OSError):
                os.write(sys.stderr.fileno(), f"{line}\n".encode(errors="backslashreplace"))


@contextmanager
def log_to_stderr(as_json: bool) -> Iterator[None]:
    handler = _NonBlockingLogHandler(as_json)
    writer = threading.Thread(target=handler.write_lines, name="cpsverify-stderr", daemon=True)
    writer.start()
    logging.getLogger().addHandler(handler)
    logging.getLogger("cpsverify").setLevel(logging.INFO)
    try:
        yield
    finally:
        logging.getLogger().removeHandler(handler)
        with suppress(queue.Full):
            handler.pending_lines.put(None, timeout=_FLUSH_TIMEOUT_SECONDS)
        writer.join(_FLUSH_TIMEOUT_SECONDS)


def notify_systemd(state: str) -> None:
    """Send `state` by the sd_notify protocol. Does nothing unless NOTIFY_SOCKET is set."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notify_socket:
            notify_socket.setblocking(False)
            notify_socket.sendto(state.encode(), "\0" + address[1:] if address[0] == "@" else address)
