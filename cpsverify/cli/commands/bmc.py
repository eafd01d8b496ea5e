"""`cpsverify bmc`."""

from typing import Any

import click

from cpsverify.cli.common.verification import engine_options, jumps_option, run_verification, verification_options


@click.command("bmc")
@jumps_option
@verification_options
@engine_options
def command(**options: Any) -> None:
    """Search every run in which no automaton jumps more than N times.

    The verdict is `safe` if the search closes, so that longer runs bring nothing new, and `bounded` if
    it finds no violation but does not close.
    """
    run_verification("bmc", options)
