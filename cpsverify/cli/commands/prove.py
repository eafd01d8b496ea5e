"""`cpsverify prove`."""

from typing import Any

import click

from cpsverify.cli.common.options import FILE
from cpsverify.cli.common.verification import engine_options, run_verification, verification_options


@click.command("prove")
@verification_options
@engine_options
@click.option("--certificate", type=FILE, metavar="FILE.smt2", help="Write the proofs for another solver.")
def command(**options: Any) -> None:
    """Prove or refute each property, for runs of any length.

    It uses every engine until it has an answer, or until --timeout or Ctrl-C.
    """
    run_verification("prove", options)
