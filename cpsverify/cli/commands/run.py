"""`cpsverify run`: a simulated plant, its guard and the daemon, in closed loop over MQTT."""

import json
import signal
import sys
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext, suppress
from dataclasses import replace
from typing import Any

import click
lazy from rich.console import Console
lazy from rich.live import Live
lazy from rich.text import Text

from cpsverify.cli.common.scenario_options import make_number_parser, scenario_options
lazy from cpsverify.client.endpoint import Endpoint
lazy from cpsverify.report.plots.closed_loop_plot import plot_run
lazy from cpsverify.report.plots.figure import truncate_label
lazy from cpsverify.report.text.closed_loop import (
    HEADER,
    format_current_values,
    format_entry,
    format_run_summary,
    serialize_run,
)
lazy from cpsverify.sim.loop import ClosedLoop, Cycle, RunRecord, SimulationEvent, build_model_options, create_daemon
lazy from cpsverify.sim.plant import Plant
lazy from cpsverify.sim.reader import read_scenario
lazy from cpsverify.web import require_web_extra
lazy from cpsverify.web.server_process import ServerProcess

EXIT_VIOLATED = 1


@click.command("run")
@scenario_options
@click.option("--no-verifier", is_flag=True, help="Obey every command unchecked, to see what would happen.")
@click.option("--no-daemon", is_flag=True, help="Ask a daemon that already serves --broker.")
@click.option(
    "--speed", metavar="FACTOR", callback=make_number_parser(1e-6, 1e9), help="Plant seconds in a real second."
)
@click.option("--fast", is_flag=True, help="Run as fast as the decisions come.")
@click.option(
    "--duration", metavar="SECONDS", callback=make_number_parser(1e-6, 1e9), help="In place of the scenario's."
)
@click.option("-q", "--quiet", is_flag=True, help="Leave out the line for each cycle.")
@click.option("--web", is_flag=True, help="Show the run in the live view, in a browser.")
def command(path: str, broker: Endpoint | None, as_json: bool, plot: str | None, **options: Any) -> None:
    """Run a simulated plant against the verifier, over MQTT.

    Exit status: 0 if the plant broke no property, 1 if it did.
    """
    if options["no_daemon"] and not broker:
        raise click.UsageError("--no-daemon needs the daemon's --broker")
    if options["web"] and options["no_verifier"]:
        raise click.UsageError("--web shows the verifier's decisions; leave out --no-verifier")
    if options["web"]:
        require_web_extra()
    scenario = read_scenario(path, options["settings"])
    timing_overrides = {name: options[name] for name in ("duration", "speed") if options[name]}
    scenario = replace(scenario, timing=replace(scenario.timing, **timing_overrides))
    is_batch = (as_json or options["quiet"]) and not (options["speed"] or options["web"])
    loop = ClosedLoop(
        Plant(scenario, options["seed"]), None if options["fast"] or is_batch else float(scenario.timing.speed)
    )
    with ExitStack() as exit_stack:
        entries: Generator[Cycle | SimulationEvent]
        if options["no_verifier"]:
            entries = loop.run_unguarded()
        elif broker and options["no_daemon"]:
            entries = loop.run_guarded(broker)
        else:
            daemon = exit_stack.enter_context(create_daemon(loop.plant, broker))
            entries = loop.run_guarded(broker or daemon.url, daemon.hash)
        exit_stack.enter_context(closing(entries))
        if options["web"]:
            web_url = exit_stack.enter_context(_open_live_view(loop.plant, broker, str(broker or daemon.url)))
        if as_json:
            deque(entries, maxlen=0)
            click.echo(json.dumps(serialize_run(loop.record)))
        else:
            _print_run(entries, loop.record, options["quiet"])
        if plot:
            plot_run(loop.record, plot)
        if options["web"] and sys.stdin.isatty():
            with suppress(KeyboardInterrupt):
                click.echo(f"The run has ended. Its view stays at {web_url} until Ctrl-C.", err=True)
                signal.pause()
    sys.exit(EXIT_VIOLATED if loop.record.violations else 0)


@contextmanager
def _open_live_view(plant: Plant, broker: Endpoint | None, broker_url: str) -> Iterator[str]:
    """Yield the view's URL. The server is a process of its own, so it never holds this one's interpreter lock."""
    model_path = plant.scenario.model_path.absolute()
    with ServerProcess(model_path, "--broker", broker_url, *build_model_options(plant, broker)) as server:
        click.echo(f"ready: {server.url}", err=True)
        yield server.url


def _print_run(entries: Iterator[Cycle | SimulationEvent], record: RunRecord, quiet: bool) -> None:
    """Print a line per entry and, on a terminal, the plant's current values below them."""
    console, scenario = Console(), record.scenario
    title = f"{scenario.name}: {scenario.description}".removesuffix(": ")
    console.print(Text(truncate_label(title, 500), "bold"), soft_wrap=True)
    if not quiet:
        console.print(HEADER)
    # No refresh thread, since it would add to the measured latencies.
    live = Live(console=console, auto_refresh=False, transient=True)
    with live if console.is_interactive and not quiet else nullcontext():
        for entry in entries:
            if not quiet or isinstance(entry, SimulationEvent):
                console.print(format_entry(entry), soft_wrap=True)
            if live.is_started:
                live.update(format_current_values(record, console.width), refresh=True)
    console.print("", *format_run_summary(record), sep="\n", soft_wrap=True)
