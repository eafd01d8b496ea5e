"""Input errors and their source locations."""

from collections.abc import Iterable
from typing import NamedTuple
lazy from difflib import get_close_matches

_EXCERPT_WIDTH = 100


class SourceLocation(NamedTuple):
    """`line` and `column` are 1-based; 0 means unknown. `text` is the source line."""

    file: str
    line: int = 0
    column: int = 0
    text: str = ""

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file


class InputError(ValueError):
    """Invalid input. `message` states the problem and its fix; `place` is the source location."""

    def __init__(self, message: str, place: SourceLocation | None = None) -> None:
        super().__init__(message, place)
        self.message = message
        self.place = place

    def __str__(self) -> str:
        return f"{self.place}: {self.message}" if self.place else self.message

    def format_excerpt(self) -> str:
        """Return the source line with a caret under the column, or "" if the line is unknown."""
        if not self.place or not self.place.text.strip():
            return ""
        text = self.place.text
        column = self.place.column - 1 if self.place.column else len(text) - len(text.lstrip())
        start = max(0, column - _EXCERPT_WIDTH // 2) if len(text) > _EXCERPT_WIDTH else 0
        excerpt = "".join(
            character if character.isprintable() else " " for character in text[start : start + _EXCERPT_WIDTH]
        )
        return f"    {excerpt.rstrip()}\n    {' ' * (column - start)}^"


def format_suggestion(name: str, known_names: Iterable[str]) -> str:
    """Return an error message suffix with the closest match to `name`, or else the `known_names`."""
    names = list(dict.fromkeys(known_names))
    by_casefold = {candidate.casefold(): candidate for candidate in names}
    if matches := get_close_matches(name.casefold()[:200], by_casefold, n=1):
        return f"; did you mean '{by_casefold[matches[0]]}'?"
    if not names:
        return "; none is declared"
    return f"; use one of {', '.join(names[:12])}{', ...' if len(names) > 12 else ''}"
