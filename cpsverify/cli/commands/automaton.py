"""`cpsverify automaton`."""

import json
from pathlib import Path

import click

from cpsverify.cli.common.options import check_outputs
from cpsverify.cli.common.state_space import controller_options, run_with_deadline
from cpsverify.engines.finite.mealy import MealyMachine
from cpsverify.model.errors import InputError, SourceLocation
from cpsverify.model.esterel import get_control_abstraction
from cpsverify.model.system import TransitionSystem
from cpsverify.report.mealy import format_dot, format_transition, serialize_machine
from cpsverify.util.budget import Budget
from cpsverify.util.outputs import OutputKind


@click.command()
@controller_options
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE.dot",
    help="Write it for Graphviz.",
)
def command(model: TransitionSystem, budget: Budget, as_json: bool, output: Path | None) -> None:
    """Print the minimal Mealy machine of a deterministic controller."""
    if output and output.suffix.lower() not in (".dot", ".gv", ".json"):
        raise InputError(
            "the machine is written as Graphviz or JSON; name a .dot or .json file", SourceLocation(str(output))
        )
    check_outputs((output, OutputKind.AUTOMATON))
    model = get_control_abstraction(model)
    machine_json = run_with_deadline(lambda: serialize_machine(MealyMachine(model, budget)), budget)
    if output:
        output.write_text(
            json.dumps(machine_json) if output.suffix.lower() == ".json" else format_dot(machine_json), "utf-8"
        )
    if as_json:
        click.echo(json.dumps(machine_json))
        return
    transitions = machine_json["transitions"]
    click.echo(f"{model.name}: {machine_json['states']} states, {len(transitions)} transitions")
    if not output:
        click.echo("\n".join(map(format_transition, transitions)))
