"""Options that several commands share."""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import wraps
from typing import Any

import click

from cpsverify.model.errors import InputError
from cpsverify.util.outputs import FilePath, OutputKind, check_output
lazy from cpsverify.api.loading import load
lazy from cpsverify.readers.parameters import parse_number, parse_settings, read_params

Command = Callable[..., Any]

FILE = click.Path()
"""A path that click completes but does not validate: the readers report what is wrong with it."""

_INPUT_PARAMETERS = ("path", "source", "config", "observer", "params_file")


class _Seconds(click.FloatRange):
    name = "seconds"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        seconds: float = super().convert(value, param, ctx)
        if not math.isfinite(seconds):
            self.fail(f"{value} is not a finite number.", param, ctx)
        return seconds


def compose_decorators(*decorators: Callable[[Command], Command]) -> Callable[[Command], Command]:
    """Return one decorator that applies `decorators`, given in the order in which `--help` lists them."""

    def apply_decorators(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply_decorators


file_options = compose_decorators(
    click.argument("path", metavar="MODEL", type=FILE),
    click.option("--config", type=FILE, metavar="FILE.cfg", help="A SpaceEx model's settings [default: its stem]."),
    click.option("--observer", type=FILE, metavar="FILE", help="An Esterel module to run in parallel."),
    click.option("--main", metavar="NAME", help="The Lustre node or Esterel module at the top."),
)

limit_options = compose_decorators(
    click.option("--timeout", type=_Seconds(min=0), metavar="SECONDS", help="Stop with what is established."),
    click.option("--memory", "memory_mb", type=click.IntRange(min=1), metavar="MB", help="Cap each process."),
)

allow_cleartext_option = click.option(
    "--allow-cleartext",
    is_flag=True,
    is_eager=True,
    help="Send the credentials over mqtt:// to a broker that is not on loopback.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")


def model_options(command: Command) -> Command:
    """Passes the loaded `model`."""

    @file_options
    @wraps(command)
    def run_with_model(path: str, config: str | None, observer: str | None, main: str | None, **options: Any) -> Any:
        return command(model=load(path, config=config, observer=observer, main=main), **options)

    return run_with_model


def parameter_options(command: Command) -> Command:
    """Passes `params`, `horizon` and `properties`."""

    @click.option("--set", "settings", multiple=True, metavar="NAME=VALUE", help="Set a parameter.")
    @click.option("--params", "params_file", type=FILE, metavar="FILE.json", help="Set several; --set wins.")
    @click.option("--horizon", metavar="T", help="How far ahead to look, in model time.")
    @click.option("--property", "properties", multiple=True, metavar="NAME", help="Check only this one.")
    @wraps(command)
    def run_with_parameters(
        settings: Sequence[str], params_file: str | None, horizon: str | None, **options: Any
    ) -> Any:
        return command(params=_merge_params(settings, params_file), horizon=_parse_horizon(horizon), **options)

    return run_with_parameters


def check_outputs(*outputs: tuple[FilePath | None, OutputKind]) -> None:
    """Check the current command's output paths against its inputs and each other, before any long work."""
    paths = [*map(click.get_current_context().params.get, _INPUT_PARAMETERS)]
    for path, kind in outputs:
        if path:
            check_output(path, kind, paths)
            paths.append(path)


def reload_params(context: click.Context) -> dict[str, object]:
    """Read the `--params` file again, and apply `--set` to it."""
    return _merge_params(context.params["settings"], context.params["params_file"])


def _merge_params(settings: Sequence[str], params_file: str | None) -> dict[str, object]:
    return (read_params(params_file) if params_file is not None else {}) | parse_settings(settings)


def _parse_horizon(text: str | None) -> Fraction | None:
    try:
        return None if text is None else parse_number(text)
    except InputError as error:
        raise InputError(f"--horizon: {error.message}") from None
