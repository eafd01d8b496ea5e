"""`cpsverify synth`: the safe region as a formula."""

import json
import shlex
import sys
from typing import Any

import click

from cpsverify.analysis.synthesis.synthesizer import DEFAULT_TIMEOUT_SECONDS, synthesize
from cpsverify.cli.common.monitor_options import make_timeout_option
from cpsverify.cli.common.options import FILE, check_outputs, json_option, parameter_options
from cpsverify.util.outputs import OutputKind
lazy from cpsverify.report.html.region_report import write_region_report
lazy from cpsverify.report.plots.region_plot import plot_region


@click.command("synth")
@click.argument("path", metavar="MODEL", type=FILE)
@click.option(
    "--over",
    metavar="NAME[=LO:HI]",
    multiple=True,
    required=True,
    help="A parameter of the region, in its declared range or from LO to HI. Give one for each.",
)
@click.argument("more_axes", metavar="", nargs=-1)
@parameter_options
@make_timeout_option(DEFAULT_TIMEOUT_SECONDS, "Stop with the part that is proved safe by then.")
@json_option
@click.option("--plot", type=FILE, metavar="FILE", help="Draw the region, as PNG or SVG.")
@click.option("--report", type=FILE, metavar="FILE.html", help="Write a report for a safety review.")
def command(path: str, as_json: bool, plot: str | None, report: str | None, **options: Any) -> None:
    """Print the values of some parameters for which the model is safe, as a formula.

    The exit status is 0 whatever the region is.
    """
    check_outputs((plot, OutputKind.PICTURE), (report, OutputKind.REPORT))
    region = synthesize(path, [*options.pop("over"), *options.pop("more_axes")], **options)
    if as_json:
        click.echo(json.dumps(region.to_dict()))
    else:
        click.echo(f"{region.heading}: {region.safe}\nwithin: {region.format_intervals()}")
    if plot:
        plot_region(region, plot)
    if report:
        write_region_report(region, shlex.join(["cpsverify", *sys.argv[1:]]), report)
