"""The Python interface to the checking commands."""

from collections.abc import Mapping, Sequence
from decimal import Decimal
from fractions import Fraction
from os import PathLike
from typing import TypedDict, Unpack

from cpsverify.api.execution import run_query, run_range_query
from cpsverify.api.loading import FilePath, Model, load
from cpsverify.api.query import VerificationQuery, build_query
from cpsverify.model.errors import InputError
from cpsverify.model.results import Range, Result
from cpsverify.model.settings import DEFAULT_JUMPS, Settings
from cpsverify.readers.parameters import parse_number, to_fraction
from cpsverify.util.budget import Budget

__all__ = ["Model", "Options", "bmc", "check_path", "load", "prove", "value_range"]

Params = Mapping[str, object] | None


class Options(TypedDict, total=False):
    """The keywords of every check. They mean what the command's options of the same names do.

    With a `timeout` (seconds) or `memory_mb`, the engines run in a forked process that can be killed.
    """

    horizon: int | float | Fraction | Decimal | str | None
    properties: str | Sequence[str]
    timeout: float | None
    memory_mb: int | None
    engine: str | None
    never: str | Sequence[str]
    ctl: str | Sequence[str]
    ltl: str | Sequence[str]
    certificate: bool


def bmc(
    model: Model | FilePath, jumps: int = DEFAULT_JUMPS, params: Params = None, **options: Unpack[Options]
) -> Result:
    """Check every run in which no automaton jumps more than `jumps` times, or of `jumps` controller steps."""
    budget = Budget(options.get("timeout"))
    return run_query(_build_query(model, params, options, jumps), "bmc", budget)


def prove(model: Model | FilePath, params: Params = None, **options: Unpack[Options]) -> Result:
    """Check runs of any length with every engine, until there is a verdict or `timeout` expires."""
    budget = Budget(options.get("timeout"))
    return run_query(_build_query(model, params, options), "prove", budget)


def check_path(
    model: Model | FilePath,
    paths: Mapping[str, Sequence[str]],
    params: Params = None,
    jumps: int = DEFAULT_JUMPS,
    **options: Unpack[Options],
) -> Result:
    """Check the runs along the mode sequences in `paths`. Every other automaton may jump `jumps` times."""
    budget = Budget(options.get("timeout"))
    return run_query(_build_query(model, params, options, jumps), paths, budget)


def value_range(model: Model | FilePath, expression: str, params: Params = None, **options: Unpack[Options]) -> Range:
    """The least and greatest reachable value of a linear expression."""
    budget = Budget(options.get("timeout"))
    return run_range_query(_build_query(model, params, options), expression, budget)


def _build_query(
    model: Model | FilePath, params: Params, options: Options, jumps: int = DEFAULT_JUMPS
) -> VerificationQuery:
    if unknown_keys := options.keys() - Options.__optional_keys__:
        raise TypeError(f"unexpected keyword argument '{min(unknown_keys)}'")
    if jumps < 0:
        raise InputError("jumps is negative; make it 0 or more")
    horizon = options.get("horizon")
    settings = Settings(
        params=params or {},
        horizon=None
        if horizon is None
        else parse_number(horizon)
        if isinstance(horizon, str)
        else to_fraction(horizon),
        properties=_to_string_tuple(options.get("properties", ())),
        jumps=jumps,
        timeout=options.get("timeout"),
        memory_mb=options.get("memory_mb"),
        engine=options.get("engine"),
        never=_to_string_tuple(options.get("never", ())),
        ctl=_to_string_tuple(options.get("ctl", ())),
        ltl=_to_string_tuple(options.get("ltl", ())),
        certificate=options.get("certificate", False),
    )
    return build_query(load(model) if isinstance(model, str | PathLike) else model, settings)


def _to_string_tuple(value: str | Sequence[str]) -> tuple[str, ...]:
    return (value,) if isinstance(value, str) else tuple(value)
