"""`cpsverify path`."""

from typing import Any

import click

from cpsverify.cli.common.verification import jumps_option, run_verification, verification_options
from cpsverify.model.errors import InputError


@click.command("path")
@click.option(
    "--path", "path_arguments", multiple=True, required=True, metavar="AUTOMATON=MODE,...", help="Once an automaton."
)
@jumps_option
@verification_options
def command(path_arguments: tuple[str, ...], **options: Any) -> None:
    """Check the runs along one path of modes, at every instant on the way.

    An automaton with no --path moves freely, up to N jumps.
    """
    paths: dict[str, list[str]] = {}
    for argument in path_arguments:
        name, _, modes = (segment.strip() for segment in argument.partition("="))
        if not (name and modes):
            raise InputError(f"--path {argument}: write AUTOMATON=MODE,MODE,... as in --path tank=on,going_off")
        if name in paths:
            raise InputError(f"--path is given twice for {name}; give it once for each automaton")
        paths[name] = [mode.strip() for mode in modes.split(",")]
    run_verification(paths, options)
