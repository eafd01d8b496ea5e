"""Parses Lustre's types and typed declarations."""

from abc import abstractmethod

from cpsverify.readers.lustre.parsing.syntax import Declaration, Expr, Program
from cpsverify.readers.lustre.parsing.tokens import LustreCursor, Token, reject_unsupported_keyword
from cpsverify.readers.source import Source


class TypeParser(LustreCursor):
    def __init__(self, source: Source, program: Program) -> None:
        super().__init__(source)
        self._program = program

    @abstractmethod
    def parse_expression(self) -> Expr: ...

    @abstractmethod
    def parse_operand(self) -> Expr: ...

    def parse_type_parameters(self) -> list[Token]:
        """Parse `<T; U>`, if present."""
        return self.parse_until(">", self.expect_name, ";", ",") if self.accept("<") else []

    def parse_type_arguments(self) -> tuple[Expr, ...]:
        """Parse `@<int; bool>`, if present."""
        if not self.accept("@"):
            return ()
        self.expect("<")
        return tuple(self.parse_until(">", self.parse_type, ";", ","))

    def parse_width(self, keyword: Token) -> Token:
        """Parse `<8>` after `uint` or `sint`, and return the type's short name, such as `uint8` or `int8`."""
        self.expect("<")
        if not self.token.text.isdecimal():
            raise self.make_unexpected_error("a number of bits")
        name = keyword._replace(text=keyword.text.removeprefix("s") + self.consume().text)
        self.expect(">")
        return name

    def parse_type(self) -> Expr:
        type_expr = self._parse_element_type(self.consume())
        while (token := self.accept("^")) is not None:
            type_expr = Expr("array", token, (type_expr, self.parse_operand()))
        while (token := self.accept("[")) is not None:
            type_expr = Expr("array", token, (type_expr, self.parse_expression()))
            self.expect("]")
        if self.token.text == "when":
            raise self.token.make_unsupported_error("clocked declarations", "use 'when ... then ... else'")
        return type_expr

    def _parse_element_type(self, token: Token) -> Expr:
        if token.text == "subrange":
            self.expect("[")
            low = self._parse_bound(",")
            high = self._parse_bound("]")
            self.expect("of")
            self.expect("int")
            return Expr("subrange", token, value=(low, high))
        if token.text == "[":
            return Expr("tuple", token, tuple(self.parse_until("]", self.parse_type, ",", ";")))
        if token.text == "{" or (token.text == "struct" and self.expect("{")):
            return Expr("record", token, value=self._parse_declaration_groups("}"))
        if token.text == "enum" and self.accept("{"):
            self._program.enumerations.append(Expr("enum", token, value=self.parse_until("}", self.expect_name, ",")))
            return self._program.enumerations[-1]
        if token.text == "subtype" and self.token.text == "{":
            return self._parse_refinement_type(token)
        if token.kind != "name" and token.text not in ("bool", "int", "real"):
            self.index -= 1
            raise self.make_unexpected_error("a type")
        if token.text in ("uint", "sint") and self.token.text == "<":
            return Expr("name", self.parse_width(token))
        if self.token.text in ("<", "(") and token.text not in self._program.types:
            reject_unsupported_keyword(token)
        if self.accept("<"):
            return Expr("name", token, type_arguments=tuple(self.parse_until(">", self.parse_type, ";", ",")))
        return Expr("name", token)

    def _parse_bound(self, closing: str) -> Expr | None:
        bound = None if self.accept("*") else self.parse_expression()
        self.expect(closing)
        return bound

    def _parse_refinement_type(self, token: Token) -> Expr:
        self.expect("{")
        name = self.expect_name()
        self.expect(":")
        type_expr = self._parse_optional_predicate(name, self.parse_type())
        self.expect("}")
        return type_expr

    def _parse_optional_predicate(self, name: Token, base_type: Expr) -> Expr:
        return Expr("refinement", name, (base_type, self.parse_expression())) if self.accept("|") else base_type

    def parse_declarations(self) -> list[Declaration]:
        """Parse one group of declarations, such as `a, b: int`."""
        if self.token.text == "(":
            raise self.token.make_unsupported_error("clocked declarations", "use 'when ... then ... else'")
        is_constant = bool(self.accept("const"))
        names = self.parse_separated(self.expect_name)
        self.expect(":")
        type_expr = self._parse_optional_predicate(names[0], self.parse_type())
        return [Declaration(name, type_expr, is_constant=is_constant) for name in names]

    def parse_parameters(self) -> list[Declaration]:
        self.expect("(")
        return self._parse_declaration_groups(")")

    def _parse_declaration_groups(self, closing: str) -> list[Declaration]:
        return [
            declaration
            for group in self.parse_until(closing, self.parse_declarations, ";", ",")
            for declaration in group
        ]
