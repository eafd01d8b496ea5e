"""The options that `run` and `bench` share."""

import socket
from collections.abc import Callable
from fractions import Fraction

import click

from cpsverify.cli.common.options import FILE, allow_cleartext_option, compose_decorators, json_option
from cpsverify.model.errors import InputError
from cpsverify.readers.parameters import is_number, parse_number, parse_settings
from cpsverify.util.outputs import OutputKind, check_output
lazy from cpsverify.client.endpoint import Endpoint

_CONNECT_TIMEOUT_SECONDS = 5


def _validate_plot_path(_context: click.Context, _option: click.Parameter, path: str | None) -> str | None:
    if path is not None:
        check_output(path, OutputKind.PICTURE)
    return path


def _validate_broker_url(context: click.Context, _option: click.Parameter, url: str | None) -> Endpoint | None:
    """Raise InputError if the broker at `url` is unreachable, since a daemon would retry indefinitely."""
    if url is None:
        return None
    endpoint = Endpoint.from_url(url, allow_cleartext=context.params["allow_cleartext"])
    try:
        socket.create_connection((endpoint.host, endpoint.port), _CONNECT_TIMEOUT_SECONDS).close()
    except OSError as error:
        raise InputError(f"{endpoint} does not answer ({error}); start it, or leave out --broker") from None
    return endpoint


def make_number_parser(
    low: float, high: float
) -> Callable[[click.Context, click.Parameter, str | None], Fraction | None]:
    def parse_option(_context: click.Context, _option: click.Parameter, text: str | None) -> Fraction | None:
        if text is None:
            return None
        if not (is_number(text) and low <= (value := parse_number(text)) <= high):
            raise click.BadParameter(f"give a number from {low:g} to {high:g}")
        return value

    return parse_option


scenario_options = compose_decorators(
    click.argument("path", metavar="SCENARIO", type=FILE),
    click.option(
        "--set",
        "settings",
        metavar="NAME=VALUE",
        multiple=True,
        callback=lambda _context, _option, texts: parse_settings(texts),
        help="Change a constant of the scenario, or a fixed parameter of its model.",
    ),
    click.option("--seed", metavar="N", type=click.IntRange(min=0), help="In place of the scenario's seed."),
    click.option(
        "--broker",
        metavar="URL",
        callback=_validate_broker_url,
        help="Use the broker at mqtt://HOST:PORT, not an embedded one.",
    ),
    allow_cleartext_option,
    json_option,
    click.option("--plot", metavar="FILE", callback=_validate_plot_path, help="Draw a picture, as PNG or SVG."),
)
