"""Parses SMV's expressions and temporal formulas, by precedence climbing with NuSMV's precedences."""

from collections.abc import Callable, Container
from typing import NamedTuple

from cpsverify.readers.smv.tokens import SmvCursor, is_name


class SyntaxNode(NamedTuple):
    """`op` is an operator token, or the name of a construct such as `name`, `call` or `case`."""

    op: str
    token_index: int
    args: tuple[SyntaxNode, ...] = ()
    text: str = ""


_PRECEDENCE_LEVELS = ["->", "<->", "?", "| xor xnor", "&", "U V R W S T", "= != < <= > >=", "in", "union", ".."]
_PRECEDENCE_LEVELS += ["<< >>", "+ -", "* / mod", "::"]
_PRECEDENCE = {op: level for level, ops in enumerate(_PRECEDENCE_LEVELS, 1) for op in ops.split()}
_UNTIL_PRECEDENCE, _COMPARISON_PRECEDENCE, _MAX_PRECEDENCE = (
    _PRECEDENCE["U"],
    _PRECEDENCE["="],
    len(_PRECEDENCE_LEVELS) + 1,
)

BINARY_TEMPORAL = frozenset("UVRWST")
BOUNDED_CTL = frozenset({"EBF", "ABF", "EBG", "ABG"})
PREFIX_TEMPORAL = frozenset("XFGYZOH") | {"EX", "AX", "EF", "AF", "EG", "AG"} | BOUNDED_CTL
_OPERAND_START_TOKENS = frozenset({"(", "!", "-", "{", "case", "TRUE", "FALSE", "self"})


class ExpressionParser:
    """A name in `declared_names`, such as A, O or R, is read as an identifier, not an operator, where possible."""

    def __init__(self, tokens: SmvCursor, declared_names: Container[str] = ()) -> None:
        self.tokens = tokens
        self._declared_names = declared_names
        self._in_quantifier = False

    def parse_expression(self, min_precedence: int = 1) -> SyntaxNode:
        tokens = self.tokens
        left = self._parse_operand()
        while (precedence := _PRECEDENCE.get(op := tokens.texts[tokens.index], 0)) >= min_precedence:
            if precedence == _UNTIL_PRECEDENCE and self._in_quantifier:
                break
            token_index = tokens.index
            tokens.index += 1
            if op == "?":
                left = self._parse_conditional(left, token_index, precedence)
                continue
            args = [left, self.parse_expression(precedence if op == "->" else precedence + 1)]
            while op in ("&", "|") and tokens.accept(op):
                args.append(self.parse_expression(precedence + 1))
            left = SyntaxNode(op, token_index, tuple(args))
        return left

    def _parse_conditional(self, condition: SyntaxNode, token_index: int, precedence: int) -> SyntaxNode:
        then_branch = self.parse_expression()
        self.tokens.expect(":")
        branches = condition, then_branch, SyntaxNode("TRUE", token_index), self.parse_expression(precedence)
        return SyntaxNode("case", token_index, branches)

    def parse_list[T](self, parse_item: Callable[[], T], closing_token: str) -> tuple[T, ...]:
        """Parse comma-separated items, and consume `closing_token`."""
        if closing_token == ")" and self.tokens.accept(closing_token):
            return ()
        items = self.tokens.parse_separated(parse_item)
        if not self.tokens.accept(closing_token):
            raise self.tokens.make_unexpected_error(f"',' or '{closing_token}'")
        return tuple(items)

    def _parse_operand(self) -> SyntaxNode:
        tokens = self.tokens
        token_index, token = tokens.index, tokens.texts[tokens.index]
        if token in PREFIX_TEMPORAL and self._is_temporal_operator(token):
            return self._parse_prefix_temporal()
        if token in ("E", "A") and tokens.peek(1) == "[":
            return self._parse_quantified_until()
        if token in ("!", "-"):
            tokens.index += 1
            return SyntaxNode("!" if token == "!" else "negate", token_index, (self._parse_operand(),))
        node = self._parse_primary(token, token_index)
        while True:
            token_index = tokens.index
            if tokens.accept("."):
                field = tokens.consume() if tokens.peek().isdigit() else tokens.expect_name()
                is_dotted_name = node.op == "name"
                node = (
                    node._replace(text=f"{node.text}.{field}")
                    if is_dotted_name
                    else SyntaxNode(".", token_index, (node,), field)
                )
            elif tokens.accept("["):
                first = self.parse_expression()
                last = (self.parse_expression(),) if tokens.accept(":") else ()
                node = SyntaxNode("bits" if last else "index", token_index, (node, first, *last))
                tokens.expect("]")
            else:
                return node

    def _parse_primary(self, token: str, token_index: int) -> SyntaxNode:
        tokens = self.tokens
        tokens.index += 1
        if token == "(":
            was_in_quantifier, self._in_quantifier = self._in_quantifier, False
            node = self.parse_expression()
            self._in_quantifier = was_in_quantifier
            tokens.expect(")")
            return node
        if token in ("unsigned", "signed") and tokens.accept("word"):
            token += " word"
            tokens.expect("[")
            width = self.parse_expression()
            tokens.expect("]")
            tokens.expect("(")
            return SyntaxNode("call", token_index, (width, *self.parse_list(self.parse_expression, ")")), token)
        if is_name(token) or token == "self":
            if tokens.accept("("):
                return SyntaxNode("call", token_index, self.parse_list(self.parse_expression, ")"), token)
            return SyntaxNode("name", token_index, (), token)
        if "0" <= token[:1] <= "9":
            return SyntaxNode("number", token_index, (), token)
        if token in ("TRUE", "FALSE"):
            return SyntaxNode(token, token_index)
        if token == "{":
            return SyntaxNode("union", token_index, self.parse_list(self.parse_expression, "}"))
        if token == "[":
            return SyntaxNode("array", token_index, self.parse_list(self.parse_expression, "]"))
        if token == "case":
            return self._parse_case(token_index)
        tokens.index = token_index
        raise tokens.make_unexpected_error("an expression")

    def _parse_case(self, token_index: int) -> SyntaxNode:
        children: list[SyntaxNode] = []
        while not (children and self.tokens.accept("esac")):
            children.append(self.parse_expression())
            self.tokens.expect(":")
            children.append(self.parse_expression())
            self.tokens.expect(";")
        return SyntaxNode("case", token_index, tuple(children))

    def _is_temporal_operator(self, token: str) -> bool:
        next_token = self.tokens.peek(1)
        if token not in self._declared_names:
            return _is_operand_start(next_token) or next_token == "["
        if next_token in BINARY_TEMPORAL and _is_operand_start(self.tokens.peek(2)):
            return self.tokens.peek(2) in BINARY_TEMPORAL and _is_operand_start(self.tokens.peek(3))
        return next_token != "-" and _is_operand_start(next_token)

    def _parse_prefix_temporal(self) -> SyntaxNode:
        """Parse a unary temporal operator. The node's arguments are the operand and then any step bounds."""
        token_index, op = self.tokens.index, self.tokens.consume()
        bounds: tuple[SyntaxNode, ...] = ()
        if op in BOUNDED_CTL:
            bounds = self._parse_step_range()
        elif op in "FGOH" and self.tokens.accept("["):
            bounds = self.parse_list(self.parse_expression, "]")
            if len(bounds) != 2:
                raise self.tokens.make_error(f"write the first and the last step, as in {op} [1, 3] p", token_index)
        return SyntaxNode(op, token_index, (self.parse_expression(_COMPARISON_PRECEDENCE), *bounds))

    def _parse_step_range(self) -> tuple[SyntaxNode, SyntaxNode]:
        first = self._parse_bound()
        self.tokens.expect("..")
        return first, self._parse_bound()

    def _parse_bound(self) -> SyntaxNode:
        token_index = self.tokens.index
        if is_name(self.tokens.peek()):
            return SyntaxNode("name", token_index, (), self.tokens.consume())
        return self.parse_expression(_MAX_PRECEDENCE)

    def _parse_quantified_until(self) -> SyntaxNode:
        tokens = self.tokens
        token_index, quantifier = tokens.index, tokens.consume()
        tokens.expect("[")
        was_in_quantifier, self._in_quantifier = self._in_quantifier, True
        left = self.parse_expression()
        if tokens.peek() not in ("U", "R", "V", "BU"):
            raise tokens.make_unexpected_error("'U' or 'R'")
        op = tokens.consume()
        bounds = self._parse_step_range() if op == "BU" else ()
        right = self.parse_expression()
        self._in_quantifier = was_in_quantifier
        tokens.expect("]")
        return SyntaxNode(quantifier + op.replace("V", "R"), token_index, (left, right, *bounds))


def _is_operand_start(token: str) -> bool:
    return token in _OPERAND_START_TOKENS or is_name(token) or token[:1].isdigit()
