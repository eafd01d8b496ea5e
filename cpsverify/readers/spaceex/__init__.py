"""Reads SpaceEx models of linear hybrid automata: an .xml file with its .cfg."""

import re
from os import PathLike
from pathlib import Path

from cpsverify.model.errors import InputError, SourceLocation
from cpsverify.readers.source import (
    NOT_UTF8_MESSAGE,
    REPLACEMENT_CHARACTER,
    Source,
    decode_source,
    is_restricted,
    is_source,
    read_bytes,
    read_source,
)
from cpsverify.readers.spaceex.model import SpaceExModel

__all__ = ["SpaceExModel", "read_spaceex"]


def read_spaceex(path: str | PathLike[str], config: str | PathLike[str] | None = None) -> SpaceExModel:
    xml_bytes = read_bytes(path)
    xml = decode_source(path, xml_bytes)
    if config is None:
        config = Path(path).with_suffix(".cfg")
        if not is_source(config):
            raise InputError(f"there is no {config.name} beside it; name one with --config", SourceLocation(xml.name))
    return SpaceExModel(xml, _encode_decoded_xml(xml) if is_restricted() else xml_bytes, read_source(config))


def _encode_decoded_xml(xml: Source) -> bytes:
    """Return the UTF-8 of XML that was given as text, without the declaration of its former encoding."""
    for match in re.finditer(f"<!--.*?-->|<note>.*?</note>|({REPLACEMENT_CHARACTER})", xml.text, re.DOTALL):
        if match[1]:
            raise InputError(NOT_UTF8_MESSAGE, xml.locate_offset(match.start()))
    return re.sub(r"""\A(<\?xml[^>]*?) encoding\s*=\s*["'][^"']*["']""", r"\1", xml.text).encode()
