"""Parses a Lustre file, and those that it includes, into declarations."""

from collections.abc import Sequence
from pathlib import Path

from cpsverify.readers.lustre.parsing.expression_parser import ExpressionParser
from cpsverify.readers.lustre.parsing.syntax import (
    Body,
    Declaration,
    Equation,
    Expr,
    Frame,
    IfBlock,
    Import,
    Mode,
    Node,
    Program,
    PropertyDeclaration,
    RestartBlock,
    Statement,
    Target,
)
from cpsverify.readers.lustre.parsing.tokens import Token, reject_unsupported_keyword
from cpsverify.readers.source import Source, is_source, read_source
from cpsverify.readers.tokens import END

MAX_BYTES = 16 * 2**20

_COMMENT_ENDS = ("*)", "*/")
_KIND2_TOKENS = """(*@contract con contract check include imported param subtype | ^ fby fi frame when every merge
    any choose forall exists foreach @ ' ==>"""


def parse_program(source: Source) -> Program:
    program = Program()
    _Parser(source, program, {Path(source.name).resolve()}).parse_file()
    return program


class _Parser(ExpressionParser):
    def __init__(self, source: Source, program: Program, included_paths: set[Path]) -> None:
        super().__init__(source, program)
        self._included_paths = included_paths
        program.texts.append(source.text)
        if source.name.lower().endswith(".luce") or not set(_KIND2_TOKENS.split()).isdisjoint(self.texts):
            program.is_jkind_dialect = False

    def parse_file(self) -> None:
        while self.token.kind != "end":
            if self.accept(";"):
                continue
            if self.accept("(*@contract"):  # CoCoSpec's named contract inside a comment.
                self._parse_node("contract", is_transparent=False)
                self.expect(*_COMMENT_ENDS)
                continue
            is_transparent = self.token.text == "transparent"
            self.accept("opaque", "transparent")
            keyword = self.expect("node", "function", "const", "type", "contract", "param", "include")
            if keyword.text in ("const", "param"):
                self._program.constants += self._parse_constants()
            elif keyword.text == "type":
                self._parse_types()
            elif keyword.text == "include":
                self._parse_include()
            else:
                self._parse_node(keyword.text, is_transparent)

    def _parse_include(self) -> None:
        if self.token.kind != "string":
            raise self.make_unexpected_error("a file name in quotes")
        token = self.consume()
        path = Path(token.source.name).parent / token.text[1:-1]
        if not is_source(path):
            raise token.make_error(f"there is no file {path}; give its path relative to this file's directory")
        if path.resolve() not in self._included_paths:
            self._included_paths.add(path.resolve())
            _Parser(read_source(path, MAX_BYTES), self._program, self._included_paths).parse_file()

    def _has_next_declaration(self) -> bool:
        """Return whether another declaration follows under the same keyword."""
        return self.token.kind == "name" and self.peek(1).text in (",", ":", "=")

    def _parse_constants(self) -> list[Declaration]:
        constants: list[Declaration] = []
        while not constants or self._has_next_declaration():
            names = self.parse_separated(self.expect_name)
            type_expr = self._parse_optional_predicate(names[0], self.parse_type()) if self.accept(":") else None
            value = self.parse_expression() if (self.accept if type_expr else self.expect)("=") else None
            self.expect(";")
            constants += [Declaration(name, type_expr, value, is_constant=True) for name in names]
        return constants

    def _parse_types(self) -> None:
        while True:
            names = self.parse_separated(self.expect_name)
            parameters = self.parse_type_parameters()
            definition = self.parse_type() if self.accept("=") else None
            self.expect(";")
            for name in names:
                _check_not_declared(name, self._program.types)
                self._program.types[name.text] = definition or Expr("abstract", name)
                self._program.type_parameters[name.text] = parameters
            if not self._has_next_declaration():
                return

    def _parse_node(self, kind: str, is_transparent: bool) -> None:
        self.called_names = set()
        is_imported = self.peek(1).kind == "name" and self.accept("imported")
        if self.peek(1).kind == "name":
            reject_unsupported_keyword(self.token)
        name = self.expect_name()
        if self.token.text == "=" or self.token.text == self.peek(1).text == "<":
            raise self.token.make_unsupported_error("node aliases and static parameters", "call the node directly")
        type_parameters, inputs = self.parse_type_parameters(), self.parse_parameters()
        self.expect("returns")
        node = Node(kind, name, inputs, self.parse_parameters(), callees=self.called_names)
        node.type_parameters, node.is_transparent = type_parameters, is_transparent
        self.accept(";")
        if kind == "contract":
            self.expect("let")
            node.contract = self._parse_contract("tel")
        else:
            if opening_token := self.accept("con", "(*@contract"):
                node.contract = self._parse_contract(*(["noc"] if opening_token.text == "con" else _COMMENT_ENDS))
            if not is_imported and (kind == "node" or self._is_at_body() or node.contract):
                node.body = self._parse_body(node)
        self.accept(";", ".")
        table = self._program.contracts if kind == "contract" else self._program.nodes
        _check_not_declared(name, table)
        table[name.text] = node

    def _is_at_body(self) -> bool:
        """Return whether a body follows, not another declaration. Constants may start either."""
        index = self.index
        if self.texts[index] == "const":
            while self.texts[index] not in ("let", "var", "node", "function", "contract", "type", END):
                index += 1
        return self.texts[index] in ("let", "var")

    def _parse_body(self, node: Node) -> Body:
        body = Body()
        while (keyword := self.expect("let", "var", "const", "param").text) != "let":
            if keyword != "var":
                body.declarations += self._parse_constants()
            while keyword == "var" and self._is_at_declaration():
                body.declarations += self.parse_declarations()
                self.expect(";")
        while not self.accept("tel"):
            if self.accept("--%MAIN"):
                node.is_main = self.accept(":") is None or self.expect("true", "false").text == "true"
                self.accept(";")
            elif self._accept_contextual_keyword("frame"):
                body.equations.append(self._parse_frame())
            else:
                for statement in self._parse_statement():
                    if isinstance(statement, PropertyDeclaration):
                        body.properties.append(statement)
                    else:
                        body.equations.append(statement)
            self.accept(*_COMMENT_ENDS)
        return body

    def _is_at_declaration(self) -> bool:
        return self.token.text == "(" or (self.token.kind == "name" and not self._is_at_keyword("param"))

    def _is_at_keyword(self, *keywords: str) -> bool:
        """Return whether one of `keywords` is next, and is not a variable that is being declared or defined."""
        return self.token.text in keywords and (self.token.kind != "name" or self.peek(1).text not in ("=", ",", ":"))

    def _accept_contextual_keyword(self, keyword: str) -> bool:
        """Consume `keyword`, unless it is a variable on the left-hand side of an equation."""
        return self.peek(1).text not in ("=", ",") and self.accept(keyword) is not None

    def _parse_named_condition(self) -> tuple[str, Expr]:
        name = " ".join(self.consume().text[1:-1].split()) if self.token.kind == "string" else ""
        start_index = self.index
        condition = self.parse_expression()
        return name or self.format_tokens(start_index), condition

    def _parse_properties(self) -> list[PropertyDeclaration]:
        self.accept(":")
        if self.token.kind != "name" or self.peek(1).text != ";":
            self._program.is_jkind_dialect = False
        next_token = self.peek(1)
        is_expression_next = next_token.kind in ("name", "string", "number") or next_token.text in (
            "(",
            "not",
            "true",
            "false",
            "pre",
        )
        kind = self.accept("reachable", "invariant") if is_expression_next else None
        start_index, is_named = self.index, self.token.kind == "string"
        name, condition = self._parse_named_condition()
        if kind and kind.text == "reachable":
            steps = {}
            while keyword := self.accept("from", "within", "at"):
                steps[keyword.text] = self.parse_expression()
            first, last = (steps.get("at") or steps.get(keyword) for keyword in ("from", "within"))
            name = name if is_named else f"reachable {self.format_tokens(start_index)}"
            return [PropertyDeclaration("reachable", name, condition, (first, last))]
        if provided := self.accept("provided"):
            premise = self.parse_expression()
            name = name if is_named else self.format_tokens(start_index)
            conditional = Expr("=>", provided, (premise, condition))
            return [
                PropertyDeclaration("check", name, conditional),
                PropertyDeclaration("reachable", f"{name} applies", premise),
            ]
        return [PropertyDeclaration("check", name, condition)]

    def _parse_statement(self) -> Sequence[Statement]:
        if self.accept("assert"):
            statements = [PropertyDeclaration("assert", *self._parse_named_condition())]
        elif self.accept("--%PROPERTY") or self._accept_contextual_keyword("check"):
            statements = self._parse_properties()
        elif self.peek(1).text == ";" and self.accept("auto"):
            statements = []
        else:
            return [self._parse_block() or self._parse_equation()]
        self.expect(";")
        return statements

    def _parse_statements(self, *terminators: str) -> list[Statement]:
        statements: list[Statement] = []
        while not self._is_at_keyword(*terminators) and (self.token.text, self.peek(1).text) != ("otherwise", ":"):
            statements += self._parse_statement()
        return statements

    def _parse_block(self) -> IfBlock | RestartBlock | None:
        if self.accept("if"):
            return self._parse_if_block("fi")
        if self._accept_contextual_keyword("when"):
            return self._parse_if_block("end")
        if self.peek(1).text == "|" and self.accept("cond"):
            return self._parse_cond_cases()
        if self._has_restarts and self.peek(1).text != "[" and self._accept_contextual_keyword("restart"):
            statements = self._parse_statements("every")
            self.expect("every")
            block = RestartBlock(statements, self.parse_expression())
            self.expect("end")
            return block
        if self.peek(1).text not in ("=", ",", "["):
            reject_unsupported_keyword(self.token)
        return None

    def _parse_if_block(self, closing: str) -> IfBlock:
        """Parse the rest of `if ... fi` or of `when ... end`."""
        condition = self.parse_expression()
        self.expect("then")
        then_statements = self._parse_statements("elsif", "else", closing)
        if self.accept("elsif"):
            return IfBlock(condition, then_statements, [self._parse_if_block(closing)], closing == "end")
        else_statements = self._parse_statements(closing) if self.accept("else") else []
        self.expect(closing)
        return IfBlock(condition, then_statements, else_statements, closing == "end")

    def _parse_cond_cases(self) -> IfBlock:
        self.expect("|")
        condition = self.parse_expression()
        self.expect(":")
        then_statements = self._parse_statements("|", "end")
        if self.token.text == "|":
            return IfBlock(condition, then_statements, [self._parse_cond_cases()], is_lazy=True)
        else_statements = self._parse_statements("end") if self.accept("otherwise") and self.expect(":") else []
        self.expect("end")
        return IfBlock(condition, then_statements, else_statements, is_lazy=True)

    def _parse_frame(self) -> Frame:
        self.expect("(")
        names, initial = self.parse_until(")", self.expect_name, ","), []
        while not self.accept("let"):
            initial.append(self._parse_equation())
        frame = Frame(names, initial, self._parse_statements("tel"))
        self.expect("tel")
        return frame

    def _parse_equation(self) -> Equation:
        if self.token.kind != "name" and self.token.text != "(":
            raise self.make_unexpected_error("an equation or 'tel'")
        if self.token.kind == "name" and self.peek(1).text in ("(", "@"):
            call_statement = Equation([], self.parse_operand())
            self.expect(";")
            return call_statement
        targets = (
            self.parse_until(")", self._parse_target, ",")
            if self.accept("(")
            else self.parse_separated(self._parse_target)
        )
        return self._parse_right_hand_side(targets)

    def _parse_right_hand_side(self, targets: list[Target]) -> Equation:
        self.expect("=")
        equation = Equation(targets, self.parse_expression())
        self.expect(";")
        return equation

    def _parse_target(self) -> Target:
        name, indices = self.expect_name(), []
        while self.accept("["):
            if self.token.kind != "name" or self.peek(1).text != "]":
                raise self.token.make_unsupported_error("equations for one element", "use a comprehension")
            indices.append(self.consume())
            self.expect("]")
        if self.token.text == ".":
            raise self.token.make_unsupported_error("equations for one field", "define the record with T {f = e}")
        return Target(name, tuple(indices))

    def _parse_contract(self, *terminators: str) -> Body:
        body = Body()
        while not self.accept(*terminators):
            self.accept("weakly")
            keyword = self.expect("assume", "guarantee", "mode", "var", "const", "import", "assumption_vars").text
            if keyword == "const":
                body.declarations += self._parse_constants()
            elif keyword == "var" and self.peek(1).text == "=":
                name = self.expect_name()
                body.declarations.append(Declaration(name, None, self._parse_right_hand_side([]).value))
            elif keyword == "var":
                ghosts = [ghost for group in self.parse_separated(self.parse_declarations) for ghost in group]
                body.declarations += ghosts
                body.equations.append(self._parse_right_hand_side([Target(ghost.name) for ghost in ghosts]))
            else:
                self._parse_contract_item(keyword, body)
                self.expect(";")
        return body

    def _parse_contract_item(self, keyword: str, body: Body) -> None:
        if keyword == "mode":
            name = self.expect_name()
            self.expect("(")
            body.modes.append(Mode(name, self.parse_until(")", self._parse_mode_condition, ";")))
        elif keyword == "import":
            name = self.expect_name()
            type_arguments, inputs = self.parse_type_arguments(), self.parse_arguments()
            self.expect("returns")
            body.imports.append(Import(name, inputs, self.parse_arguments(), type_arguments))
        elif keyword == "assumption_vars":
            self.parse_separated(self.expect_name)  # Only a hint for Kind 2's generator of assumptions.
        else:
            body.properties.append(
                PropertyDeclaration("assume" if keyword == "assume" else "guarantee", *self._parse_named_condition())
            )

    def _parse_mode_condition(self) -> PropertyDeclaration:
        is_requirement = self.expect("require", "ensure").text == "require"
        return PropertyDeclaration("require" if is_requirement else "ensure", *self._parse_named_condition())


def _check_not_declared(name: Token, declared: dict[str, Node] | dict[str, Expr]) -> None:
    if name.text in declared:
        raise name.make_error(f"'{name.text}' is declared twice; rename or remove one")
