"""Reads the requests of `compile --requests`: JSON Lines of requests, of their `params`, or of a daemon's log."""

import logging
import os
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator, Mapping

import msgspec

from cpsverify.api.loading import FilePath
from cpsverify.lowering.symbolic.query import ParameterValues, ParametricQuery
from cpsverify.model.errors import InputError, SourceLocation
from cpsverify.parametric.runtime.request_validation import RequestReader

log = logging.getLogger(__name__)

type Requests = FilePath | Iterable[Mapping[str, object]]


def read_requests(query: ParametricQuery, requests: Requests) -> Iterator[ParameterValues]:
    """Skips invalid requests with a warning, since a log records them too. Raises InputError if none is valid."""
    reader = RequestReader(query)
    path = os.fspath(requests) if isinstance(requests, str | os.PathLike) else None
    valid_count = invalid_count = 0
    first_error = None
    items: Iterable[object] = _iter_lines(path) if path is not None else requests  # type: ignore[assignment]
    for line_number, item in enumerate(items, 1):
        if item == b"":
            continue
        try:
            values = reader.read_values(_get_params(item))
        except InputError as error:
            location = None if path is None else SourceLocation(path, line_number)
            first_error = first_error or InputError(error.message, location)
            invalid_count += 1
        else:
            valid_count += 1
            yield values
    if first_error and not valid_count:
        raise first_error
    if first_error:
        log.warning("skipped %d of %d requests; the first: %s", invalid_count, invalid_count + valid_count, first_error)


def _iter_lines(path: str) -> Iterator[bytes]:
    try:
        with open(path, "rb") as file:
            yield from (line.removeprefix(BOM_UTF8).strip() for line in file)
    except OSError as error:
        raise InputError(f"cannot be read ({error.strerror}); check the path", SourceLocation(path)) from None


def _get_params(item: object) -> object:
    if isinstance(item, bytes):
        try:
            item = msgspec.json.decode(item)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise InputError(f"this line is not JSON in UTF-8 ({error}); give one request a line") from None
    for key in ("request", "params"):
        if isinstance(item, Mapping) and isinstance(item.get(key), Mapping):
            item = item[key]
    return item
