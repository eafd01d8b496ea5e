"""Reads the .cfg file: the root component, the initial states and the forbidden states."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from cpsverify.model.errors import InputError, format_suggestion
from cpsverify.readers.source import NOT_UTF8_MESSAGE, REPLACEMENT_CHARACTER, Source
from cpsverify.readers.spaceex.expressions import ExpressionError

_SPACE_OR_COMMENT = re.compile(r"(?:\s|#[^\n]*)*+")
_SETTING = re.compile(r'([\w.-]+)[^\S\n]*=[^\S\n]*+(?:"([^"]*)"[^\S\n]*|([^"#\n]*))(?=#|\n|\Z)')
_KEYS = ("system", "initially", "forbidden")
_TYPO_DISTANCE = 3


class ConfigValue(NamedTuple):
    text: str
    offset: int


@dataclass(frozen=True)
class Config:
    """Multiple `forbidden` values denote their union."""

    source: Source
    system: ConfigValue
    initially: ConfigValue
    forbidden: tuple[ConfigValue, ...]

    def locate_error(self, error: ExpressionError, value: ConfigValue) -> InputError:
        error_offset = max(value.text.find(error.token, error.offset), error.offset)
        return InputError(error.message, self.source.locate_offset(value.offset + error_offset))


def _is_misspelled_key(key: str) -> bool:
    """Unknown keys configure SpaceEx's engines and are ignored, unless they closely resemble one of `_KEYS`."""
    return any(
        abs(len(key) - len(known_key)) < _TYPO_DISTANCE and len(set(key.lower()) ^ set(known_key)) < _TYPO_DISTANCE
        for known_key in _KEYS
    )


def read_config(source: Source) -> Config:
    values: dict[str, list[ConfigValue]] = {key: [] for key in _KEYS}
    offset = 0
    while (skipped := _SPACE_OR_COMMENT.match(source.text, offset)) and (offset := skipped.end()) < len(source.text):
        setting = _SETTING.match(source.text, offset)
        if not setting:
            message = 'expected KEY = VALUE or KEY = "VALUE"; check the = and the quotes'
            raise InputError(message, source.locate_offset(offset))
        key, group = setting[1], 3 if setting[2] is None else 2
        if key not in values and _is_misspelled_key(key):
            raise InputError(f"unknown key '{key}'{format_suggestion(key, _KEYS)}", source.locate_offset(offset))
        if key in values and setting[group].strip():
            if (index := setting[group].find(REPLACEMENT_CHARACTER)) >= 0:
                raise InputError(NOT_UTF8_MESSAGE, source.locate_offset(setting.start(group) + index))
            if values[key] and key != "forbidden":
                raise InputError(f"`{key}` is given twice; keep one", source.locate_offset(offset))
            values[key].append(ConfigValue(setting[group], setting.start(group)))
        offset = setting.end()
    for key, description in (("system", "the root component"), ("initially", "the initial states")):
        if not values[key]:
            raise InputError(
                f'there is no `{key}`; add a line {key} = "..." with {description}', source.get_location(1)
            )
    return Config(source, values["system"][0], values["initially"][0], tuple(values["forbidden"]))
