"""`cpsverify check`."""

import json
from collections.abc import Mapping
from fractions import Fraction
from typing import Any

import click

from cpsverify.analysis.lint.models import lint_model
from cpsverify.cli.common.options import model_options, parameter_options
from cpsverify.readers.parameters import compute_model_hash
from cpsverify.report.json_findings import serialize_findings


@click.command()
@model_options
@parameter_options
@click.option("--strict", is_flag=True, help="Exit with status 1 if there is a warning.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def command(
    model: Any,
    params: Mapping[str, object],
    horizon: Fraction | None,
    properties: tuple[str, ...],
    strict: bool,
    as_json: bool,
) -> None:
    """Read and lint a model without verifying it, and print its hash."""
    findings = list(lint_model(model, params, horizon, properties))
    warning_count = sum(finding.level == "warning" for finding in findings)
    hash_text = compute_model_hash(model.digest, params, horizon, properties)
    if as_json:
        click.echo(json.dumps(serialize_findings(model.name, hash_text, findings)))
    else:
        for finding in findings:
            click.echo(f"{finding.location or model.name}: {finding.level}: {finding.message}")
        click.echo(f"{model.name}: valid, with {warning_count or 'no'} warning{'s' * (warning_count != 1)}")
        click.echo(f"hash: {hash_text}")
    if strict and warning_count:
        raise click.exceptions.Exit(1)
