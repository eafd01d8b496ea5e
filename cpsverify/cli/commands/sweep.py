"""`cpsverify sweep`: verdicts over a grid of parameters."""

import sys
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from fractions import Fraction
from typing import Any

import click
import numpy as np
lazy from rich.console import Console
lazy from rich.progress import MofNCompleteColumn, Progress

from cpsverify.analysis.sweep.grid import Grid, read_grid
from cpsverify.analysis.sweep.runner import Chunk, SweepConfig, sweep_locally, sweep_on_cluster
from cpsverify.cli.common.monitor_options import make_timeout_option
from cpsverify.cli.common.options import check_outputs, parameter_options
from cpsverify.daemon.monitor_config import MonitorConfig
from cpsverify.process.task_group import get_cpu_count
from cpsverify.protocol.decision import Reason
from cpsverify.report.sweep_table import generate_csv, generate_json
from cpsverify.util.outputs import OutputKind
lazy from cpsverify.report.plots.sweep_plot import plot_sweep

EXIT_UNDECIDED = 3


@click.command("sweep")
@click.argument("path", metavar="MODEL", type=click.Path())
@click.option(
    "--over",
    metavar="NAME=LO:HI:COUNT",
    multiple=True,
    required=True,
    help="An axis of COUNT evenly spaced values, ends included, or NAME=V1,V2,... Give one for each.",
)
@click.argument("more_axes", metavar="", nargs=-1)
@parameter_options
@make_timeout_option(10, "The solver's time for one point.")
@click.option("--json", "as_json", is_flag=True, help="Write JSON in place of CSV.")
@click.option("-o", "--output", type=click.Path(dir_okay=False), help="Write to this .csv or .json file.")
@click.option("--plot", type=click.Path(dir_okay=False), help="Draw the safe region, as PNG or SVG.")
@click.option("-j", "--jobs", type=click.IntRange(1, 1024), help="Local processes.  [default: one a core]")
@click.option("--scheduler", metavar="ADDRESS", help="Use the Dask cluster at tcp://HOST:PORT.")
def command(path: str, as_json: bool, output: str | None, plot: str | None, **options: Any) -> None:
    """Decide every point of a grid of parameters, reusing proofs from point to point.

    Exit status: 0 if every point has a verdict, whichever it is; 3 if some are undecided.
    """
    start = time.monotonic()
    check_outputs((None if output == "-" else output, OutputKind.SWEEP), (plot, OutputKind.PICTURE))
    template = MonitorConfig(path).load_template()
    grid = read_grid([*options["over"], *options["more_axes"]], template)
    fixed_settings = options["params"], options["horizon"], tuple(options["properties"])
    config = SweepConfig(template, tuple(grid.names), *fixed_settings, options["timeout"])
    if options["scheduler"]:
        chunks = sweep_on_cluster(config, grid, options["scheduler"])
    else:
        chunks = sweep_locally(config, grid, options["jobs"] or get_cpu_count())
    verdict_counts = _VerdictCounts(keep_verdicts=bool(plot))
    # Rows printed to the same terminal would corrupt the progress bar, and show the progress anyway.
    has_progress_bar = sys.stderr.isatty() and (bool(output) or not sys.stdout.isatty())
    counted_chunks = verdict_counts.count_chunks(_track_progress(chunks, grid.size) if has_progress_bar else chunks)
    as_json = as_json or (output or "").lower().endswith(".json")
    with click.open_file(output or "-", "w", encoding="utf-8", lazy=True) as file:
        for text in (
            generate_json(template.name, grid, counted_chunks) if as_json else generate_csv(grid, counted_chunks)
        ):
            file.write(text)
    if plot:
        _plot_grid(grid, verdict_counts.verdicts, plot, template.name)
    counts_text = ", ".join(
        f"{verdict_counts.counts[reason]:,} {reason}" for reason in Reason if verdict_counts.counts[reason]
    )
    click.echo(f"{grid.size:,} points in {time.monotonic() - start:.2f} s: {counts_text}", err=True)
    if any(reason.is_undecided for reason in +verdict_counts.counts):
        sys.exit(EXIT_UNDECIDED)


class _VerdictCounts:
    def __init__(self, keep_verdicts: bool) -> None:
        self._keep_verdicts = keep_verdicts
        self.counts: Counter[Reason] = Counter()
        self.verdicts: list[str] = []

    def count_chunks(self, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
        for chunk in chunks:
            for outcome, count in zip(chunk.outcomes, np.bincount(chunk.codes).tolist(), strict=True):
                self.counts[outcome.reason] += count
            if self._keep_verdicts:
                names = [outcome.reason.value for outcome in chunk.outcomes]
                self.verdicts += map(names.__getitem__, chunk.codes.tolist())
            yield chunk


def _track_progress(chunks: Iterable[Chunk], total: int) -> Iterator[Chunk]:
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    # No refresh thread, since workers are forked while the bar is displayed.
    settings: dict[str, Any] = {"auto_refresh": False, "transient": True, "redirect_stdout": False}
    with Progress(*columns, console=Console(stderr=True), **settings) as progress:
        task = progress.add_task("sweep", total=total)
        for chunk in chunks:
            progress.update(task, advance=len(chunk.points), refresh=True)
            yield chunk


def _plot_grid(grid: Grid, verdicts: list[str], path: str, title: str) -> None:
    plot_sweep({axis.name: [Fraction(value) for value in axis.values] for axis in grid.axes}, verdicts, path, title)
