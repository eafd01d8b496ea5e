"""Reads a model from text, with no access to the file system."""

from collections.abc import Mapping

from cpsverify.api.loading import Model, load
from cpsverify.readers.source import restrict_sources


def load_text(
    text: str,
    filename: str,
    *,
    files: Mapping[str, str] | None = None,
    config: str | None = None,
    observer: str | None = None,
    main: str | None = None,
) -> Model:
    """Read the model in text, in the language of filename's extension, or raise InputError.

    files has the text of every other file that the model reads, by path. config and observer are keys of it.
    """
    with restrict_sources({**(files or {}), filename: text}):
        return load(filename, config=config, observer=observer, main=main)
