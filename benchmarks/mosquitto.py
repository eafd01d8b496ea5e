"""A private Mosquitto on a free loopback port, for benchmarks and tests."""

import getpass
import os
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Self


def find_free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


class Mosquitto:
    """`settings` follow the `listener` line of its configuration."""

    def __init__(self, settings: str = "allow_anonymous true") -> None:
        self.port = find_free_port()
        self.url = f"mqtt://127.0.0.1:{self.port}"
        self._settings = settings

    def __enter__(self) -> Self:
        self._directory = tempfile.TemporaryDirectory()
        self._config_path = Path(self._directory.name, "mosquitto.conf")
        self._log_path = Path(self._directory.name, "output")
        base_config = f"user {getpass.getuser()}\nset_tcp_nodelay true\nlistener {self.port} 127.0.0.1"
        self._config_path.write_text(f"{base_config}\n{self._settings}\n")
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        self._directory.cleanup()

    def start(self) -> None:
        program = shutil.which("mosquitto", path=os.environ["PATH"] + os.pathsep + "/usr/sbin")
        if not program:
            raise SystemExit("this needs the Mosquitto broker; install it")
        with self._log_path.open("w") as output:
            self.process = subprocess.Popen([program, "-c", self._config_path], stdout=output, stderr=output)
        while " running" not in self._log_path.read_text():
            if self.process.poll() is not None:
                raise RuntimeError(self._log_path.read_text())
            time.sleep(0.005)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()
