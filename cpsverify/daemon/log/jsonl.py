"""JSON Lines from a file or a pipe, a line at a time and in bounded memory."""

import io
from collections.abc import Iterator

from cpsverify.model.errors import InputError


def read_lines(stream: io.BufferedReader, max_length: int) -> Iterator[tuple[int, bytes]]:
    """Yield (line number, UTF-8 bytes) for each non-blank line. A longer line is truncated to `max_length` + 1
    characters.

    An invalid byte becomes an escape that JSON rejects, so it invalidates only its own line.
    """
    if b"{\0" in stream.peek(4)[:8]:
        raise InputError("the JSON lines have NUL bytes, so they are UTF-16 or UTF-32; save them as UTF-8")
    text = io.TextIOWrapper(stream, "utf-8-sig", "backslashreplace")
    for line_number, line in enumerate(iter(lambda: text.readline(max_length + 1), ""), 1):
        if len(line) > max_length or line.strip():
            yield line_number, line.removesuffix("\n").encode()
        while len(line) > max_length and not line.endswith("\n"):
            line = text.readline(max_length + 1)
