"""`cpsverify examples`."""

import shutil
from pathlib import Path

import click

from cpsverify.model.errors import InputError, SourceLocation
from cpsverify.util.examples import get_examples_directory


@click.command("examples")
@click.argument("output_directory", metavar="DIR", type=click.Path(path_type=Path))
def command(output_directory: Path) -> None:
    """Copy the bundled models and scenarios into DIR. No file of yours is overwritten."""
    examples_root = get_examples_directory()
    files = [
        file
        for subdirectory in ("models", "scenarios")
        for file in sorted((examples_root / subdirectory).rglob("*"))
        if file.is_file()
    ]
    copies = {output_directory / file.relative_to(examples_root): file for file in files}
    for destination, file in copies.items():
        if destination.exists() and destination.read_bytes() != file.read_bytes():
            raise InputError(
                "this differs from the bundled file; move it, or name another directory",
                SourceLocation(str(destination)),
            )
    for destination, file in copies.items():
        if not destination.exists():
            destination.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, destination)
    click.echo(f"Copied {len(copies)} files. Try: cpsverify bmc {output_directory / 'models' / 'tank.yaml'}")
