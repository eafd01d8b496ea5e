"""Parses the expressions of a model file into syntax trees with unresolved names."""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

from lark import Lark, Token, Transformer, UnexpectedInput, v_args

from cpsverify.model.errors import InputError, SourceLocation
from cpsverify.readers.lark_parser import build_parser
from cpsverify.readers.yaml_nodes import ScalarNode, is_comment_line

MAX_EXPRESSION_CHARACTERS = 200_000

GRAMMAR = r"""
?expression: disjunction | disjunction IMPLIES expression -> binary
?disjunction: conjunction | conjunction (OR conjunction)+ -> series
?conjunction: negation | negation (AND negation)+ -> series
?negation: comparison | NOT negation -> prefix
?comparison: sum | sum (RELATION sum)+ -> series
?sum: product | product (SIGN product)+ -> series
?product: signed | product TIMES signed -> binary
?signed: power | SIGN signed -> prefix
?power: atom | atom POWER signed -> binary
?atom: NUMBER -> number
    | reference
    | reference PRIME -> rate
    | "(" expression ")"
    | NAME "(" list ")" -> call
    | NAME "(" ranges ":" expression ")" -> repeated
?reference: name | name "." NAME -> member
name: NAME | NAME "[" list "]"
list: expression ("," expression)*
ranges: span ("," span)*
span: NAME _IN sum ".." sum

IMPLIES: "=>"
OR.2: /or\b/
AND.2: /and\b/
NOT.2: /not\b/
_IN.2: /in\b/
RELATION: /[<>=!]=|[<>]/
SIGN: /[-+]/
TIMES: /[*\/]/
POWER: "^"
PRIME: "'"
NUMBER: /([0-9]+(\.(?!\.)[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?/
NAME: /[^\W\d]\w*/
%ignore /\s+/
"""

_ERROR_HINTS = {
    r"&&?|AND\b|∧": "write `and`",
    r"\|\|?|OR\b|∨": "write `or`",  # noqa: RUF001
    r"<>|~=|/=|≠": "write `!=`",
    r"!(?!=)|~|¬": "write `not`",
    r"=<|≤": "write `<=`",
    r"≥": "write `>=`",
    r"==?>|->|⇒": "write `=>` for an implication, or `>=` for a comparison",
    r":=": "a jump changes a variable with `set: {x: 0}`",
    r"(?<![<>=!])=(?!=)|===": "write `==` to compare",
    r"\*\*": "write `^` for a power",
    r"(?<=\d),(?=\d)": "write a decimal point, not a decimal comma",
    r"[,;]": "join conditions with `and`",
    r"[\u2018\u2019\u2032\u00b4`]": "write a rate with the plain apostrophe, as in x'",
    r"[\u2212\u2013\u2014]": "write the plain minus sign, `-`",
    r"[\u00d7\u00b7]": "write `*` for a product",
    r"''": "there are no second derivatives, so bound the rate instead",
    r"['\"\u201c\u201d]": "write names without quotes, and a rate directly after its variable, as in x'",
    r"\ufffd": "save the file as UTF-8",
    r"%": "there is no remainder or percent operator",
    r"(?<=[\d)])[^\W\d]|(?<=[\d)])\(": "write `*` between factors, and leave out units",
}


class SyntaxNode(NamedTuple):
    """`kind` is the grammar rule. `operators` are the tokens between the `children` of a series."""

    kind: str
    text: str
    offset: int
    children: tuple[SyntaxNode, ...] = ()
    operators: tuple[str, ...] = ()


def _make_node(kind: str, token: Token, *children: SyntaxNode) -> SyntaxNode:
    return SyntaxNode(kind, str(token), token.start_pos or 0, children)


@v_args(inline=True)
class _SyntaxTreeBuilder(Transformer[Token, SyntaxNode]):
    def binary(self, left: SyntaxNode, operator: Token, right: SyntaxNode) -> SyntaxNode:
        return _make_node("binary", operator, left, right)

    def series(self, *children: Any) -> SyntaxNode:
        return _make_node("series", children[1], *children[::2])._replace(operators=tuple(map(str, children[1::2])))

    def prefix(self, operator: Token, operand: SyntaxNode) -> SyntaxNode:
        return _make_node("prefix", operator, operand)

    def number(self, token: Token) -> SyntaxNode:
        return _make_node("number", token)

    def rate(self, reference: SyntaxNode, prime: Token) -> SyntaxNode:
        return SyntaxNode("rate", str(prime), reference.offset, (reference,))

    def call(self, name: Token, arguments: tuple[SyntaxNode, ...]) -> SyntaxNode:
        return _make_node("call", name, *arguments)

    def repeated(self, name: Token, ranges: SyntaxNode, body: SyntaxNode) -> SyntaxNode:
        return _make_node("repeated", name, ranges, body)

    def member(self, owner: SyntaxNode, name: Token) -> SyntaxNode:
        return _make_node("member", name, owner)

    def name(self, name: Token, indices: tuple[SyntaxNode, ...] = ()) -> SyntaxNode:
        return _make_node("name", name, *indices)

    def list(self, *items: SyntaxNode) -> tuple[SyntaxNode, ...]:
        return items

    def ranges(self, *spans: SyntaxNode) -> SyntaxNode:
        return SyntaxNode("ranges", "", spans[0].offset, spans)

    def span(self, name: Token, low: SyntaxNode, high: SyntaxNode) -> SyntaxNode:
        return _make_node("span", name, low, high)


@cache
def _get_parser() -> Lark:
    return build_parser(GRAMMAR, _SyntaxTreeBuilder(), start=["expression", "ranges", "name"])


OffsetLocator = Callable[[int], SourceLocation]
"""Maps an offset in a scalar's value to its source location."""


def parse_expression(node: ScalarNode, start_rule: str = "expression") -> tuple[SyntaxNode, OffsetLocator]:
    if node.uncommented is not None:
        node = replace(node, value=node.uncommented)
    if len(node.value) > MAX_EXPRESSION_CHARACTERS:
        limit = f"the limit of {MAX_EXPRESSION_CHARACTERS:,} characters"
        raise node.make_error(f"this expression is longer than {limit}; use `all`, `any` or `sum`")
    locate = _make_locator(node)
    try:
        tree: Any = _get_parser().parse(node.value, start_rule)
    except UnexpectedInput as error:
        is_end_of_input = getattr(getattr(error, "token", None), "type", "") == "$END"
        offset = len(node.value.rstrip()) if is_end_of_input else error.pos_in_stream or 0
        raise InputError(_describe_syntax_error(node.value, offset, start_rule), locate(offset)) from None
    return tree, locate


def _describe_syntax_error(text: str, offset: int, start_rule: str) -> str:
    unexpected = re.match(r"\w+|\S", text[offset:])
    problem = f"unexpected {unexpected[0][:40]!r}" if unexpected else "the expression ends too early"
    if start_rule != "expression":
        example = "i in 1..n, or i in 1..n, j in i+1..n" if start_rule == "ranges" else "NAME or NAME[i]"
        return f"{problem}; write it like {example}"
    for pattern, hint in _ERROR_HINTS.items():
        # The parser may have consumed the first character of an invalid operator as a valid one.
        for match in (re.compile(pattern).match(text, match_offset) for match_offset in (max(offset - 1, 0), offset)):
            if match and match.end() > offset:
                return f"unexpected {match[0]!r}; {hint}"
    if text.count("(") != text.count(")") or text.count("[") != text.count("]"):
        return f"{problem}; make the brackets match"
    return f"{problem}; add the missing operand or operator"


def _make_locator(node: ScalarNode) -> OffsetLocator:
    """YAML folding changes only whitespace, so the nth word of the value is the nth word in the file."""
    word_offsets = [match.start() for match in re.finditer(r"\S+", node.value)]
    word_positions = [position for _, position in zip(word_offsets, _iterate_word_positions(node), strict=False)]

    def locate(offset: int) -> SourceLocation:
        word_index = bisect_right(word_offsets, offset) - 1
        if not 0 <= word_index < len(word_positions):
            return node.location
        line, column = word_positions[word_index]
        return node.source.get_location(line, column + offset - word_offsets[word_index])

    return locate


def _iterate_word_positions(node: ScalarNode) -> Iterator[tuple[int, int]]:
    is_block_scalar = node.style in ("|", ">")
    line, column = (node.line + 1, 0) if is_block_scalar else (node.line, node.column - 1 + len(node.style))
    for line_number in range(line, len(node.source.lines) + 1):
        if is_block_scalar and is_comment_line(node.source.lines[line_number - 1]):
            continue
        for match in re.compile(r"\S+").finditer(node.source.lines[line_number - 1], column):
            yield line_number, match.start() + 1
        column = 0
