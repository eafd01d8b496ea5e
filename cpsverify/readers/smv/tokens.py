"""SMV's tokens, and a cursor over them."""

import re
from contextlib import AbstractContextManager
from functools import cached_property

from cpsverify.readers.source import Source
from cpsverify.readers.tokens import END, TokenCursor, allow_deep_recursion

# Unlike in NuSMV, a name ends before `->` and `--`, so that `a->b` is an implication.
_TOKEN = re.compile(
    r"""(?:\s++|--[^\n]*+|/--.*?--/|\x1a)*+
    ( [A-Za-z_](?:[\w$\#]|-(?![->]))*+ | [0-9]+\.[0-9]+(?![\w.]) | [0-9]\w*+
    | <-> | -> | := | :: | \.\. | [<>!=]= | << | >> | && | \|\| | => | <> | /-- | \#[a-z]+ | . | \Z )""",
    re.VERBOSE | re.DOTALL | re.ASCII,
)
_NO_BREAK_SPACES = str.maketrans("\xa0\u202f", "  ")
_RECURSION_LIMIT = 100_000

SECTIONS = frozenset(
    {"MODULE", "VAR", "IVAR", "FROZENVAR", "DEFINE", "MDEFINE", "CONSTANTS", "ASSIGN", "ISA", "INIT", "TRANS"}
    | {"INVAR", "FAIRNESS", "JUSTICE", "COMPASSION", "SPEC", "CTLSPEC", "LTLSPEC", "INVARSPEC", "COMPUTE"}
    | {"PSLSPEC", "PRED", "PREDICATES", "MIRROR", "FUN", "CONSTRAINT"}
)
_RESERVED = SECTIONS | {"case", "esac", "mod", "union", "in", "xor", "xnor", "TRUE", "FALSE", "self"}
_ERROR_HINTS = {
    "==": "write '=' to compare",
    "&&": "write '&'",
    "and": "write '&'",
    "||": "write '|'",
    "or": "write '|'",
    "=>": "write '->'",
    "<>": "write '!='",
    "~": "write '!'",
    "%": "write 'mod'",
    "/--": "close this comment with '--/'",
    "\ufffd": "this character is not valid UTF-8; save the file as UTF-8",
    **dict.fromkeys(["#include", "#define", "#if", "#ifdef"], "run the file through cpp first"),
    **dict.fromkeys(["dnl", "define", "include"], "m4 macros are not supported, so run the file through m4 first"),
}


def is_name(token: str) -> bool:
    return (token[:1].isalpha() or token[:1] == "_") and token.isascii() and token not in _RESERVED


class SmvCursor(TokenCursor[str]):
    """Tokens are plain strings. Their offsets are computed only on demand."""

    def __init__(self, source: Source) -> None:
        self._text = source.text.translate(_NO_BREAK_SPACES)
        texts = [*_TOKEN.findall(self._text), END]
        super().__init__(source, texts, texts, _ERROR_HINTS)

    @cached_property
    def offsets(self) -> list[int]:
        return [match.start(1) for match in _TOKEN.finditer(self._text)]

    def is_name(self, token: str) -> bool:
        return is_name(token)

    def format_normalized(self, start_index: int) -> str:
        """Return the tokens from `start_index` to the cursor as one line with normalized spacing."""
        text = " ".join(self.texts[start_index : self.index])
        return re.sub(r"(?<=[(\[!.{]) | (?=[)\].,;}])|(?<=[\w\]]) (?=\[)|(?<=\bnext) ", "", text)

    def guard_recursion(self) -> AbstractContextManager[None]:
        message = "expressions are nested past the limit of 10,000 levels; split them"
        return allow_deep_recursion(_RECURSION_LIMIT, lambda: self.make_error(message))
