"""`cpsverify states`."""

import json
import sys

import click

from cpsverify.cli.common.state_space import controller_options, run_with_deadline
from cpsverify.engines.finite.state_count import ENGINES, count_states
from cpsverify.model.system import TransitionSystem
from cpsverify.util.budget import Budget


@click.command()
@controller_options
@click.option(
    "--engine",
    type=click.Choice(ENGINES),
    default="auto",
    help="One engine in place of the automatic choice.",
)
def command(model: TransitionSystem, budget: Budget, as_json: bool, engine: str) -> None:
    """Count the reachable states of a discrete controller, and the dead ends among them."""
    state_count, deadlock_count = run_with_deadline(lambda: count_states(model, budget, engine), budget)
    sys.set_int_max_str_digits(0)
    if as_json:
        click.echo(json.dumps({"states": state_count} | ({"dead_ends": deadlock_count} if deadlock_count else {})))
        return
    click.echo(f"{model.name}: {state_count} reachable state{'s' * (state_count != 1)}")
    if deadlock_count:
        click.echo(f"dead ends (deadlocks), which have no successor: {deadlock_count}")
