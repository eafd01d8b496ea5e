"""Reads and decodes input files. No other module converts file bytes to text."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from io import BytesIO
from os import PathLike
from os.path import abspath, isfile
from pathlib import Path
lazy from hashlib import sha256

import webencodings

from cpsverify.model.errors import InputError, SourceLocation

MAX_FILE_BYTES = 256 * 2**20
REPLACEMENT_CHARACTER = "\ufffd"
NOT_UTF8_MESSAGE = "this character is not valid UTF-8; save the file as UTF-8"

_cached_texts: ContextVar[dict[str, str]] = ContextVar("cached_texts")
_restricted_texts: ContextVar[Mapping[str, str] | None] = ContextVar("restricted_texts", default=None)


@dataclass(frozen=True)
class Source:
    """A file's name and text, with line endings normalized to LF."""

    name: str
    text: str

    @cached_property
    def lines(self) -> list[str]:
        return self.text.split("\n")

    def get_location(self, line: int, column: int = 0) -> SourceLocation:
        return SourceLocation(self.name, line, column, self.lines[line - 1] if 0 < line <= len(self.lines) else "")

    def locate_offset(self, offset: int) -> SourceLocation:
        return self.get_location(self.text.count("\n", 0, offset) + 1, offset - self.text.rfind("\n", 0, offset))


def read_bytes(path: str | PathLike[str], max_bytes: int = MAX_FILE_BYTES) -> bytes:
    texts = _restricted_texts.get()
    if texts is not None and abspath(path) not in texts:
        raise InputError("this file was not given with the model; add it", SourceLocation(str(path)))
    try:
        with open(path, "rb") if texts is None else BytesIO(texts[abspath(path)].encode(errors="replace")) as file:
            data = file.read(max_bytes + 1)
    except OSError as error:
        raise InputError(f"cannot be read ({error.strerror}); check the path", SourceLocation(str(path))) from None
    if len(data) > max_bytes:
        raise InputError(f"the file is larger than the limit of {max_bytes // 2**20} MB", SourceLocation(str(path), 1))
    return data


def read_source(path: str | PathLike[str], max_bytes: int = MAX_FILE_BYTES) -> Source:
    """Read and decode `path`. Undecodable bytes become U+FFFD, a syntax error outside comments."""
    texts, key = _cached_texts.get({}), abspath(path)
    if key not in texts:
        texts[key] = decode_source(path, read_bytes(path, max_bytes)).text
    return Source(str(path), texts[key])


def decode_source(path: str | PathLike[str], data: bytes) -> Source:
    """Decode UTF-8, or UTF-16 with a byte order mark. An invalid byte becomes U+FFFD, which no name may contain."""
    text, _ = webencodings.decode(data, webencodings.UTF8, "replace")
    if "\0" in text[:64]:
        message = "the file has NUL bytes, so it is neither UTF-8 nor UTF-16 with a byte order mark; save it as UTF-8"
        raise InputError(message, SourceLocation(str(path), 1))
    return Source(str(path), text.replace("\r\n", "\n").replace("\r", "\n"))


def is_source(path: str | PathLike[str]) -> bool:
    if (texts := _restricted_texts.get()) is not None:
        return abspath(path) in texts
    return abspath(path) in _cached_texts.get({}) or isfile(path)


def find_sources(directory: Path, suffix: str, pattern: re.Pattern[str]) -> list[Path]:
    """Return the files of `directory` with `suffix` whose text matches `pattern`. Cached texts take precedence."""
    restricted_texts = _restricted_texts.get()
    texts = _cached_texts.get({}) if restricted_texts is None else restricted_texts
    paths = [
        directory / Path(key).name
        for key, text in texts.items()
        if Path(key).parent == Path(abspath(directory)) and pattern.search(text)
    ]
    if (paths := [path for path in paths if path.suffix.lower() == suffix]) or restricted_texts is not None:
        return sorted(paths)
    for path in directory.glob(f"*{suffix}", case_sensitive=False):
        with suppress(InputError):
            if path.is_file() and pattern.search(decode_source(path, read_bytes(path, MAX_FILE_BYTES)).text):
                paths.append(path)
    return sorted(paths)


def is_restricted() -> bool:
    return _restricted_texts.get() is not None


@contextmanager
def restrict_sources(texts: Mapping[str, str]) -> Iterator[None]:
    """In the block, the files in texts, by path, are the only ones that exist. The disk is not read."""
    with _restricted_texts.set({abspath(path): text for path, text in texts.items()}), _cached_texts.set({}):
        yield


@contextmanager
def cache_sources(texts: dict[str, str]) -> Iterator[None]:
    """In the block, read_source takes a file's text from texts, by absolute path, or else adds it there."""
    with _cached_texts.set(texts):
        yield


def compute_digest(texts: Iterable[str]) -> str:
    """Return the SHA-256 hex digest of the length-prefixed `texts`."""
    hasher = sha256()
    for text in texts:
        data = text.encode(errors="replace")
        hasher.update(b"%d:%b" % (len(data), data))
    return hasher.hexdigest()
