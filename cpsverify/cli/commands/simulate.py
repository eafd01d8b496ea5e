"""`cpsverify simulate`."""

import json
import math
from dataclasses import replace
from itertools import chain, islice, repeat

import click

from cpsverify.cli.common.options import FILE
from cpsverify.cli.common.progress import enforce_timeout
from cpsverify.cli.common.state_space import controller_options, run_with_deadline
from cpsverify.engines.finite.simulation import InfeasibleInputError, simulate_system
from cpsverify.model.errors import InputError
from cpsverify.model.settings import DEFAULT_JUMPS
from cpsverify.model.system import TransitionSystem
from cpsverify.readers.simulation_inputs import read_inputs
from cpsverify.report.simulation import format_simulation, serialize_simulation
from cpsverify.report.text.results import escape_unprintable
from cpsverify.util.budget import Budget

MAX_STEPS = 10_000_000


@click.command()
@controller_options
@click.option("--inputs", "file", type=FILE, metavar="FILE", help="A line for each instant: names, .tv or CSV.")
@click.option(
    "--steps",
    type=click.IntRange(0, MAX_STEPS),
    metavar="N",
    help=f"How many instants [default: all of FILE, or {DEFAULT_JUMPS}].",
)
@click.option("--ignore-relations", is_flag=True, help="Accept inputs that break relations or assertions.")
@click.option("--seed", type=int, default=0, metavar="N", help="Decides the choices that an SMV model leaves open.")
def command(
    model: TransitionSystem,
    budget: Budget,
    as_json: bool,
    file: str | None,
    steps: int | None,
    ignore_relations: bool,
    seed: int,
) -> None:
    """Run a discrete controller on given inputs, and print its outputs."""
    with enforce_timeout(None if budget.deadline == math.inf else budget.get_remaining_seconds()):
        inputs = None if file is None else read_inputs(file, model)
    model = inputs.system if inputs else model
    if ignore_relations and not model.is_relational:
        model = replace(model, constraints=())
    input_values = [line.values for line in inputs.lines] if inputs else []
    if steps is None:
        steps = len(input_values) if inputs else DEFAULT_JUMPS
    valuations = islice(chain(input_values, repeat({})), steps)
    try:
        simulation = run_with_deadline(lambda: simulate_system(model, valuations, budget, seed), budget)
    except InfeasibleInputError as error:
        location = inputs.get_location(error.instant) if inputs else None
        raise InputError(f"in instant {error.instant}, {error.reason}", location) from None
    if as_json:
        click.echo(json.dumps(serialize_simulation(model, simulation)))
    else:
        click.echo("\n".join(map(escape_unprintable, format_simulation(model, simulation))))
