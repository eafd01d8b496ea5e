"""`cpsverify testgen`."""

import json
from pathlib import Path
from typing import get_args

import click

from cpsverify.cli.common.state_space import controller_options, run_with_deadline
from cpsverify.engines.finite.testgen import CoverageCriterion, generate_suite
from cpsverify.model.esterel import get_control_abstraction
from cpsverify.model.system import TransitionSystem
from cpsverify.report.generated_tests import format_coverage_report, write_suite
from cpsverify.util.budget import Budget


@click.command()
@controller_options
@click.option(
    "--cover",
    type=click.Choice(get_args(CoverageCriterion)),
    default="transitions",
    show_default=True,
    help="What the tests must reach.",
)
@click.option(
    "-o",
    "--output",
    type=click.Path(file_okay=False, path_type=Path),
    required=True,
    metavar="DIR",
    help="Where to write them.",
)
def command(model: TransitionSystem, budget: Budget, as_json: bool, cover: CoverageCriterion, output: Path) -> None:
    """Write input files for `simulate` that cover a controller, with the outputs expected."""
    model = get_control_abstraction(model)
    suite = run_with_deadline(lambda: generate_suite(model, cover, budget), budget)
    report = write_suite(model, suite, cover, output)
    click.echo(json.dumps(report) if as_json else format_coverage_report(report, output))
