"""Parses PSL with the precedences of NuSMV's PSL grammar, into the syntax nodes of LTL and CTL.

Paths are infinite, so the weak and the strong `next` coincide.
"""

from cpsverify.model.system import Logic
from cpsverify.readers.smv.expression_parser import ExpressionParser, SyntaxNode
from cpsverify.readers.smv.tokens import SmvCursor

_PRECEDENCE_LEVELS = ["always never G forall forany", "-> <->", "eventually next", "before before_", "until until_"]
_PRECEDENCE_LEVELS += ["X F AX AF AG EX EF EG", "in union", "?", "||", "&&", "|", "^ xor xnor", "&", "= == !="]
_PRECEDENCE_LEVELS += ["< <= > >=", "<< >>", "+ -", "* / % mod ::"]
_PRECEDENCE = {op: level for level, ops in enumerate(_PRECEDENCE_LEVELS, 1) for op in ops.split()}
_PREFIX_OPERATORS = frozenset(op for level in (0, 2, 5) for op in _PRECEDENCE_LEVELS[level].split())
_SYNONYMS = {"==": "=", "&&": "&", "||": "|", "^": "xor", "%": "mod"}
_SYNONYMS |= {"always": "G", "never": "G", "next": "X", "eventually": "F"}
_EVENT_OPERATORS = ("next_event", "next_event_a", "next_event_e")
_UNSUPPORTED_KEYWORDS = frozenset({"within", "within_", "whilenot", "whilenot_", "rose", "fell", "prev", "stable"})
_MAX_EVENT_COUNT = 100


class UnsupportedPslError(Exception):
    """The formula is outside the LTL and CTL parts of PSL. The message names the construct."""


class PslParser(ExpressionParser):
    def __init__(self, tokens: SmvCursor) -> None:
        super().__init__(tokens)
        self._logics: set[Logic] = set()

    def parse_property(self) -> tuple[Logic, SyntaxNode]:
        node = self.parse_expression()
        if len(self._logics) > 1:
            raise UnsupportedPslError("a mix of LTL and CTL operators")
        return next(iter(self._logics), "LTL"), node

    def parse_expression(self, min_precedence: int = 1) -> SyntaxNode:
        tokens = self.tokens
        left = self._parse_operand()
        while (op := tokens.peek()) not in _PREFIX_OPERATORS and _PRECEDENCE.get(op, 0) >= min_precedence:
            token_index = tokens.index
            tokens.consume()
            if op == "?":
                left = self._parse_conditional(left, token_index, _PRECEDENCE[op])
            elif op.startswith(("until", "before")):
                left = self._parse_until(op, left, token_index)
            else:
                left = SyntaxNode(
                    _SYNONYMS.get(op, op), token_index, (left, self.parse_expression(_PRECEDENCE[op] + 1))
                )
        if tokens.peek() == "abort":
            raise UnsupportedPslError("PSL's 'abort'")
        return left

    def _accept_suffix(self, suffix: str) -> bool:
        """Consume `suffix` if it is attached to the previous token, as in `until!_`."""
        tokens = self.tokens
        return tokens.peek() == suffix and not tokens.follows_gap(tokens.index) and bool(tokens.consume())

    def _make_temporal(self, op: str, token_index: int, *args: SyntaxNode) -> SyntaxNode:
        self._logics.add("LTL" if len(op) == 1 else "CTL")
        return SyntaxNode(op, token_index, args)

    def _parse_until(self, keyword: str, left: SyntaxNode, token_index: int) -> SyntaxNode:
        """Parse the rest of `until` or `before`. The suffix `!` makes it strong, and `_` inclusive."""
        op = "U" if self._accept_suffix("!") else "W"
        is_inclusive = keyword.endswith("_") or self._accept_suffix("_")
        right = self.parse_expression(_PRECEDENCE[keyword] + 1)
        if keyword.startswith("before"):
            left, right, is_inclusive = SyntaxNode("!", token_index, (right,)), left, not is_inclusive
        goal = SyntaxNode("&", token_index, (left, right)) if is_inclusive else right
        return self._make_temporal(op, token_index, left, goal)

    def _parse_operand(self) -> SyntaxNode:
        tokens = self.tokens
        token_index, token = tokens.index, tokens.peek()
        if token == "{" and tokens.texts[token_index - 1] not in ("in", "union"):
            raise UnsupportedPslError("a PSL sequence (SERE)")
        if token in _UNSUPPORTED_KEYWORDS and tokens.peek(1) in ("(", "!"):
            raise UnsupportedPslError(f"PSL's '{token}'")
        if tokens.accept("["):
            left, op, right = self.parse_expression(), tokens.expect("U", "W"), self.parse_expression()
            tokens.expect("]")
            return self._make_temporal(op, token_index, left, right)
        if token in ("A", "E") and tokens.peek(1) == "[":
            self._logics.add("CTL")
        if token not in _PREFIX_OPERATORS and token not in ("next_a", "next_e", *_EVENT_OPERATORS):
            return super()._parse_operand()
        tokens.consume()
        if token in ("forall", "forany"):
            return self._parse_replicator(token, token_index)
        is_strong = token.startswith(("next", "eventually", "X")) and self._accept_suffix("!")
        if token in _EVENT_OPERATORS:
            return self._parse_next_event(token, "U" if is_strong else "W", token_index)
        if token in ("next_a", "next_e") or (token in ("next", "X") and self._is_at_count()):
            steps = self._parse_count()
            return self._make_temporal("F" if token == "next_e" else "G", token_index, self._parse_argument(), *steps)
        operand = self.parse_expression(_PRECEDENCE[token] + 1)
        if token == "never":
            operand = SyntaxNode("!", token_index, (operand,))
        return self._make_temporal(_SYNONYMS.get(token, token), token_index, operand)

    def _is_at_count(self) -> bool:
        """Return whether `[n]` follows, as opposed to `[p U q]`."""
        return self.tokens.peek() == "[" and self.tokens.peek(2) == "]"

    def _parse_argument(self) -> SyntaxNode:
        self.tokens.expect("(")
        argument = self.parse_expression()
        self.tokens.expect(")")
        return argument

    def _parse_range(self) -> tuple[SyntaxNode, SyntaxNode]:
        first = last = self.parse_expression()
        if self.tokens.accept(":"):
            last = self.parse_expression()
        if last.op == "name" and last.text == "inf":
            raise UnsupportedPslError("a range up to 'inf'")
        return first, last

    def _parse_count(self) -> tuple[SyntaxNode, SyntaxNode]:
        self.tokens.expect("[")
        steps = self._parse_range()
        self.tokens.expect("]")
        return steps

    def _parse_next_event(self, keyword: str, op: str, token_index: int) -> SyntaxNode:
        """Parse `(b)[i:j](p)`: `p` holds at all, or at some, of the i-th to j-th instants in which `b` does."""
        event = self._parse_argument()
        counts = [bound.text for bound in self._parse_count()] if self.tokens.peek() == "[" else ["1", "1"]
        operand = self._parse_argument()
        first, last = (int(count) if count.isdecimal() and len(count) < 9 else 0 for count in counts)
        if not 1 <= first <= last <= _MAX_EVENT_COUNT:
            raise UnsupportedPslError(f"'{keyword}' with counts other than numbers from 1 to {_MAX_EVENT_COUNT}")

        def await_event(goal: SyntaxNode) -> SyntaxNode:
            is_absent, is_reached = SyntaxNode("!", token_index, (event,)), SyntaxNode("&", token_index, (event, goal))
            return self._make_temporal(op, token_index, is_absent, is_reached)

        node = await_event(operand)
        for count in reversed(range(1, last)):
            node = SyntaxNode("X", token_index, (node,))
            if count >= first:
                node = SyntaxNode("|" if keyword == "next_event_e" else "&", token_index, (operand, node))
            node = await_event(node)
        return node

    def _parse_replicator(self, keyword: str, token_index: int) -> SyntaxNode:
        """Parse `i in {0:3, 7} : p`. The node's `text` is the variable, and its `args` are `p` and the values."""
        tokens = self.tokens
        name = tokens.expect_name()
        if tokens.peek() == "[":
            raise UnsupportedPslError(f"'{keyword}' over an array")
        tokens.expect("in")
        if tokens.expect("boolean", "{") == "boolean":
            values = [SyntaxNode("FALSE", token_index), SyntaxNode("TRUE", token_index)]
        else:
            ranges = self.parse_list(self._parse_range, "}")
            values = [
                first if first is last else SyntaxNode("..", token_index, (first, last)) for first, last in ranges
            ]
        tokens.expect(":")
        return SyntaxNode(keyword, token_index, (self.parse_expression(), *values), name)
