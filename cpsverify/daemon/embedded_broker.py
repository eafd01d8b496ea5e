"""A broker for evaluation and tests: amqtt, in a separate process so that it does not delay decisions."""

import asyncio
import logging
import os
import socket
import subprocess
import sys
from typing import Any, Self

lazy from amqtt.broker import Broker

from cpsverify.client.endpoint import format_address
from cpsverify.model.errors import InputError
from cpsverify.process.task_group import start_parent_watchdog


class EmbeddedBroker:
    """MQTT 3.1.1 without passwords or TLS. Port 0 picks a free one.

    The socket listens from the moment of entry, so clients may connect while the process is still starting.
    """

    def __init__(self, host: str = "127.0.0.1", port: int = 0) -> None:
        self.host, self.port = host, port

    @property
    def url(self) -> str:
        connect_host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.host, self.host)
        return f"mqtt://{format_address(connect_host, self.port)}"

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def is_running(self) -> bool:
        return self._process.poll() is None

    def __enter__(self) -> Self:
        self.start()
        return self

    def start(self) -> None:
        family = socket.AF_INET6 if ":" in self.host else socket.AF_INET
        try:
            listener = socket.create_server((self.host, self.port), family=family)
        except OSError as error:
            raise InputError(
                f"cannot start a broker on {format_address(self.host, self.port)} ({error.strerror}); "
                "pick another port with --listen, or name a running broker with --broker"
            ) from None
        with listener:
            self.port = listener.getsockname()[1]
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(listener.fileno()), str(os.getpid())],
                pass_fds=[listener.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                # Ctrl-C must reach only the daemon, which needs the broker to shut down.
                start_new_session=True,
            )

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.wait()


async def _run_broker(listener: socket.socket) -> None:
    plugins: dict[str, Any] = {"amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}}
    broker = Broker({"listeners": {"default": {"type": "external"}}, "plugins": plugins})
    await broker.start()

    async def handle_connection(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            writer.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            await broker.stream_connected(reader, writer, "default")
        finally:
            writer.close()

    server = await asyncio.start_server(handle_connection, sock=listener)
    await server.serve_forever()


if __name__ == "__main__":
    start_parent_watchdog(int(sys.argv[2]))
    logging.disable()
    asyncio.run(_run_broker(socket.socket(fileno=int(sys.argv[1]))))
