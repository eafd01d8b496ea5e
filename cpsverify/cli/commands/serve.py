"""`cpsverify serve`: the workbench, the live view and the HTTP API."""

import os
from pathlib import Path
from typing import Any

import click

from cpsverify.cli.common.network_options import CREDENTIALS, Address, build_endpoint, credential_options, parse_address
from cpsverify.cli.common.options import FILE, parameter_options
from cpsverify.web import require_web_extra
lazy from cpsverify.daemon.monitor_config import MonitorConfig
lazy from cpsverify.process.task_group import start_parent_watchdog
lazy from cpsverify.readers.source import read_source
lazy from cpsverify.web.jobs.runner import JobLimits, JobRunner
lazy from cpsverify.web.live.broker_source import BrokerSource
lazy from cpsverify.web.live.log_source import LogSource
lazy from cpsverify.web.live.source import DecisionSource
lazy from cpsverify.web.routes.common import ServerState
lazy from cpsverify.web.server import run_server
lazy from cpsverify.web.tasks.parameters import format_setting

_LIVE_NICENESS = 5


@click.command("serve")
@click.argument("path", metavar="[MODEL]", type=FILE, required=False)
@click.option("--listen", metavar="[HOST:]PORT", callback=parse_address, help="[default: 127.0.0.1:8750]")
@click.option("--broker", metavar="URL", help="Show the plants of this broker. Nothing is published.")
@click.option("--log", type=FILE, metavar="FILE", help="Show the plants of this decision log.")
@parameter_options
@credential_options
@click.option(
    "--jobs", metavar="N", type=click.IntRange(1, 256), default=4, show_default=True, help="The most jobs at once."
)
@click.option(
    "--memory",
    "memory_mb",
    metavar="MB",
    type=click.IntRange(min=1),
    default=2048,
    show_default=True,
    help="The most that one job's process may use.",
)
@click.option("--stop-with", metavar="PID", type=int, help="Stop when this parent process has gone.")
def command(path: str | None, listen: Address | None, **options: Any) -> None:
    """Serve the workbench, the live view of the plants, and the HTTP API.

    To explain a broker's no-gos, give the daemon's MODEL and its --set, --params, --horizon and --property.
    """
    require_web_extra()
    if options["broker"] and options["log"]:
        raise click.UsageError("the live view has one source; give --broker or --log")
    if not options["broker"] and any(options[name] for name in CREDENTIALS):
        raise click.UsageError("credentials are for a broker; give --broker")
    if not path and (options["params"] or options["properties"] or options["horizon"] is not None):
        raise click.UsageError("--set, --params, --horizon and --property apply to a MODEL; give one")
    if path:
        read_source(path)
    if options["stop_with"]:
        start_parent_watchdog(options["stop_with"])
    # A daemon or a plant on this host has priority over every job.
    niceness = _LIVE_NICENESS if options["broker"] or options["log"] else 0
    state = ServerState(
        JobRunner(JobLimits(max_running=options["jobs"], memory_mb=options["memory_mb"], niceness=niceness)),
        model_path=Path(os.path.abspath(path)) if path else None,
        model_options={} if options["horizon"] is None else {"horizon": format_setting(options["horizon"])},
        model_params={name: format_setting(value) for name, value in options["params"].items()},
        live_source=_create_live_source(path, options),
    )
    run_server(state, listen)


def _create_live_source(path: str | None, options: dict[str, Any]) -> DecisionSource | None:
    source: DecisionSource
    if options["broker"]:
        source = BrokerSource(build_endpoint(options["broker"], options))
    elif options["log"]:
        source = LogSource(Path(options["log"]))
    else:
        return None
    if path:
        source.add_model(MonitorConfig(path, options["params"], options["horizon"], tuple(options["properties"])))
    return source
