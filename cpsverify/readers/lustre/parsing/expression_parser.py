"""Parses Lustre's expressions and types, by precedence climbing."""

import re
from fractions import Fraction

from cpsverify.readers.lustre.parsing.syntax import Expr, Program
from cpsverify.readers.lustre.parsing.tokens import Token, reject_unsupported_keyword
from cpsverify.readers.lustre.parsing.type_parser import TypeParser
from cpsverify.readers.source import Source

MAX_DIGITS = 1000
_MAX_NAME_TOKENS = 40

_PRECEDENCE_LEVELS = ["when", "->", "=> ==>", "or xor", "and", "< <= = <> >= >", "+ -", "* / div mod"]
_PRECEDENCE_LEVELS += ["++", "||", "&&", "lsh rsh", "fby", "^"]
_PRECEDENCE = {op: level for level, ops in enumerate(_PRECEDENCE_LEVELS) for op in ops.split()}
_ARROW_PRECEDENCE, _IMPLIES_PRECEDENCE, _PRODUCT_PRECEDENCE = _PRECEDENCE["->"], _PRECEDENCE["=>"], _PRECEDENCE["*"]
_PREFIX_PRECEDENCE = _PRECEDENCE["^"]
_RIGHT_ASSOCIATIVE = frozenset({"->", "fby", "=>", "==>"})
_SHORT_CIRCUIT_SUFFIXES = {"and": "then", "or": "else"}
_MACHINE_CAST = re.compile(r"u?int(8|16|32|64)")
_OPERAND_STARTS = frozenset({"(", "-", "!", "'", "[", "not", "pre", "if", "true", "false", "int", "real"})
_INFIX_NAMES = frozenset({"fby", "lsh", "rsh", "every", "foreach", "provided", "from", "within", "at", "end"})


class ExpressionParser(TypeParser):
    def __init__(self, source: Source, program: Program) -> None:
        super().__init__(source, program)
        self.called_names: set[str] = set()
        self._has_restarts = "every" in self.texts
        self._parenthesized: set[int] = set()
        """The source offset of each operator whose expression is enclosed in parentheses."""

    def parse_expression(self, min_precedence: int = 0) -> Expr:
        left = self.parse_operand()
        while (precedence := _PRECEDENCE.get(self.token.text, -1)) >= min_precedence:
            token = self.consume()
            op = token.text
            if op in _SHORT_CIRCUIT_SUFFIXES and self.accept(_SHORT_CIRCUIT_SUFFIXES[op]):
                op = f"{op} {_SHORT_CIRCUIT_SUFFIXES[op]}"
            left = Expr(op, token, (left, self.parse_expression(precedence + (op not in _RIGHT_ASSOCIATIVE))))
            self._warn_about_precedence(left)
        return left

    def _list_unparenthesized_operands(self, expr: Expr) -> list[Expr]:
        """Return the operands of `expr` that are not enclosed in parentheses."""
        return [arg for arg in expr.args if arg.token.offset not in self._parenthesized]

    def _warn_about_precedence(self, expr: Expr) -> None:
        """Warn if other Lustre dialects group the operands of the operator `expr` differently."""
        for operand in self._list_unparenthesized_operands(expr):
            is_left = operand is expr.args[0]
            if operand.op == "fby" and expr.op not in ("fby", "when") and (is_left or expr.op != "->"):
                self._program.add_warning(
                    operand.token,
                    f"'fby' binds tighter than '{expr.token.text}', as in Kind 2, "
                    "but looser in other Lustre dialects; add parentheses",
                )
            elif operand.op == "negate" and not is_left and expr.op in ("/", "div", "mod", "fby"):
                inner_operands = self._list_unparenthesized_operands(operand)
                if any(_PRECEDENCE.get(inner.op) == _PRODUCT_PRECEDENCE for inner in inner_operands):
                    self._program.add_warning(
                        operand.token,
                        f"'a {expr.op} -b * c' is read as 'a {expr.op} -(b * c)', as in Kind 2, "
                        "but not in other Lustre dialects; add parentheses",
                    )

    def _parse_negation(self, token: Token) -> Expr:
        """Parse a unary minus, which has the precedence of the binary one.

        The result's `value` is whether the operand is a product with a division, without parentheses.
        """
        factor = negation = Expr("negate", token, (self.parse_expression(_PRODUCT_PRECEDENCE),), False)
        self._warn_about_precedence(negation)
        while (factor := factor.args[0]).token.offset not in self._parenthesized:
            if factor.op in ("/", "div", "mod"):
                return negation._replace(value=True)
            if factor.op != "*":
                break
        return negation

    def parse_arguments(self) -> list[Expr]:
        self.expect("(")
        return self.parse_until(")", self.parse_expression, ",")

    def _is_at_operand(self) -> bool:
        token = self.token
        return token.text in _OPERAND_STARTS or (token.kind in ("name", "number") and token.text not in _INFIX_NAMES)

    def parse_operand(self) -> Expr:
        start_index, token = self.index, self.consume()
        if token.text == "-":
            return self._parse_negation(token)
        if token.text in ("not", "pre", "!"):
            return Expr(token.text, token, (self.parse_expression(_PREFIX_PRECEDENCE),))
        operand = self._parse_identifier_expression(token) if token.kind == "name" else self._parse_primary(token)
        while self.token.text[:1] in (".", "[", "{") and self.token.kind == "symbol":
            operand = self._parse_selection(operand, start_index)
        return operand

    def _parse_primary(self, token: Token) -> Expr:
        match token.text:
            case "(":
                return self._parse_parenthesized(token)
            case "true" | "false":
                return Expr("literal", token, value=token.text == "true")
            case "if":
                return self._parse_conditional("if", token)
            case "real" | "int":
                return Expr("cast", token, (self.parse_expression(_PREFIX_PRECEDENCE),))
            case "[":
                return Expr("array", token, tuple(self.parse_until("]", self.parse_expression, ",")))
            case "{":
                if self.token.text == "}" or token.source.name.lower().endswith(".luce"):
                    reject_unsupported_keyword(token._replace(text="set"))
                return Expr("tuple", token, tuple(self.parse_until("}", self.parse_expression, ",")))
            case "'":
                return Expr("tuple", token, tuple(self.parse_arguments()))
            case "#":
                return Expr("at most one", token, tuple(self.parse_arguments()))
            case "::":
                return Expr("mode", token, value=self.parse_separated(self.expect_name, "::"))
        if token.kind == "number":
            return Expr("literal", token, value=_parse_number(token))
        self.index -= 1
        raise self.make_unexpected_error("an expression")

    def _parse_parenthesized(self, token: Token) -> Expr:
        """Parse a list, a type ascription, a comprehension or one expression, after the opening parenthesis."""
        items = [] if self.token.text == ")" else [self.parse_expression()]
        if keyword := self.accept("foreach"):
            return self._parse_comprehension(keyword, *items)
        if colon := self.accept(":"):
            start_index, type_expr = self.index, self.parse_type()
            items = [Expr("ascription", colon, (*items, type_expr), self.format_tokens(start_index))]
        if self.expect(",", ")").text == ",":
            items += self.parse_until(")", self.parse_expression, ",")
        if len(items) != 1:
            return Expr("group", token, tuple(items))
        self._parenthesized.add(items[0].token.offset)
        return items[0]

    def _parse_comprehension(self, keyword: Token, body: Expr) -> Expr:
        """Return a `foreach` whose `value` lists the indices, and whose `args` are the body and their sizes."""
        indices = self.parse_separated(lambda: (self.expect_name(), self.accept("<") and self.parse_expression()))
        self.expect(")")
        sizes = [size for _, size in indices if size]
        if not sizes:
            for _ in indices:
                self.expect("^")
                sizes.insert(0, self.parse_operand())
        elif len(sizes) < len(indices):
            raise keyword.make_error("bound every index with '<', or give all sizes after the parenthesis")
        return Expr("foreach", keyword, (body, *sizes), [name for name, _ in indices])

    def _parse_identifier_expression(self, token: Token) -> Expr:
        """Parse an identifier, or a construct that starts with a contextual keyword."""
        identifier, next_token = token.text, self.token
        if identifier in ("forall", "exists") and next_token.text == "(":
            return Expr(
                identifier, token, value=self.parse_parameters(), args=(self.parse_expression(_IMPLIES_PRECEDENCE),)
            )
        if identifier in ("any", "choose") and next_token.text in ("{", "@"):
            return self._parse_any(token)
        if identifier == "when":
            return self._parse_conditional("lazy if", token)
        if identifier == "last" and next_token.kind == "name":
            return Expr("last", self.consume())
        if identifier == "merge" and (next_token.text == "(" or next_token.kind == "name"):
            return self._parse_merge(token)
        if identifier == "restart" and self._has_restarts and self._is_at_operand():
            return self._parse_restart(token)
        if identifier == "activate" and next_token.kind == "name" and self.peek(1).text == "every":
            return self._parse_clocked_call(token)
        if identifier == "activate" and next_token.text == "(" and self.peek(1).text == "restart":
            return self._parse_clocked_call(token)
        if identifier == "condact" and next_token.text == "(":
            return self._parse_condact(token)
        if identifier in ("uint", "sint") and self.accept("@"):
            return Expr("cast", self.parse_width(token), (self.parse_expression(_PREFIX_PRECEDENCE),))
        if _MACHINE_CAST.fullmatch(identifier) and next_token.text != "(" and self._is_at_operand():
            return Expr("cast", token, (self.parse_expression(_PREFIX_PRECEDENCE),))
        return self._parse_reference(token)

    def _parse_reference(self, name: Token) -> Expr:
        """Parse a call, a record literal or a variable that starts with `name`."""
        is_construct = self.token.kind in ("name", "number") or self.token.text == "'"
        if (is_construct and self._is_at_operand()) or (name.text == "map" and self._is_at_map_literal()):
            reject_unsupported_keyword(name)
        type_arguments = self.parse_type_arguments()
        if self.token.text == "(":
            self.called_names.add(name.text)
            return Expr("call", name, tuple(self.parse_arguments()), type_arguments=type_arguments)
        if self.token.text == "{" and self.peek(2).text == "=":
            self.consume()
            fields = self.parse_until("}", lambda: self._parse_field("="), ";", ",")
            names, values = zip(*fields, strict=True)
            return Expr("record", name, values, names, type_arguments)
        if type_arguments:
            raise self.make_unexpected_error("'('")
        return Expr("name", name)

    def _is_at_map_literal(self) -> bool:
        return self.token.text == "[" and self.peek(1).text == "]"

    def _parse_restart(self, keyword: Token) -> Expr:
        """Parse `restart e every r`, or the older `(restart N every r)(x)` without its outer parentheses."""
        operand = self.parse_expression()
        self.expect("every")
        condition = self.parse_expression(_ARROW_PRECEDENCE)
        if operand.op == "name" and self.token.text == ")" and self.peek(1).text == "(":
            self.called_names.add(operand.token.text)
            return self._parse_clocked_arguments(operand.token, {"restart": condition})
        return Expr("restart", keyword, (operand, condition))

    def _parse_conditional(self, op: str, token: Token) -> Expr:
        condition = self.parse_expression()
        self.expect("then")
        then_branch = self.parse_expression()
        self.expect("else")
        return Expr(op, token, (condition, then_branch, self.parse_expression(_ARROW_PRECEDENCE)))

    def _parse_field(self, separator: str) -> tuple[Token, Expr]:
        name = self.expect_name()
        self.expect(separator)
        return name, self.parse_expression()

    def _parse_selection(self, operand: Expr, start_index: int) -> Expr:
        """The `value` of an index or update expression is its source text, from the token at `start_index`."""
        operand_text = self.format_tokens(max(start_index, self.index - _MAX_NAME_TOKENS))
        token = self.consume()
        if token.text == ".":
            return Expr("field", self.expect_name(), (operand,))
        if token.text.startswith(".%"):
            return Expr("index", token, (operand, Expr("literal", token, value=int(token.text[2:12]))))
        if token.text == "..":
            reject_unsupported_keyword(token)
        while True:
            key_start_index, key = self.index, self.parse_expression()
            text = f"{operand_text}[{self.format_tokens(max(key_start_index, self.index - _MAX_NAME_TOKENS))}]"
            if token.text == "[" and operand.token is not token and self.accept("]"):
                return Expr("index", token, (operand, key), text)
            if token.text == "[" and self.accept(":"):
                operand = Expr("bits", token, (operand, key, self.parse_expression()))
                self.expect("]")
                return operand
            self.expect(":=", "]")
            operand = Expr("update", token, (operand, key, self.parse_expression()), text)
            if self.expect("]" if token.text == "[" else "}", ";").text != ";":
                return operand

    def _parse_any(self, token: Token) -> Expr:
        """Parse `any` or `choose`. The only argument is the type."""
        types = (self._parse_refinement_type(token),) if self.token.text == "{" else self.parse_type_arguments()
        if len(types) != 1:
            raise token.make_error(f"write one type, as in {token.text}@<int>")
        return Expr(token.text, token, types)

    def _parse_merge(self, token: Token) -> Expr:
        """Return a `merge` whose `args` are the clock and the branches, and whose `value` lists any case labels."""
        if self.accept("("):
            return Expr("merge", token, tuple(self.parse_until(")", self.parse_expression, ";")))
        clock, labels, branches = Expr("name", self.expect_name()), [], []
        while self.accept("("):
            labels.append(self.parse_operand())
            self.expect("->")
            branches.append(self.parse_expression())
            self.expect(")")
        return Expr("merge", token, (clock, *branches), labels)

    def _parse_clocks(self, keyword: Token, clocks: dict[str, Expr]) -> Token:
        """Parse `NODE every CLOCK` after `activate` or `restart` into `clocks`, and return the node's name."""
        if self.accept("("):
            name = self._parse_clocks(self.expect("restart"), clocks)
            self.expect(")")
        else:
            name = self.expect_name()
        self.expect("every")
        clocks[keyword.text] = self.parse_expression()
        if self.accept("initial"):
            self.expect("default")
            clocks["default"] = Expr("group", keyword, tuple(self.parse_separated(self.parse_expression)))
        if self.accept("restart"):
            self.expect("every")
            clocks["restart"] = self.parse_expression()
        self.called_names.add(name.text)
        return name

    def _parse_clocked_call(self, keyword: Token) -> Expr:
        """Parse `(activate N every c)(x)`. The caller consumes the first and the last parenthesis."""
        clocks: dict[str, Expr] = {}
        return self._parse_clocked_arguments(self._parse_clocks(keyword, clocks), clocks)

    def _parse_clocked_arguments(self, name: Token, clocks: dict[str, Expr]) -> Expr:
        self.expect(")")
        self.expect("(")
        arguments = [] if self.token.text == ")" else self.parse_separated(self.parse_expression)
        return Expr("clocked call", name, tuple(arguments), clocks)

    def _parse_condact(self, token: Token) -> Expr:
        arguments = self.parse_arguments()
        if len(arguments) < 2 or arguments[1].op not in ("call", "clocked call"):
            raise token.make_error("write condact(CLOCK, NODE(INPUTS), DEFAULTS)")
        clock, call, *defaults = arguments
        clocks = {**(call.value or {}), "activate": clock, "default": Expr("group", token, tuple(defaults))}
        return Expr("clocked call", call.token, call.args, clocks)


def _parse_number(token: Token) -> int | Fraction:
    text = token.text.lower()
    is_hexadecimal = text.startswith("0x")
    digits, _, exponent = text.partition("p" if is_hexadecimal else "e")
    if len(text) > MAX_DIGITS or abs(int(exponent or 0)) > MAX_DIGITS:
        raise token.make_error(f"this number is beyond the limit of {MAX_DIGITS} digits; scale the model")
    if not exponent and "." not in digits:
        return int(text, 16 if is_hexadecimal else 10)
    if not is_hexadecimal:
        return Fraction(text)
    integer_digits, _, fraction_digits = digits[2:].partition(".")
    return int(integer_digits + fraction_digits, 16) * Fraction(2) ** (int(exponent or 0) - 4 * len(fraction_digits))
