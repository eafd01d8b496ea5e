"""`cpsverify bench`: the latency of a scenario's decisions against the cycle budget."""

import json
import sys
from collections.abc import Iterator
from typing import Any

import click
lazy from rich.console import Console

from cpsverify.cli.common.scenario_options import make_number_parser, scenario_options
lazy from cpsverify.client.endpoint import Endpoint
lazy from cpsverify.report.plots.closed_loop_plot import plot_bench
lazy from cpsverify.report.plots.figure import truncate_label
lazy from cpsverify.report.text.closed_loop import format_bench_table
lazy from cpsverify.sim.latency import measure_in_process, measure_through_broker
lazy from cpsverify.sim.plant import Plant
lazy from cpsverify.sim.reader import read_scenario
lazy from cpsverify.sim.stream import generate_requests

EXIT_MISSED = 1


@click.command("bench")
@scenario_options
@click.option("--cycles", metavar="N", type=click.IntRange(1, 10**7), help="[default: as many as the scenario has]")
@click.option(
    "--budget-ms",
    metavar="MS",
    callback=make_number_parser(1e-4, 1e9),
    help="In place of the scenario's deadline.",
)
@click.option(
    "--upset",
    metavar="SHARE",
    callback=make_number_parser(0, 1),
    help="Spoil this share of the requests.",
)
def command(path: str, broker: Endpoint | None, as_json: bool, plot: str | None, **options: Any) -> None:
    """Time a scenario's decisions, in process and through a broker, the first cycle included.

    Exit status: 0 if every cycle had its verdict within the budget, 1 if not.
    """
    scenario = read_scenario(path, options["settings"])
    cycle_count = options["cycles"] or scenario.timing.cycle_count
    budget_ms = float(options["budget_ms"] or 1000 * scenario.timing.deadline)

    def make_request_stream() -> Iterator[dict[str, object]]:
        return generate_requests(
            Plant(scenario, options["seed"]), cycle_count, float(options["upset"] or 0), arrays=True
        )

    plant = Plant(scenario, options["seed"])
    latencies_by_transport = {
        "in process": measure_in_process(plant, make_request_stream(), budget_ms),
        "broker": measure_through_broker(plant, make_request_stream(), budget_ms, broker),
    }
    miss_count = sum(len(latencies.missed_cycles) for latencies in latencies_by_transport.values())
    if as_json:
        header = {
            "scenario": scenario.name,
            "model": scenario.model.name,
            "cycles": cycle_count,
            "budget_ms": budget_ms,
        }
        statistics = {
            transport.replace(" ", "_"): latencies.to_dict() for transport, latencies in latencies_by_transport.items()
        }
        click.echo(json.dumps({**header, "missed": miss_count, **statistics}))
    else:
        click.echo(
            f"{truncate_label(scenario.name, 200)}: {cycle_count} cycles, each with a budget of {budget_ms:g} ms"
        )
        Console().print(*format_bench_table(latencies_by_transport), sep="\n", soft_wrap=True)
    if plot:
        plot_bench(scenario.name, latencies_by_transport, plot)
    sys.exit(EXIT_MISSED if miss_count else 0)
