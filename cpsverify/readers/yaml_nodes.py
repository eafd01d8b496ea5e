"""Parses a YAML file into a tree of nodes with source locations.

libyaml parses the structure. Scalars remain strings until the caller requests a number or a Boolean; they then follow
the YAML 1.2 core schema: `on` is a string, `1e-3` a number, and `0.1` exactly 1/10.
"""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from fractions import Fraction
from os import PathLike
from typing import Any

import yaml

from cpsverify.model.errors import InputError, SourceLocation, format_suggestion
from cpsverify.readers.parameters import BOOLEANS, format_value, is_number, parse_number
from cpsverify.readers.source import NOT_UTF8_MESSAGE, REPLACEMENT_CHARACTER, Source, read_source

MAX_YAML_BYTES = 16 * 2**20
MAX_NESTING = 50
MAX_ALIASED_CHARACTERS = 1_000_000

_NULL_LITERALS = ("", "~", "null", "Null", "NULL")
_HEX_OR_OCTAL = re.compile(r"0x[0-9a-fA-F]{1,64}|0o[0-7]{1,64}")
_BLANK_LINE_INDENT = re.compile(r"^[ \t]++(?=#|$)", re.MULTILINE)
_FREE_TEXT_KEYS = ("name", "description", "unit", "say")
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]")
_QUOTE_HINT = "put the whole expression in double quotes"
_TAG_MESSAGE = "`!` starts a YAML tag, which is not supported; for negation write `not`"
_NESTING_MESSAGE = f"this is nested deeper than the limit of {MAX_NESTING}; flatten it"


@dataclass(slots=True)
class YamlNode:
    source: Source
    line: int
    column: int

    @property
    def location(self) -> SourceLocation:
        return self.source.get_location(self.line, self.column)

    def make_error(self, message: str) -> InputError:
        return InputError(message, self.location)


@dataclass(slots=True)
class ScalarNode(YamlNode):
    """`style` is the quote character or block indicator that opens the scalar, or "" if it is plain."""

    value: str
    style: str = ""
    uncommented: str | None = None


@dataclass(slots=True)
class SequenceNode(YamlNode):
    values: list[YamlNode]


@dataclass(slots=True)
class MappingNode(YamlNode):
    keys: dict[str, ScalarNode]
    values: dict[str, YamlNode]


def read_yaml(path: str | PathLike[str]) -> YamlNode:
    return parse_yaml(read_source(path, MAX_YAML_BYTES))


def parse_yaml(source: Source) -> YamlNode:
    # Reject the characters that YAML forbids, and those that libyaml reads as line breaks inside comments.
    if match := _CONTROL_CHARACTER.search(source.text):
        raise InputError("this is a control character; remove it", source.locate_offset(match.start()))
    try:
        root = _Composer(source).compose_document()
    except yaml.MarkedYAMLError as error:
        raise _make_syntax_error(source, error) from None
    if REPLACEMENT_CHARACTER in source.text:
        _reject_invalid_utf8(root)
    return root


def _reject_invalid_utf8(node: YamlNode) -> None:
    """Names that differ only in invalid bytes would be equal. Comments and free text may have such bytes."""
    if isinstance(node, ScalarNode) and REPLACEMENT_CHARACTER in (node.uncommented or node.value):
        raise node.make_error(NOT_UTF8_MESSAGE)
    for child in node.values if isinstance(node, SequenceNode) else ():
        _reject_invalid_utf8(child)
    for key, value in get_entries(node, "a mapping") if isinstance(node, MappingNode) else ():
        _reject_invalid_utf8(key)
        if not (key.value in _FREE_TEXT_KEYS and isinstance(value, ScalarNode)):
            _reject_invalid_utf8(value)


def _normalize_indent(indent: re.Match[str]) -> str:
    """A `#` line keeps its depth, since it may be part of a block scalar. A blank line is emptied."""
    return " " * len(indent[0]) if indent.string.startswith("#", indent.end()) else ""


def is_comment_line(line: str) -> bool:
    return line.lstrip().startswith("#")


class _Composer:
    def __init__(self, source: Source) -> None:
        self.source = source
        # YAML 1.2 allows a tab before a comment or on an empty line, but libyaml does not. Text pasted from web pages
        # often contains no-break spaces.
        normalized_text = _BLANK_LINE_INDENT.sub(_normalize_indent, source.text.replace("\u00a0", " "))
        self.events: Iterator[Any] = yaml.parse(normalized_text, yaml.CBaseLoader)
        self.anchors: dict[str, tuple[YamlNode, int]] = {}
        self.expanded_size = 0
        self.aliased_size = 0

    def compose_document(self) -> YamlNode:
        start_events = (event for event in self.events if isinstance(event, yaml.DocumentStartEvent))
        documents = (node for _ in start_events if not is_null(node := self.compose_node(next(self.events), 0)))
        if (first := next(documents, None)) is None:
            raise InputError(
                "the file is empty; `cpsverify examples` has some to start from", self.source.get_location(1)
            )
        if second := next(documents, None):
            raise second.make_error("a second YAML document starts here; remove the `---` or split the file")
        return first

    def compose_node(self, event: Any, depth: int) -> YamlNode:
        source_position = (self.source, event.start_mark.line + 1, event.start_mark.column + 1)
        if isinstance(event, yaml.AliasEvent):
            return self.resolve_alias(str(event.anchor), YamlNode(*source_position))
        if event.tag:
            raise YamlNode(*source_position).make_error(_TAG_MESSAGE)
        if depth > MAX_NESTING:
            raise YamlNode(*source_position).make_error(_NESTING_MESSAGE)
        size_before = self.expanded_size
        self.expanded_size += 1
        node: YamlNode
        if isinstance(event, yaml.ScalarEvent):
            node = ScalarNode(*source_position, event.value, event.style or "")
            if node.style in ("|", ">") and "#" in node.value and (end := event.end_mark):
                lines = self.source.lines[node.line : end.line + bool(end.column)]
                node.uncommented = "\n".join(line for line in lines if not is_comment_line(line))
            self.expanded_size += len(event.value)
        elif isinstance(event, yaml.SequenceStartEvent):
            node = SequenceNode(*source_position, list(self.compose_children(depth)))
        else:
            node = self.compose_mapping(
                MappingNode(*source_position, {}, {}), self.compose_children(depth), event.flow_style
            )
        if event.anchor:
            self.anchors[event.anchor] = node, self.expanded_size - size_before
        return node

    def compose_children(self, depth: int) -> Iterator[YamlNode]:
        while not isinstance(event := next(self.events), yaml.CollectionEndEvent):
            yield self.compose_node(event, depth + 1)

    def resolve_alias(self, name: str, alias_node: YamlNode) -> YamlNode:
        if name not in self.anchors:
            raise alias_node.make_error(
                f"the alias *{name} has no complete anchor before it; write &{name} on a value above"
            )
        node, size = self.anchors[name]
        self.expanded_size += size
        self.aliased_size += size
        if self.aliased_size > MAX_ALIASED_CHARACTERS:
            limit = f"the limit of {MAX_ALIASED_CHARACTERS:,} characters"
            raise alias_node.make_error(f"the aliases repeat more than {limit}; use `each` to repeat things")
        return node

    def compose_mapping(self, node: MappingNode, children: Iterator[YamlNode], is_flow_style: bool) -> MappingNode:
        previous_value: YamlNode | None = None
        for key, value in zip(children, children, strict=False):
            if not isinstance(key, ScalarNode):
                raise key.make_error("a key must be a name; remove the brackets or braces around it")
            if is_flow_style and not key.style and isinstance(value, ScalarNode) and not (value.value or value.style):
                _check_key_without_value(key, previous_value)
            if key.value in node.keys:
                first_line = node.keys[key.value].line
                raise key.make_error(
                    f"duplicate key {format_value(key.value)}, first given on line {first_line}; remove one"
                )
            node.keys[key.value], node.values[key.value], previous_value = key, value, value
        return _apply_merge_key(node) if "<<" in node.keys else node


def _apply_merge_key(node: MappingNode) -> MappingNode:
    del node.keys["<<"]
    for merged_node in get_items(node.values.pop("<<")):
        for key, value in get_entries(merged_node, "what `<<` merges"):
            node.keys.setdefault(key.value, key)
            node.values.setdefault(key.value, value)
    return node


def _check_key_without_value(key: ScalarNode, previous_value: YamlNode | None) -> None:
    """In a flow mapping, an unquoted comma ends the value and turns the remainder into a key; report it."""
    previous_text = previous_value.value if isinstance(previous_value, ScalarNode) else ""
    if previous_text.count("(") > previous_text.count(")"):
        raise key.make_error(f"inside {{...}} a comma ends the value; {_QUOTE_HINT}")
    if previous_text[-1:].isdigit() and key.value[:1].isdigit():
        raise key.make_error("this looks like a decimal comma; write a decimal point, as in 2.5")
    if re.match(r"\w+:\S", key.value):
        raise key.make_error(f"{format_value(key.value)} is read as one word; put a space after the colon")
    if re.match(r"\w+\s*:?=[^=]", key.value):
        raise key.make_error(f"{format_value(key.value)} has no value; write NAME: VALUE")
    if re.search(r"[<>=]", key.value):
        raise key.make_error("inside {...} a comma ends the value; join conditions with `and`")


def _make_syntax_error(source: Source, error: yaml.MarkedYAMLError) -> InputError:
    problem, context = error.problem or "", error.context or ""
    is_unterminated = "quoted" in context or "simple key" in context or "flow" in context
    mark = error.problem_mark
    if (
        error.context_mark
        and is_unterminated
        and (not mark or mark.line > error.context_mark.line + ("flow" in context))
    ):
        mark = error.context_mark
    location = source.get_location(mark.line + 1, mark.column + 1) if mark else source.get_location(1)
    return InputError(_describe_syntax_error(problem, context, location), location)


def _describe_syntax_error(problem: str, context: str, location: SourceLocation) -> str:
    line_prefix, character = location.text[: location.column - 1], location.text[location.column - 1 : location.column]
    if character == "\t" or "tab character" in problem:
        return "YAML does not allow a tab here; indent with spaces"
    if location.text.startswith("```"):
        return "this is a Markdown fence, not YAML; remove the line"
    if "tag" in context or re.search(r"!\w+$", line_prefix):
        return _TAG_MESSAGE
    if "nesting" in problem:
        return _NESTING_MESSAGE
    if "unexpected ':'" in problem:
        return "YAML needs a space after this colon; add one"
    if "quoted" in context:
        return f"the quoted text is not valid ({problem}); close its quotes and remove any backslash"
    if "simple key" in context:
        return "expected `key: value` here; add the colon and a space, or indent the line further"
    if character == "[" and re.search(r"\w\s?$", line_prefix):
        return f"inside {{...}} or [...], YAML reads this `[` as the start of a list; {_QUOTE_HINT}"
    if character == ":" and line_prefix.count("(") > line_prefix.count(")"):
        return f"YAML reads this colon as the end of a key; {_QUOTE_HINT}"
    if "flow" in context:
        return f"this is not valid YAML ({problem}); add the missing comma, or close the bracket or brace"
    if "anchor" in context or "alias" in context or "block scalar" in context or "next token" in context:
        return f"a YAML value cannot start like this; {_QUOTE_HINT}"
    return f"this is not valid YAML ({problem}); check the indentation, and quote any value that holds `: `"


def is_null(node: YamlNode | None) -> bool:
    return node is None or (isinstance(node, ScalarNode) and not node.style and node.value in _NULL_LITERALS)


def describe_node(node: YamlNode) -> str:
    if isinstance(node, ScalarNode):
        return "nothing" if is_null(node) else format_value(node.value)
    return "a list" if isinstance(node, SequenceNode) else "a mapping"


def get_entries(node: YamlNode | None, description: str) -> list[tuple[ScalarNode, YamlNode]]:
    """Return a mapping's (key, value) pairs, or an empty list if `node` is absent or null."""
    if node is None or is_null(node):
        return []
    if not isinstance(node, MappingNode):
        raise node.make_error(f"{description} must be a mapping, not {describe_node(node)}; write `key: value` pairs")
    return list(zip(node.keys.values(), node.values.values(), strict=True))


def get_fields(
    node: YamlNode, description: str, allowed_keys: Collection[str], required: Collection[str] = ()
) -> dict[str, YamlNode]:
    """Return a mapping's values by key, after checking the keys against `allowed_keys` and `required`."""
    values = {}
    for key, value in get_entries(node, description):
        if key.value not in allowed_keys:
            raise key.make_error(
                f"unknown key {format_value(key.value)} in {description}{format_suggestion(key.value, allowed_keys)}"
            )
        values[key.value] = value
    for name in required:
        if name not in values:
            raise node.make_error(f"{description} has no `{name}`; add it")
    return values


def get_items(node: YamlNode | None) -> list[YamlNode]:
    """Return a sequence's items. Any other node gives a one-item list, and an absent or null node none."""
    if node is None or is_null(node):
        return []
    return node.values if isinstance(node, SequenceNode) else [node]


def require_scalar(node: YamlNode, expected: str = "one value") -> ScalarNode:
    if not isinstance(node, ScalarNode) or is_null(node):
        raise node.make_error(f"found {describe_node(node)} here; give {expected}")
    return node


def read_string(node: YamlNode) -> str:
    return require_scalar(node).value.strip()


def read_number(node: YamlNode) -> Fraction:
    value = require_scalar(node, "a number").value
    try:
        return Fraction(int(value, 0)) if _HEX_OR_OCTAL.fullmatch(value) else parse_number(value)
    except InputError as error:
        raise node.make_error(error.message) from None


def check_format_version(root: YamlNode, version: int) -> None:
    """Call it before the other keys are checked, since a later format may define keys unknown to this one."""
    node = root.values.get("format") if isinstance(root, MappingNode) else None
    if node is not None and read_number(node) != version:
        message = f"the format is {describe_node(node)}, but this release reads format {version}"
        raise node.make_error(f"{message}; correct it, or upgrade cpsverify")


def read_boolean(node: YamlNode) -> bool:
    if not isinstance(node, ScalarNode) or node.value not in BOOLEANS:
        raise node.make_error(f"found {describe_node(node)} here; write true or false")
    return BOOLEANS[node.value]


def to_python(node: YamlNode) -> Any:
    """Convert `node` to Python data, with every number a Fraction."""
    if isinstance(node, MappingNode):
        return {key: to_python(value) for key, value in node.values.items()}
    if isinstance(node, SequenceNode):
        return [to_python(value) for value in node.values]
    assert isinstance(node, ScalarNode)
    if node.style or is_null(node):
        return node.value if node.style else None
    is_numeric = is_number(node.value) or _HEX_OR_OCTAL.fullmatch(node.value)
    return read_number(node) if is_numeric else BOOLEANS.get(node.value, node.value)
