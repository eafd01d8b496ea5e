"""Reads a model's files from disk. Only the command line and the example list supply the path."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from cpsverify.model.errors import InputError
from cpsverify.web.jobs.process import EmitEvent
lazy from cpsverify.api.loading import load
lazy from cpsverify.readers.source import cache_sources, read_source

_MAX_FILE_BYTES = 16 * 2**20


class DocumentRequest(NamedTuple):
    """options and params are the initial values of the workbench's forms."""

    path: Path
    options: dict[str, str]
    params: dict[str, str]


def read_standalone_document(request: DocumentRequest) -> dict[str, object] | None:
    """Return the document without running a reader, or None if the model may read other files.

    The first page then does not wait for the fork server.
    """
    text = read_source(request.path, _MAX_FILE_BYTES).text
    if "observer" in request.options or re.search(r"\b(controllers|include|sspaceex)\b", text):
        return None
    return _serialize_document(request, {request.path.name: text})


def read_document(request: DocumentRequest, emit_event: EmitEvent) -> None:
    """Emit the text of the model and of each file that its reader opens, by path from its directory."""
    os.chdir(request.path.parent)
    texts: dict[str, str] = {}
    with cache_sources(texts):
        read_source(request.path.name, _MAX_FILE_BYTES)
        with suppress(InputError):  # The editor shows the error in place.
            load(request.path.name, observer=request.options.get("observer"))
    emit_event("result", _serialize_document(request, {os.path.relpath(path): text for path, text in texts.items()}))


def _serialize_document(request: DocumentRequest, texts: dict[str, str]) -> dict[str, object]:
    files = [{"name": name, "text": text} for name, text in texts.items()]
    return {"files": files, "options": request.options, "params": request.params}
