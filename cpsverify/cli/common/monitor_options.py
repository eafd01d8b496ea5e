"""Options of the commands that use stored proofs."""

from collections.abc import Callable

import click

from cpsverify.cli.common.options import FILE, Command, compose_decorators, parameter_options
from cpsverify.online.monitor import DEFAULT_MEMORY_MB

_MAX_TIMEOUT_SECONDS = 24 * 3600

monitor_options = compose_decorators(
    click.argument("path", metavar="MODEL", type=FILE),
    parameter_options,
    click.option("--proofs", type=FILE, metavar="FILE", help="A file from `compile`, or one to keep the proofs in."),
    click.option(
        "--memory",
        "memory_mb",
        metavar="MB",
        type=click.IntRange(min=1),
        default=DEFAULT_MEMORY_MB,
        show_default=True,
        help="The most that one solver process may use.",
    ),
)
"""Passes `path`, `params`, `horizon`, `properties`, `proofs` and `memory_mb`."""


def make_timeout_option(default: float, help_text: str) -> Callable[[Command], Command]:
    seconds_type = click.FloatRange(0, _MAX_TIMEOUT_SECONDS, min_open=True)
    return click.option(
        "--timeout", metavar="SECONDS", type=seconds_type, default=default, show_default=True, help=help_text
    )
