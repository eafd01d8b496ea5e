"""The one rule for every file that we write, append to or delete.

A command never writes to a file that it reads, and it changes an existing file only if the content shows
that file to be the same kind of output. A path that holds no data (a new or empty file, a device, a pipe)
is always accepted.
"""

import re
from collections.abc import Iterable
from enum import Enum
from os import PathLike
from pathlib import Path

from cpsverify.model.errors import InputError, SourceLocation

type FilePath = str | PathLike[str]

_HEAD_BYTES = 2**20
_STRING = rb'"(?:[^"\\]|\\.)*"'


class OutputKind(Enum):
    """Each value is a description, and a pattern that matches at the start of such a file."""

    AUTOMATON = (
        "a Mealy machine from cpsverify",
        rb"digraph %b \{\n  rankdir=LR;\n  node \[shape=circle\];\n  start \[shape=point\];"
        rb'|\{"model": %b, "states": \d+, "initial": 0' % (_STRING, _STRING),
    )
    BUCHI = (
        "a Buchi automaton from cpsverify",
        rb"HOA: v1\nname: .*\nproperties: trans-labels explicit-labels",
    )
    CERTIFICATE = "a certificate from cpsverify", rb"; [^\n]*: \w+, (not )?certified here\n"
    COVERAGE = "a coverage report from cpsverify", rb'\{"format": \d+, "model": %b, "cover": ' % _STRING
    # The first line may be torn at either end.
    DECISION_LOG = (
        "a decision log",
        rb'([^\n]*\n)?\{"format": ?\d+, ?"time": ?"|\{"format":\d*,?"?\w*"?:?\s*\Z',
    )
    JUNIT = (
        "a JUnit result from cpsverify",
        rb"<\?xml version='1.0' encoding='utf-8'\?>\n<testsuites name=\"[^\"]*\" tests=\"\d+\" failures=",
    )
    MODEL = "a model", rb"(.*\n)?[^\n#]*(<sspaceex\b|\bsystem\s*=|\bautomata\W?\s*:)"
    # Our pictures are 1300 pixels wide at 130 dpi, or 720 points wide with a title in our colour.
    PICTURE = (
        "a picture from cpsverify",
        rb"\x89PNG.{8}IHDR\x00\x00\x05\x14.*?Matplotlib.*?pHYs\x00\x00\x13\xfe"
        rb'|<\?xml.*?<svg [^>]*width="720pt".*?Matplotlib.*?#(1f2933|7b8794)',
    )
    PROOFS = "a file of saved proofs", rb'\s*\{\s*"format":\s*\d+,\s*"model":\s*%b,\s*"proofs"' % _STRING
    REPORT = (
        "a report from cpsverify",
        rb"\s*<!DOCTYPE html>.*?content=\"default-src 'none'; img-src data:; style-src 'unsafe-inline';",
    )
    SWEEP = (
        "a sweep's table",
        rb'[^\n]*,verdict,failed,detail\r?\n|\{"model": %b, "over": \[' % _STRING,
    )
    # A generated test has no signature. The coverage report lists the ones that may be replaced.
    TEST = "listed in the coverage report beside it", rb"(?!)"

    def __init__(self, description: str, signature: bytes) -> None:
        self.description, self.signature = description, signature


def is_output(path: FilePath, kind: OutputKind) -> bool:
    """Return True if path is a regular file whose content starts with the signature of kind."""
    if not Path(path).is_file():
        return False
    with open(path, "rb") as file:
        return re.match(kind.signature, file.read(_HEAD_BYTES), re.DOTALL) is not None


def check_output(path: FilePath, kind: OutputKind, other_paths: Iterable[FilePath | None] = ()) -> None:
    """Raise InputError unless an output of this kind may be written to path.

    other_paths are the files that the command reads, and its other outputs.
    """
    output, location = Path(path), SourceLocation(str(path))
    if kind is OutputKind.PICTURE and output.suffix.lower() not in (".png", ".svg"):
        raise InputError("a picture is a PNG or an SVG; end the name in .png or .svg", location)
    if output.is_dir():
        raise InputError("this is a directory; name a file", location)
    if not output.resolve().parent.is_dir():
        raise InputError("its directory does not exist; create it first", location)
    if output.exists() and not output.is_file():
        return
    if any(_is_same_file(output, Path(other)) for other in other_paths if other):
        raise InputError("this would overwrite another of this command's files; name a new one", location)
    try:
        is_foreign = output.exists() and output.stat().st_size > 0 and not is_output(output, kind)
    except OSError as error:
        raise InputError(f"cannot be read ({error.strerror}); name another file", location) from None
    if is_foreign:
        raise InputError(
            f"this file exists and is not {kind.description}, so it is left unchanged; name another file",
            location,
        )


def remove_output(path: FilePath, kind: OutputKind) -> None:
    """Delete the file at path if it is an output of this kind. A symbolic link stays, and its target goes."""
    if is_output(path, kind):
        Path(path).resolve().unlink()


def _is_same_file(first: Path, second: Path) -> bool:
    return first.samefile(second) if first.exists() and second.exists() else first.resolve() == second.resolve()
