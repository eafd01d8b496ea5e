"""A daemon as a child process, for simulations, benchmarks and tests."""

import os
import re
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Iterable
from os import PathLike
from typing import Self

from cpsverify.model.errors import InputError

_READY_PATTERN = re.compile(r"ready: .* hash (?P<hash>[0-9a-f]+), on (?P<url>mqtts?://[^\s\"]+)")
_MAX_STDERR_LINES = 1000
_STOP_TIMEOUT_SECONDS = 10


class DaemonProcess:
    """Runs `cpsverify daemon MODEL OPTIONS`. Entering waits until it is ready, and exiting stops it.

    Without a `broker` it starts an embedded one on a free port, at `url`. `stderr` has its last lines.
    """

    def __init__(
        self,
        model: str | PathLike[str],
        broker: str | None = None,
        *,
        options: Iterable[object] = (),
        timeout: float = 120,
    ) -> None:
        broker_arguments = ["--broker", broker] if broker else ["--listen", "0"]
        self._arguments = [os.fspath(model), *broker_arguments, *map(str, options), "--stop-with", str(os.getpid())]
        self._timeout = timeout
        self._ready_or_exited = threading.Event()
        self._lines: deque[str] = deque(maxlen=_MAX_STDERR_LINES)
        self.url = self.hash = ""

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def stderr(self) -> list[str]:
        return list(self._lines.copy())

    def send_signal(self, signal_number: int) -> None:
        self._process.send_signal(signal_number)

    def stop(self) -> int:
        """Send SIGTERM, then SIGKILL after a timeout, and return the exit status."""
        self._process.terminate()
        try:
            self._process.wait(_STOP_TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
        self._reader.join(_STOP_TIMEOUT_SECONDS)
        return self._process.wait()

    def _read_stderr(self) -> None:
        assert self._process.stderr
        with self._process.stderr as lines:
            for line in lines:
                self._lines.append(line.rstrip("\n"))
                if not self.url and (ready_match := _READY_PATTERN.search(line)):
                    self.hash, self.url = ready_match["hash"], ready_match["url"]
                    self._ready_or_exited.set()
        self._ready_or_exited.set()

    def __enter__(self) -> Self:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "cpsverify", "daemon", *self._arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            errors="replace",
        )
        self._reader = threading.Thread(target=self._read_stderr, daemon=True)
        self._reader.start()
        try:
            self._ready_or_exited.wait(self._timeout)
        finally:
            if not self.url:
                self.stop()
        if not self.url:
            raise InputError("\n".join(["the daemon did not start:", *self.stderr]))
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
