"""`cpsverify daemon`: decisions over MQTT."""

import asyncio
import gc
import os
import signal
import socket
import sys
from contextlib import ExitStack, suppress
from typing import Any

import click

from cpsverify.cli.common.monitor_options import monitor_options
from cpsverify.cli.common.network_options import (
    CREDENTIALS,
    LOOPBACK,
    build_endpoint,
    credential_options,
    make_file_option,
    parse_address,
)
from cpsverify.cli.common.options import reload_params
from cpsverify.client.endpoint import Endpoint
from cpsverify.daemon.diagnostics import log_to_stderr
from cpsverify.daemon.embedded_broker import EmbeddedBroker
from cpsverify.daemon.log.records import StoredMonitorConfig
from cpsverify.daemon.log.writer import DecisionLogWriter
from cpsverify.daemon.monitor_config import MonitorConfig
from cpsverify.daemon.reloader import LoadedModel
from cpsverify.daemon.service import Service, ServiceOptions
from cpsverify.protocol.codec import validate_topic_level
from cpsverify.util.outputs import OutputKind, check_output

_THREAD_SWITCH_SECONDS = 0.001


@click.command("daemon")
@monitor_options
@click.option("--broker", metavar="URL", help="mqtt://HOST:PORT, or mqtts://HOST:PORT for TLS.")
@click.option(
    "--listen",
    metavar="[HOST:]PORT",
    callback=parse_address,
    help="Without --broker: where the embedded broker listens.  [default: 127.0.0.1:1883]",
)
@credential_options
@click.option("--plant", "plants", metavar="NAME", multiple=True, help="Serve only this plant. It may be repeated.")
@click.option("--group", metavar="NAME", help="Share the requests with the other daemons of this group.")
@click.option("--name", help="The DAEMON in cpsverify/v1/status/DAEMON.  [default: HOST-PID]")
@make_file_option("--log", help="Append each request and its decision to this file, for `replay`.")
@click.option(
    "--log-size",
    metavar="MB",
    type=click.FloatRange(0, 1e9, min_open=True),
    default=100,
    show_default=True,
    help="Start a new log file at this size.",
)
@click.option("--log-keep", metavar="N", type=click.IntRange(min=1), help="Delete all but the newest N full log files.")
@click.option("--metrics", metavar="[HOST:]PORT", callback=parse_address, help="Serve Prometheus metrics here.")
@click.option("--json-logs", is_flag=True, help="Write standard error as JSON Lines.")
@click.option("--stop-with", metavar="PID", type=int, help="Stop when this parent process has gone.")
def command(**arguments: Any) -> None:
    """Decide requests over MQTT, for any number of plants.

    SIGTERM stops it. SIGHUP loads the model again, and switches once the new one is warm.
    """
    _check_option_conflicts(arguments)
    reload_signals: list[int] = []
    signal.signal(signal.SIGHUP, lambda signal_number, _: reload_signals.append(signal_number))
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # The event loop enforces the deadlines, so it must not wait long for the GIL while a thread evaluates.
    sys.setswitchinterval(_THREAD_SWITCH_SECONDS)
    with suppress(KeyboardInterrupt), log_to_stderr(arguments["json_logs"]), ExitStack() as exit_stack:
        options = _build_service_options(arguments, exit_stack)
        initial_model = options.load_model()
        gc.freeze()
        asyncio.run(_run_service(options, initial_model, reload_signals))


async def _run_service(options: ServiceOptions, initial_model: LoadedModel, reload_signals: list[int]) -> None:
    await Service(options, initial_model).run(reload=bool(reload_signals))


def _check_option_conflicts(arguments: dict[str, Any]) -> None:
    if arguments["broker"] and arguments["listen"]:
        raise click.UsageError("--listen is for the embedded broker; leave it out, or leave out --broker")
    for name in (*CREDENTIALS, "group"):
        if arguments[name] and not arguments["broker"]:
            raise click.UsageError(f"the embedded broker cannot do --{name.replace('_', '-')}; give --broker")


def _build_service_options(arguments: dict[str, Any], exit_stack: ExitStack) -> ServiceOptions:
    context, initial_params = click.get_current_context(), [arguments["params"]]

    def load_model() -> LoadedModel:
        params = initial_params.pop() if initial_params else reload_params(context)
        config = MonitorConfig(arguments["path"], params, arguments["horizon"], tuple(arguments["properties"]))
        properties = config.properties or tuple(config.load_template().properties)
        monitor = config.create_monitor(arguments["proofs"], arguments["memory_mb"])
        return LoadedModel(monitor, StoredMonitorConfig.from_config(config), properties)

    name = validate_topic_level(arguments["name"] or f"{socket.gethostname()}-{os.getpid()}", "daemon")
    group = arguments["group"] and validate_topic_level(arguments["group"], "group")
    plants = frozenset(validate_topic_level(plant, "plant") for plant in arguments["plants"])
    embedded_broker = log_writer = None
    if arguments["broker"]:
        endpoint = build_endpoint(arguments["broker"], arguments)
    else:
        embedded_broker = exit_stack.enter_context(EmbeddedBroker(*arguments["listen"] or (LOOPBACK, 1883)))
        endpoint = Endpoint.from_url(embedded_broker.url)
    if arguments["log"]:
        other_paths = [arguments[key] for key in ("path", "proofs", "password_file")]
        check_output(arguments["log"], OutputKind.DECISION_LOG, [*other_paths, context.params["params_file"]])
        log_writer = exit_stack.enter_context(
            DecisionLogWriter(arguments["log"], arguments["log_size"] * 2**20, arguments["log_keep"])
        )
    return ServiceOptions(
        load_model,
        endpoint,
        name,
        group,
        embedded_broker,
        log_writer,
        arguments["metrics"],
        arguments["stop_with"],
        plants,
    )
