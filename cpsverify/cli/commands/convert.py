"""`cpsverify convert`."""

from collections.abc import Mapping
from fractions import Fraction
from pathlib import Path

import click

from cpsverify.cli.common.options import check_outputs, parameter_options
from cpsverify.lowering.network import instantiate_template
from cpsverify.model.errors import InputError, SourceLocation
from cpsverify.readers.spaceex import read_spaceex
from cpsverify.readers.yaml_model import read_model
from cpsverify.util.outputs import OutputKind
from cpsverify.writers.spaceex import write_spaceex
from cpsverify.writers.yaml_model import write_yaml

_YAML_SUFFIXES, _SPACEEX_SUFFIXES = (".yaml", ".yml"), (".xml",)
_FILE_PATH = click.Path(dir_okay=False, path_type=Path)


@click.command()
@click.argument("source", metavar="MODEL", type=_FILE_PATH)
@click.argument("target", metavar="[OUTPUT]", type=_FILE_PATH, required=False)
@click.option("-o", "--output", type=_FILE_PATH, help="The same as OUTPUT.")
@click.option("--config", type=_FILE_PATH, help="The SpaceEx model's .cfg file; by default the one of its stem.")
@parameter_options
@click.option("--force", is_flag=True, help="Replace output files that exist.")
def command(
    source: Path,
    target: Path | None,
    output: Path | None,
    config: Path | None,
    params: Mapping[str, object],
    horizon: Fraction | None,
    properties: tuple[str, ...],
    force: bool,
) -> None:
    """Convert a YAML model to SpaceEx (.xml and .cfg), or a SpaceEx model to YAML.

    Parameters are replaced by their values. By default OUTPUT has the model's stem.
    """
    is_yaml = source.suffix.lower() in _YAML_SUFFIXES
    if not is_yaml and source.suffix.lower() not in _SPACEEX_SUFFIXES:
        raise InputError("only YAML and SpaceEx models convert; give a .yaml or .xml file", SourceLocation(str(source)))
    expected_suffixes = _SPACEEX_SUFFIXES if is_yaml else _YAML_SUFFIXES
    target = target or output or Path(source.stem + expected_suffixes[0])
    if target.suffix.lower() not in expected_suffixes or (output or target) != target:
        raise InputError(
            f"give one output file, whose name ends in {expected_suffixes[0]}", SourceLocation(str(target))
        )
    try:
        if is_yaml:
            texts = write_spaceex(instantiate_template(read_model(source), params, horizon, properties))
            files = dict(zip((target, target.with_suffix(".cfg")), texts, strict=True))
        else:
            files = {target: write_yaml(read_spaceex(source, config).build_network(params, horizon))}
    except InputError as error:
        raise InputError(error.message, error.place or SourceLocation(str(source), 1)) from None
    _write_files(files, force)
    difference = "SpaceEx has no keeps_running" if is_yaml else "YAML adds keeps_running"
    click.echo(f"note: {difference}, so a run that stops time is `blocked` in YAML only", err=True)


def _write_files(files: Mapping[Path, str], force: bool) -> None:
    check_outputs(*[(path, OutputKind.MODEL) for path in files])
    for path in files:
        if path.exists() and not force:
            raise InputError("this file exists; give another name, or --force to replace it", SourceLocation(str(path)))
    for path, text in files.items():
        path.write_text(text, encoding="utf-8")
        click.echo(f"wrote {path}")
