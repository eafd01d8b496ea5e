"""`cpsverify serve` as a child process, for `run --web`, benchmarks and tests."""

import os
import subprocess
import sys
import threading
from typing import Self

from cpsverify.model.errors import InputError

_READY_PREFIX = "ready: "
_STOP_TIMEOUT_SECONDS = 10


class ServerProcess:
    """Entering waits for the `ready` line and sets `url`, which has the token. Leaving stops the server."""

    def __init__(self, *arguments: object) -> None:
        self._arguments = [*map(str, arguments), "--stop-with", str(os.getpid())]
        self.url = ""

    @property
    def pid(self) -> int:
        return self._process.pid

    def __enter__(self) -> Self:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "cpsverify", "serve", *self._arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            errors="replace",
            process_group=0,
        )
        assert self._process.stderr
        startup_lines = []
        for line in self._process.stderr:
            if line.startswith(_READY_PREFIX):
                self.url = line.removeprefix(_READY_PREFIX).strip()
                threading.Thread(target=self._forward_stderr, daemon=True).start()
                return self
            startup_lines.append(line)
        self._process.communicate()
        raise InputError(f"the web server did not start:\n{''.join(startup_lines).rstrip()}")

    def _forward_stderr(self) -> None:
        assert self._process.stderr
        with self._process.stderr as lines:
            for line in lines:
                sys.stderr.write(line)

    def __exit__(self, *_: object) -> None:
        self._process.terminate()
        try:
            self._process.wait(_STOP_TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
