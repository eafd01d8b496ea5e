"""The token cursor and the recursion guard of the recursive-descent readers."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from cpsverify.model.errors import InputError, SourceLocation
from cpsverify.readers.source import Source

END = ""
"""The text of the last token."""


@contextmanager
def allow_deep_recursion(frame_count: int, make_error: Callable[[], InputError]) -> Iterator[None]:
    """Raise the recursion limit to `frame_count`, and `make_error()` past it. Python calls use no C stack."""
    previous_limit = sys.getrecursionlimit()
    sys.setrecursionlimit(max(previous_limit, frame_count))
    try:
        yield
    except RecursionError:
        raise make_error() from None
    finally:
        sys.setrecursionlimit(previous_limit)


class TokenCursor[T](ABC):
    """A position in `tokens`, whose `texts` finish with `END`. `error_hints` has advice for unexpected texts."""

    def __init__(self, source: Source, tokens: list[T], texts: list[str], error_hints: Mapping[str, str]) -> None:
        self.source, self._tokens, self.texts, self._error_hints = source, tokens, texts, error_hints
        self.index = 0

    @property
    @abstractmethod
    def offsets(self) -> Sequence[int]:
        """The source offset of each token."""

    @abstractmethod
    def is_name(self, token: T) -> bool: ...

    def peek(self, lookahead: int = 0) -> T:
        try:
            return self._tokens[self.index + lookahead]
        except IndexError:
            return self._tokens[-1]

    def consume(self) -> T:
        self.index += 1
        return self._tokens[self.index - 1]

    def accept(self, *texts: str) -> T | None:
        return self.consume() if self.texts[self.index] in texts else None

    def expect(self, *texts: str) -> T:
        if self.texts[self.index] not in texts:
            raise self.make_unexpected_error(" or ".join(f"'{text}'" for text in texts))
        return self.consume()

    def expect_name(self, expected: str = "a name") -> T:
        if not self.is_name(self.peek()):
            raise self.make_unexpected_error(expected)
        return self.consume()

    def parse_separated[I](self, parse_item: Callable[[], I], separator: str = ",") -> list[I]:
        items = [parse_item()]
        while self.accept(separator):
            items.append(parse_item())
        return items

    def follows_gap(self, index: int) -> bool:
        """Return whether white space or a comment precedes the token at `index`."""
        return self.offsets[index] > self.offsets[index - 1] + len(self.texts[index - 1])

    def format_tokens(self, start_index: int) -> str:
        """Return the tokens from `start_index` to the cursor, with one space wherever the source has a gap."""
        return "".join(
            " " * (index > start_index and self.follows_gap(index)) + self.texts[index]
            for index in range(start_index, self.index)
        )

    def get_location(self, index: int) -> SourceLocation:
        is_end = self.texts[index] == END
        return self.source.locate_offset(len(self.source.text.rstrip()) if is_end else self.offsets[index])

    def make_error(self, message: str, index: int | None = None) -> InputError:
        return InputError(message, self.get_location(self.index if index is None else index))

    def make_unexpected_error(self, expected: str) -> InputError:
        text = self.texts[self.index]
        problem = "the text ends too early" if text == END else f"unexpected {text[:40]!r}"
        return self.make_error(f"{problem}; {self._error_hints.get(text, f'expected {expected}')}")
