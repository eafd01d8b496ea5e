"""The files that the workbench may open: the bundled examples, and the served model, which it may save."""

import os
import shutil
import tempfile
from codecs import BOM_UTF8
from pathlib import Path

from cpsverify.readers.source import decode_source
from cpsverify.util.examples import get_examples_directory

_OBSERVER_SUFFIX = "_observer"
_COMMENT_MARKS = "#%-"


class SaveConflictError(Exception):
    """Writing the file would destroy content that the user has not seen."""


def list_examples() -> dict[str, Path]:
    """Return the bundled models by filename. An observer opens with its program, so it is not listed."""
    paths = sorted((get_examples_directory() / "models").iterdir())
    return {path.name: path for path in paths if path.is_file() and not path.stem.endswith(_OBSERVER_SUFFIX)}


def find_example_observer(path: Path) -> str | None:
    observer = path.with_stem(path.stem + _OBSERVER_SUFFIX)
    return observer.name if observer.is_file() else None


def read_summary(path: Path) -> str:
    """Return the first paragraph of the comment at the top of the file."""
    words: list[str] = []
    for line in path.read_text("utf-8").splitlines():
        if line[:1] not in _COMMENT_MARKS or not line.strip(_COMMENT_MARKS + " "):
            break
        words += line.lstrip(_COMMENT_MARKS).split()
    return " ".join(words)


def save_text(path: Path, text: str, saved_text: str) -> None:
    """Atomically replace the file's text, keeping its line endings, byte order mark and permissions.

    Raise SaveConflictError unless the file is UTF-8 and its text is still saved_text.
    """
    path = path.resolve()
    with open(path, "r+b") as original_file:  # This mode fails on a read-only file.
        content = original_file.read()
    if content.decode(errors="replace").encode() != content:
        raise SaveConflictError(f"{path.name} is not UTF-8, so saving would damage it; download your edits")
    if decode_source(path, content).text not in (saved_text, text):
        raise SaveConflictError(f"{path.name} has changed on disk; download your edits, then revert to load it")
    byte_order_mark = BOM_UTF8 if content.startswith(BOM_UTF8) else b""
    line_ending = "\r\n" if b"\r\n" in content else "\n"
    with tempfile.TemporaryDirectory(prefix=".cpsverify-", dir=path.parent) as temporary_directory:
        with open(temporary_path := Path(temporary_directory, path.name), "wb") as file:
            file.write(byte_order_mark + text.replace("\n", line_ending).encode())
            file.flush()
            os.fsync(file.fileno())
        shutil.copymode(path, temporary_path)
        temporary_path.replace(path)
