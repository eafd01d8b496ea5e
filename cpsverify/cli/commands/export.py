"""`cpsverify export`: the monitor as C."""

import json
import re
from collections.abc import Mapping
from fractions import Fraction
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click

from cpsverify.cli.common.monitor_options import make_timeout_option
from cpsverify.cli.common.options import FILE, check_outputs, json_option, parameter_options
from cpsverify.model.errors import InputError, SourceLocation
from cpsverify.online.live_query import build_live_query
from cpsverify.online.proof_file import SavedProofs, load_proofs
from cpsverify.parametric.failures import FailureLog
from cpsverify.parametric.runtime.proof_cache import ProofCache
from cpsverify.util.outputs import OutputKind
from cpsverify.writers.c.layout import DEFAULT_MAX_SIZE
from cpsverify.writers.c.monitor import Coverage, check_exportable, get_file_names, write_monitor
lazy from cpsverify.analysis.compilation.compiler import compile_proofs
lazy from cpsverify.cli.commands.compile import show_progress

_LIMIT = re.compile(r"\s*(\w+)\s*=\s*([0-9]{1,9})\s*")


def _parse_limits(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> dict[str, int]:
    limits = {}
    for text in texts:
        if not (match := _LIMIT.fullmatch(text)):
            raise click.BadParameter(f"{text!r} is not a name and a whole number, as in n=64")
        limits[match[1]] = int(match[2])
    return limits


@click.command("export")
@click.argument("path", metavar="MODEL", type=FILE)
@click.option(
    "-o",
    "--output",
    "directory",
    required=True,
    metavar="DIR",
    type=click.Path(file_okay=False, path_type=Path),
    help="Where to write the files.",
)
@parameter_options
@click.option(
    "--proofs",
    metavar="FILE",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="A file from `compile`. Without it, compile runs first.",
)
@click.option(
    "--max",
    "limits",
    multiple=True,
    metavar="NAME=N",
    callback=_parse_limits,
    help=f"The largest value of a live size.  [default: {DEFAULT_MAX_SIZE}]",
)
@make_timeout_option(60.0, "The time for compile.")
@json_option
def command(
    path: str,
    directory: Path,
    params: Mapping[str, object],
    horizon: Fraction | None,
    properties: tuple[str, ...],
    proofs: Path | None,
    limits: dict[str, int],
    timeout: float,
    as_json: bool,
) -> None:
    """Write the monitor as C99: NAME_monitor.h, NAME_monitor.c and NAME_selftest.c."""
    query, model_hash = build_live_query(path, params, horizon, properties)
    cache = ProofCache(query, pin_all=True)
    layout = check_exportable(cache, limits)
    paths = [directory / name for name in get_file_names(query.template)]
    if directory.exists():
        check_outputs(*[(file, OutputKind.C_SOURCE) for file in paths])
    saved = load_proofs(proofs, cache, model_hash, FailureLog()) if proofs else SavedProofs()
    is_complete, coverage = saved.is_complete, saved.coverage
    if proofs and not (saved.is_compiled or saved.seeds):
        message = "this file has no proofs for this model and these options; write one with `cpsverify compile`"
        raise InputError(message, SourceLocation(str(proofs)))
    # The C code has no path tables, so it needs proofs for the requests that the file leaves to those.
    relies_on_tables = bool(saved.table_plans) and not is_complete
    if not proofs or saved.seeds or relies_on_tables:
        with TemporaryDirectory() as scratch, show_progress(timeout) as progress:
            copy = proofs.copy_into(scratch) if proofs else None  # compile resumes from its output, and rewrites it.
            options: dict[str, Any] = {"params": params, "horizon": horizon, "properties": properties}
            result = compile_proofs(path, copy, timeout=timeout, progress=progress, tables=False, **options)
        cache, is_complete, coverage = result.cache, result.complete, result.coverage
    source = write_monitor(cache, layout, model_hash, Coverage(is_complete, coverage))
    directory.mkdir(parents=True, exist_ok=True)
    for file in paths:
        file.write_text(source.files[file.name], encoding="ascii")
    if as_json:
        summary: dict[str, object] = {"files": list(map(str, paths)), "model": model_hash, "proofs": source.proof_count}
        summary |= {"complete": source.coverage.is_complete, "coverage": source.coverage.share}
        click.echo(json.dumps(summary | {"max": source.limits, "operations": source.operation_count}))
        return
    sizes = "".join(f"; {name} <= {limit}" for name, limit in source.limits.items())
    click.echo("\n".join(f"wrote {file}" for file in paths))
    click.echo(f"proofs: {source.proof_count:,}{sizes}; operations: at most {source.operation_count:,}")
    click.echo(f"coverage: {source.coverage}")
