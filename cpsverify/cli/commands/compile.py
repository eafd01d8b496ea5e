"""`cpsverify compile`: proofs for the whole operating range, before the plant starts."""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic
from typing import Any

import click
lazy from rich.console import Console
lazy from rich.progress import Progress

from cpsverify.analysis.compilation.compiler import (
    DEFAULT_TIMEOUT_SECONDS,
    Compilation,
    CompileProgress,
    compile_proofs,
)
from cpsverify.cli.common.monitor_options import make_timeout_option
from cpsverify.cli.common.options import FILE, check_outputs, json_option, parameter_options
from cpsverify.online.readiness import format_coverage
from cpsverify.util.outputs import OutputKind, check_output

_BAR_REFRESH_SECONDS, _LINE_REFRESH_SECONDS = 0.1, 10.0


@click.command("compile")
@click.argument("path", metavar="MODEL", type=FILE)
@click.option("-o", "--output", required=True, metavar="FILE", type=FILE, help="The file to write, and to resume from.")
@parameter_options
@click.option("--requests", metavar="FILE.jsonl", type=FILE, help="Requests to prove first, or a daemon's log.")
@make_timeout_option(DEFAULT_TIMEOUT_SECONDS, "Stop with the proofs found by then.")
@click.option("-j", "--jobs", type=click.IntRange(1, 1024), help="Processes.  [default: one a core]")
@click.option("--scheduler", metavar="ADDRESS", help="Use the Dask cluster at tcp://HOST:PORT.")
@click.option(
    "--tables/--no-tables", default=True, help="Without path tables, all the time goes to proofs, for export."
)
@json_option
def command(path: str, output: str, requests: str | None, as_json: bool, **options: Any) -> None:
    """Prove a model over its live parameters' ranges, and write a file for --proofs.

    Give the monitor the same --set, --params, --horizon and --property. The exit status is 0 even if the proofs are
    incomplete.
    """
    check_outputs((output, OutputKind.PROOFS))
    check_output(output, OutputKind.PROOFS, [requests])
    with show_progress(options["timeout"]) as progress:
        result = compile_proofs(path, output, requests=requests or (), progress=progress, **options)
    click.echo(json.dumps(result.to_dict()) if as_json else _format_result(result, output))


def _format_result(result: Compilation, output: str) -> str:
    tables = f" and {result.tables} path table{'s' * (result.tables > 1)}" if result.tables else ""
    contents = f"the {result.proofs:,} proofs{tables} in {output}"
    if result.complete:
        return f"complete: {contents} decide every valid request"
    lines = [f"incomplete: {contents} decide {format_coverage(result.coverage)} of random requests"]
    lines += [f"  not proved covered: {name}" for name in result.incomplete]
    lines += [f"  undecided: {json.dumps(params):.400}" for params in result.uncovered]
    return "\n".join(lines)


@contextmanager
def show_progress(timeout: float) -> Iterator[Callable[[CompileProgress], None]]:
    """Show a bar on a terminal, and otherwise a line now and then."""
    is_terminal = sys.stderr.isatty()
    start_time = shown_time = monotonic()

    def show(state: CompileProgress) -> None:
        nonlocal shown_time
        if monotonic() - shown_time < (_BAR_REFRESH_SECONDS if is_terminal else _LINE_REFRESH_SECONDS):
            return
        shown_time = monotonic()
        text = f"{state.proofs:,} proofs; {state.covered_obligations} of {state.obligations} obligations covered"
        if is_terminal:
            bar.update(task, completed=shown_time - start_time, description=text, refresh=True)
        else:
            click.echo(f"{shown_time - start_time:.0f} s: {text}", err=True)

    if not is_terminal:
        yield show
        return
    # No refresh thread, since workers are forked while the bar is displayed.
    with Progress(console=Console(stderr=True), auto_refresh=False, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("compiling", total=timeout)
        yield show
