"""Builds the readers' Lark parsers and converts their syntax errors to InputError."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from lark import Lark, Token, Transformer, UnexpectedInput, UnexpectedToken
from lark.lexer import PatternStr
from platformdirs import user_cache_path

from cpsverify.model.errors import InputError, SourceLocation
from cpsverify.readers.source import compute_digest


def build_parser(grammar: str, transformer: Transformer[Any, Any] | None = None, **options: Any) -> Lark:
    """Return an LALR parser. Its tables are cached on disk, since building them outlasts most checks."""
    cache_directory = user_cache_path("cpsverify")
    cache_path: str | bool = str(Path(cache_directory, f"parser-{compute_digest([grammar, repr(options)])[:16]}"))
    try:
        cache_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError:
        cache_path = False
    return Lark(grammar, parser="lalr", transformer=transformer, cache=cache_path, **options)


def make_syntax_error(
    parser: Lark, error: UnexpectedInput, get_location: Callable[[int, int], SourceLocation]
) -> InputError:
    """Convert a Lark error. `get_location` maps the parser's line and column to a source location."""
    location = get_location(error.line, error.column)
    if not isinstance(error, UnexpectedToken):
        problem = getattr(error, "char", "")
        if problem == "\ufffd":
            return InputError("this character is not valid UTF-8; save the file as UTF-8", location)
        return InputError(f"unexpected character {problem!r}; remove or retype it", location)
    token: Token = error.token
    problem = "the text ends too early" if token.type == "$END" else f"unexpected '{token[:40]}'"
    patterns = {terminal.name: terminal.pattern for terminal in parser.terminals}
    expected = sorted(
        f"'{pattern.value}'" if isinstance(pattern := patterns[name], PatternStr) else f"a {name.lower()}"
        for name in error.accepts or error.expected
        if name in patterns
    )
    if not 0 < len(expected) <= 8:
        return InputError(f"{problem}; check the syntax just before it", location)
    return InputError(f"{problem}; expected {' or '.join(expected)}", location)
