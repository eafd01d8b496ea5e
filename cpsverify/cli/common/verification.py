"""The steps that `bmc`, `prove` and `path` share: load, verify, print the result and write output files."""

import shlex
import sys
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from time import perf_counter
from typing import Any, NoReturn

import click

from cpsverify.api.execution import INTERRUPTED, run_query
from cpsverify.api.loading import load
from cpsverify.api.query import Method, VerificationQuery, build_query
from cpsverify.cli.common.options import (
    FILE,
    check_outputs,
    compose_decorators,
    file_options,
    json_option,
    limit_options,
    parameter_options,
)
from cpsverify.cli.common.progress import enforce_timeout, show_status_line
from cpsverify.model.results import PropertyResult, Result, Verdict
from cpsverify.model.settings import DEFAULT_JUMPS, Settings
from cpsverify.model.template import Template
from cpsverify.util.budget import Budget, BudgetExceededError
from cpsverify.util.outputs import OutputKind, remove_output
lazy from cpsverify.lowering.parameter_binding import bind_parameters
lazy from cpsverify.report.certificate import format_certificate
lazy from cpsverify.report.html.report import write_report
lazy from cpsverify.report.json_results import format_result_json
lazy from cpsverify.report.junit import format_junit_xml
lazy from cpsverify.report.plots.result_plot import plot_result
lazy from cpsverify.report.text.results import format_result

# The minimum timeout for loading, so that the result can name the properties.
_MIN_LOAD_SECONDS = 1.0
_OUTPUT_KINDS = {
    "plot": OutputKind.PICTURE,
    "report": OutputKind.REPORT,
    "junit": OutputKind.JUNIT,
    "certificate": OutputKind.CERTIFICATE,
}

verification_options = compose_decorators(
    file_options,
    click.option("--compositional", is_flag=True, help="Check each Lustre caller against its callees' contracts."),
    parameter_options,
    limit_options,
    json_option,
    click.option("--plot", type=FILE, metavar="FILE", help="Draw the counterexample, as .png or .svg."),
    click.option("--report", type=FILE, metavar="FILE.html", help="Write a page for a safety review."),
    click.option("--junit", type=FILE, metavar="FILE.xml", help="Write the verdicts as JUnit test results."),
)

engine_options = compose_decorators(
    click.option("--never", multiple=True, metavar="SIGNAL", help="A controller never emits the signal."),
    click.option("--ctl", multiple=True, metavar="FORMULA", help="A CTL property of a finite controller."),
    click.option("--ltl", multiple=True, metavar="FORMULA", help="An LTL property of a finite controller."),
    click.option("--engine", metavar="NAME", help="One engine in place of the automatic choice."),
)

jumps_option = click.option(
    "--jumps",
    type=click.IntRange(min=0),
    default=DEFAULT_JUMPS,
    show_default=True,
    metavar="N",
    help="The most jumps of one automaton, or steps of a controller.",
)


def run_verification(method: Method, options: dict[str, Any]) -> NoReturn:
    start, budget = perf_counter(), Budget(options["timeout"])
    path, as_json = options.pop("path"), options.pop("as_json")
    load_options = {key: options.pop(key) for key in ("config", "observer", "main", "compositional")}
    outputs = {key: file for key in _OUTPUT_KINDS if (file := options.pop(key, None))}
    check_outputs(*[(file, _OUTPUT_KINDS[key]) for key, file in outputs.items()])
    # However this run ends, an earlier verdict must not pass for its result.
    for key, file in outputs.items():
        remove_output(file, _OUTPUT_KINDS[key])
    settings = Settings(certificate="certificate" in outputs, **options)
    query = None
    try:
        with enforce_timeout(None if settings.timeout is None else max(settings.timeout, _MIN_LOAD_SECONDS)):
            query = build_query(load(path, **load_options), settings)
        with show_status_line() as progress:
            result = run_query(query, method, budget, progress)
    except (BudgetExceededError, MemoryError, KeyboardInterrupt) as error:
        stop_reason = {KeyboardInterrupt: INTERRUPTED, MemoryError: "out of memory"}.get(type(error), str(error))
        load_failure = [PropertyResult("model", Verdict.UNKNOWN, note=f"{stop_reason} while reading it")]
        result = Result(Path(path).stem, tuple(query.make_unknown_results(stop_reason) if query else load_failure))
    result = replace(result, seconds=perf_counter() - start)
    _print_result(result, query, as_json)
    _write_outputs(result, query, outputs)
    sys.exit(result.verdict.exit_status)


def _print_result(result: Result, query: VerificationQuery | None, as_json: bool) -> None:
    if as_json:
        click.echo(format_result_json(result))
    else:
        click.echo(format_result(result, query.system if query else None))


def _write_outputs(result: Result, query: VerificationQuery | None, outputs: Mapping[str, str]) -> None:
    if "junit" in outputs:
        Path(outputs["junit"]).write_bytes(format_junit_xml(result, query.system if query else None))
    if "certificate" in outputs:
        Path(outputs["certificate"]).write_text(format_certificate(result), "utf-8")
    if "plot" in outputs and query:
        plot_result(result, query.system, outputs["plot"])
    if "report" in outputs and query:
        model, params = query.model, query.settings.params
        parameters = bind_parameters(model, params) if isinstance(model, Template) else params
        write_report(result, query.system, parameters, shlex.join(["cpsverify", *sys.argv[1:]]), outputs["report"])
