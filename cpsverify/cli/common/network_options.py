"""Options of the commands that listen on a port or connect to a broker."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import click

from cpsverify.cli.common.options import Command, allow_cleartext_option, compose_decorators
lazy from cpsverify.client.endpoint import Endpoint

Address = tuple[str, int]

LOOPBACK = "127.0.0.1"
CREDENTIALS = ("username", "password_file", "ca_file", "cert_file", "key_file", "allow_cleartext")


def parse_address(_context: click.Context, _option: click.Parameter, text: str | None) -> Address | None:
    if text is None:
        return None
    host, _, port = text.rpartition(":")
    if not (port.isdecimal() and len(port) <= 5 and int(port) < 2**16):
        raise click.BadParameter("write PORT or HOST:PORT")
    return host.strip("[]") or LOOPBACK, int(port)


def make_file_option(*names: str, help: str) -> Callable[[Command], Command]:
    return click.option(*names, type=click.Path(dir_okay=False, path_type=Path), help=help)


credential_options = compose_decorators(
    click.option("--username", help="The user's name at the broker."),
    make_file_option("--password-file", help="Its first line is the password; else CPSVERIFY_PASSWORD is."),
    make_file_option("--ca-file", "--cafile", "ca_file", help="The authority that signed the broker's certificate."),
    make_file_option("--cert-file", "--cert", "cert_file", help="The daemon's own certificate."),
    make_file_option("--key-file", "--key", "key_file", help="The key of that certificate."),
    allow_cleartext_option,
)
"""Passes the `CREDENTIALS`, which are keywords of `Endpoint.from_url`."""


def build_endpoint(url: str, options: Mapping[str, Any]) -> Endpoint:
    """`options` has the values of `credential_options`."""
    return Endpoint.from_url(url, **{key: options[key] for key in CREDENTIALS})
