"""`cpsverify range`."""

import json
import sys
from fractions import Fraction
from typing import Any

import click

from cpsverify.api.execution import run_range_query
from cpsverify.api.loading import load
from cpsverify.api.query import build_query
from cpsverify.cli.common.options import file_options, json_option, limit_options, parameter_options
from cpsverify.cli.common.progress import enforce_timeout, show_status_line
from cpsverify.model.results import Range, Verdict
from cpsverify.model.settings import Settings
from cpsverify.report.notation import format_value
from cpsverify.util.budget import Budget, BudgetExceededError
from cpsverify.util.digits import format_exact


def _format_json(result: Range) -> str:
    bounds = {"min": result.min, "max": result.max}
    fields = {name: None if bound is None else format_exact(bound) for name, bound in bounds.items()}
    flags = {"min_attained": result.min_attained, "max_attained": result.max_attained, "exact": result.exact}
    caveats = {"approximate": result.approximate, "note": result.note}
    return json.dumps({**fields, **flags, **{name: value for name, value in caveats.items() if value}})


def _format_number(value: Fraction, is_exact: bool) -> str:
    """The end of an enclosure is a decimal, unless that would round it."""
    return format_exact(value) if is_exact or (text := format_value(value)).startswith("≈") else text


def _format_bound(name: str, value: Fraction | None, is_attained: bool, is_exact: bool) -> str:
    if value is None:
        return f"{name}  {'unbounded' if is_exact else 'no bound was proved'}"
    status = "attained" if is_attained else "not attained" if is_exact else "a proved bound"
    return f"{name}  {_format_number(value, is_exact)}, {status}"


def _format_text(expression: str, result: Range) -> str:
    low = (
        "(-inf"
        if result.min is None
        else f"{'[' if result.min_attained or not result.exact else '('}{_format_number(result.min, result.exact)}"
    )
    high = (
        "inf)"
        if result.max is None
        else f"{_format_number(result.max, result.exact)}{']' if result.max_attained or not result.exact else ')'}"
    )
    caveat = "approximately" if result.approximate else "an enclosure only"
    lines = [
        f"{expression} in {low}, {high}" + ("" if result.exact else f", {caveat}: {result.note}".removesuffix(": "))
    ]
    lines.append(_format_bound("min", result.min, result.min_attained, result.exact))
    lines.append(_format_bound("max", result.max, result.max_attained, result.exact))
    return "\n".join(lines)


@click.command("range", context_settings={"ignore_unknown_options": True})
@file_options
@click.argument("expression", metavar="EXPR")
@parameter_options
@limit_options
@json_option
def command(path: str, expression: str, as_json: bool, **options: Any) -> None:
    """The least and greatest reachable value of an expression, and whether each is attained.

    After --timeout or Ctrl-C it prints the enclosure that it has proved, and exits with 3.
    """
    budget = Budget(options["timeout"])
    sources = {key: options.pop(key) for key in ("config", "observer", "main")}
    try:
        with enforce_timeout(options["timeout"]):
            question = build_query(load(path, **sources), Settings(**options))
    except BudgetExceededError as error:
        result = Range(None, None, False, False, exact=False, note=f"{error} while reading the model")
    else:
        with show_status_line() as progress:
            result = run_range_query(question, expression, budget, progress)
    click.echo(_format_json(result) if as_json else _format_text(expression, result))
    sys.exit((Verdict.SAFE if result.exact else Verdict.UNKNOWN).exit_status)
