"""Lustre's tokens, and a cursor over them.

The parser uses recursive descent: most of Kind 2's keywords are ordinary identifiers in older files, and loading parser
tables would take longer than proving a typical model.
"""

import re
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

from cpsverify.model.errors import InputError, SourceLocation
from cpsverify.readers.source import Source
from cpsverify.readers.tokens import END, TokenCursor

_TOKEN = re.compile(
    r"""
      (?P<annotation> (?:--|\(\*|/\*)[%!](?i:PROP|MAIN)\w* | (?:\(\*|/\*)@contract | --@contract )
    | (?P<skip> \s+ | (?:--|//)[^\n]* | \(\*.*?\*\) | /\*.*?\*/ )
    | (?P<name> [A-Za-z_~](?:[A-Za-z0-9_~]|!(?!=))* )
    | (?P<number> 0x (?:[0-9a-fA-F]+(?:\.[0-9a-fA-F]*)? | \.[0-9a-fA-F]+) (?:p[-+]?[0-9]+)?
        | (?:[0-9]+(?:\.(?!\.)[0-9]*)? | \.[0-9]+) (?:[eE][-+]?[0-9]+)? )
    | (?P<string> "(?:[^"\\]|\\.)*" )
    | (?P<unclosed> \(\* | /\* )
    | (?P<symbol> \.%[0-9]+ | ==> | -> | => | <= | >= | <> | := | :: | \.\. | \*\) | \*/ | == | != | && | \|\| | \+\+
        | [-+*/^=<>()\[\]{},;:.|'@\#!?] )
    | (?P<stray> . )
    """,
    re.VERBOSE | re.DOTALL,
)
_ANNOTATIONS = {
    **{
        f"{opening}{mark}{word}": f"--%{word}"
        for opening in ("--", "(*", "/*")
        for mark in "%!"
        for word in ("PROPERTY", "MAIN")
    },
    "(*@contract": "(*@contract",
    "/*@contract": "(*@contract",
}
_RESERVED = """and assert bool const div else false function if int let mod node not of or pre real returns
    struct subrange tel then true type var xor"""
_KEYWORDS = frozenset(_RESERVED.split())
_ERROR_HINTS = {
    "==": "write '=' to compare",
    "!=": "write '<>' for 'differs from'",
    ":=": "write '=' in an equation",
}
_USE_RECORDS = "use records, enumerations and 'if'"
_UNSUPPORTED_CONSTRUCTS = {
    **dict.fromkeys(["datatype", "?"], ("datatypes", _USE_RECORDS)),
    "match": ("'match' constructs", _USE_RECORDS),
    **dict.fromkeys(["map", "imap"], ("maps", "use arrays")),
    **dict.fromkeys(["set", "iset", "in"], ("sets", "use arrays of bool")),
    "history": ("'history' types", "keep the value in a variable"),
    **dict.fromkeys(["rec", "decreases", "with"], ("recursive functions and nodes", "use arrays or 'pre'")),
    "lemma": ("lemmas", "state the fact with 'check'"),
    "automaton": ("automata", "use an enumeration for the state, and a 'cond' block"),
    "current": ("uses of 'current'", "use 'when ... then ... else'"),
    "..": ("array slices", "use a comprehension"),
    "|": ("array concatenations", "use a comprehension"),
    "#": ("'#open' and '#include' directives", 'use include "FILE"'),
    **dict.fromkeys(["package", "model"], ("Lustre V6 packages", "declare their nodes at the top level")),
    "extern": ("'extern' nodes", "write 'node imported'"),
}
"""The construct that each keyword or symbol starts, and a hint."""


class UnsupportedConstructError(InputError):
    """The program is valid Lustre but uses a construct that this reader does not support."""


class Token(NamedTuple):
    kind: str
    text: str
    offset: int
    source: Source

    @property
    def location(self) -> SourceLocation:
        return self.source.locate_offset(self.offset)

    def make_error(self, message: str) -> InputError:
        return InputError(message, self.location)

    def make_unsupported_error(self, constructs: str, hint: str) -> UnsupportedConstructError:
        return UnsupportedConstructError(f"{constructs} are not supported; {hint}", self.location)


def reject_unsupported_keyword(token: Token) -> None:
    """Raise if `token`, which is undeclared or misplaced, starts an unsupported construct."""
    if token.text in _UNSUPPORTED_CONSTRUCTS:
        raise token.make_unsupported_error(*_UNSUPPORTED_CONSTRUCTS[token.text])


def _tokenize(source: Source) -> list[Token]:
    tokens = []
    for match in _TOKEN.finditer(source.text):
        kind, text = match.lastgroup or "", match[0]
        if kind == "skip":
            continue
        token = Token("keyword" if text in _KEYWORDS else kind, text, match.start(), source)
        if kind == "annotation":
            if text not in _ANNOTATIONS:
                raise token.make_error(f"unknown annotation '{text}'; write --%PROPERTY, --%MAIN or (*@contract")
            token = token._replace(text=_ANNOTATIONS[text])
        elif kind == "unclosed":
            raise token.make_error("this comment is never closed; close it")
        elif kind == "stray":
            if text == "\ufffd":
                raise token.make_error("this character is not valid UTF-8; save the file as UTF-8")
            raise token.make_error(f"unexpected character {text!r}; remove or retype it")
        tokens.append(token)
    return [*tokens, *[Token("end", END, len(source.text.rstrip()), source)] * 2]


class LustreCursor(TokenCursor[Token]):
    def __init__(self, source: Source) -> None:
        tokens = _tokenize(source)
        super().__init__(source, tokens, [token.text for token in tokens], _ERROR_HINTS)

    @cached_property
    def offsets(self) -> list[int]:
        return [token.offset for token in self._tokens]

    @property
    def token(self) -> Token:
        return self._tokens[self.index]

    def is_name(self, token: Token) -> bool:
        return token.kind == "name"

    def make_unexpected_error(self, expected: str) -> InputError:
        reject_unsupported_keyword(self.token)
        return super().make_unexpected_error(expected)

    def parse_until[T](self, closing: str, parse_item: Callable[[], T], *separators: str) -> list[T]:
        """Parse items up to and including the token `closing`. A trailing separator is allowed."""
        items = []
        while not self.accept(closing):
            items.append(parse_item())
            if self.token.text != closing and not self.accept(*separators):
                raise self.make_unexpected_error(f"'{separators[0]}' or '{closing}'")
        return items
