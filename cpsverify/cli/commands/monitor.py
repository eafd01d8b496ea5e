"""`cpsverify monitor`: reads one request per line, and writes one decision per line."""

import signal
import sys
from contextlib import suppress
from time import monotonic
from typing import Any

import click

from cpsverify.cli.common.monitor_options import monitor_options
from cpsverify.daemon.diagnostics import log_to_stderr
from cpsverify.daemon.log.jsonl import read_lines
from cpsverify.daemon.monitor_config import MonitorConfig
from cpsverify.daemon.pending_request import PendingRequest, decide_request
from cpsverify.daemon.request_parser import MAX_REQUEST_BYTES
from cpsverify.online.readiness import format_coverage


@click.command("monitor")
@monitor_options
def command(proofs: str | None, memory_mb: int, **config: Any) -> None:
    """Decide requests from standard input, one JSON object a line.

    Each gets one line on standard output, in order and by its deadline.
    """
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with (
        suppress(KeyboardInterrupt),
        log_to_stderr(as_json=False),
        MonitorConfig(**config).create_monitor(proofs, memory_mb) as monitor,
    ):
        click.echo(f"ready: monitor (coverage {format_coverage(monitor.coverage)}) with hash {monitor.hash}", err=True)
        with open(sys.stdin.fileno(), "rb", closefd=False) as requests:
            for _, line in read_lines(requests, MAX_REQUEST_BYTES):
                sys.stdout.write(
                    decide_request(PendingRequest.from_payload(line, monitor, monotonic())).to_json() + "\n"
                )
                sys.stdout.flush()
