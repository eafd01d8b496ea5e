"""`cpsverify bridge`: a guard for sensors that publish on their own MQTT topics."""

import asyncio
from typing import Any

import click

from cpsverify.bridge.config import read_bridge_config
from cpsverify.bridge.service import Bridge
from cpsverify.cli.common.network_options import build_endpoint, credential_options
from cpsverify.cli.common.options import FILE
from cpsverify.daemon.diagnostics import log_to_stderr


@click.command("bridge")
@click.argument("path", metavar="CONFIG.yaml", type=FILE)
@click.option("--broker", metavar="URL", help="In place of the configuration's.")
@credential_options
@click.option("--json-logs", is_flag=True, help="Write standard error as JSON Lines.")
def command(path: str, broker: str | None, json_logs: bool, **credentials: Any) -> None:
    """Sample sensors from their MQTT topics, ask the daemon, and publish an enable signal.

    SIGTERM publishes the fallback and stops it.
    """
    config = read_bridge_config(path)
    endpoint = build_endpoint(broker or config.broker, credentials)
    with log_to_stderr(json_logs):
        asyncio.run(Bridge(config, endpoint).run())
