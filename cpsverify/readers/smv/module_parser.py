"""Parses the modules of an SMV file into lists of declarations."""

from dataclasses import dataclass, field
from typing import NamedTuple

from cpsverify.model.errors import format_suggestion
from cpsverify.readers.smv.expression_parser import ExpressionParser, SyntaxNode
from cpsverify.readers.smv.psl_parser import PslParser, UnsupportedPslError
from cpsverify.readers.smv.tokens import SECTIONS, SmvCursor, is_name
from cpsverify.readers.tokens import END

SPECIFICATION_LOGICS = {"SPEC": "CTL", "CTLSPEC": "CTL", "LTLSPEC": "LTL", "PSLSPEC": "PSL", "INVARSPEC": "Invariant"}
_CONSTRAINT_KEYWORDS = ("INIT", "TRANS", "INVAR", "FAIRNESS", "JUSTICE")
_SUPPORTED_SECTIONS = "VAR, IVAR, FROZENVAR, DEFINE, ASSIGN, INIT, TRANS, INVAR, FAIRNESS, SPEC, LTLSPEC or INVARSPEC"


class Declaration(NamedTuple):
    """`kind` is the section's keyword, or `init`, `next` or `always` for an assignment.

    `nodes` are a variable's type, a target and its value, or the expressions that follow the keyword.
    """

    kind: str
    token_index: int
    nodes: tuple[SyntaxNode, ...] = ()
    name: str = ""


@dataclass(frozen=True, slots=True)
class Module:
    name: str
    token_index: int
    parameters: tuple[str, ...]
    declarations: list[Declaration] = field(default_factory=list)


class ModuleParser(ExpressionParser):
    """`symbols` collects the values of all enumerations, which every module shares."""

    def __init__(self, tokens: SmvCursor) -> None:
        super().__init__(tokens)
        self.symbols: dict[str, None] = {}

    def parse_modules(self) -> dict[str, Module]:
        tokens = self.tokens
        modules: dict[str, Module] = {}
        while not modules or tokens.peek() != END:
            tokens.expect("MODULE")
            token_index, name = tokens.index, tokens.expect_name("the module's name")
            if name in modules:
                raise tokens.make_error(f"the module '{name}' is declared twice; rename or remove one", token_index)
            parameters = self.parse_list(tokens.expect_name, ")") if tokens.accept("(") else ()
            module = modules[name] = Module(name, token_index, parameters)
            while tokens.peek() not in ("MODULE", END):
                module.declarations.extend(self._parse_section())
        return modules

    def _parse_section(self) -> list[Declaration]:
        tokens = self.tokens
        if tokens.peek() not in SECTIONS:
            raise tokens.make_unexpected_error(f"an operator, or a section: {_SUPPORTED_SECTIONS}")
        token_index, keyword = tokens.index, tokens.consume()
        if keyword in ("VAR", "IVAR", "FROZENVAR", "DEFINE", "MDEFINE", "ASSIGN"):
            declarations = []
            while tokens.peek() not in SECTIONS and tokens.peek() != END:
                declarations.append(
                    self._parse_variable(keyword) if "VAR" in keyword else self._parse_assignment(keyword)
                )
                tokens.expect(";")
            return declarations
        declaration = self._parse_statement(keyword, token_index)
        tokens.accept(";")
        return [declaration]

    def _parse_statement(self, keyword: str, token_index: int) -> Declaration:
        tokens = self.tokens
        if keyword in _CONSTRAINT_KEYWORDS:
            return Declaration(keyword, token_index, (self.parse_expression(),))
        if keyword == "PSLSPEC":
            return self._parse_psl_specification(token_index)
        if keyword in SPECIFICATION_LOGICS:
            return self._parse_specification(keyword, token_index)
        if keyword == "ISA":
            return Declaration(keyword, tokens.index, (), tokens.expect_name("a module's name"))
        if keyword == "CONSTANTS":
            self.symbols.update(dict.fromkeys(self.parse_list(tokens.expect_name, ";")))
            return Declaration(keyword, token_index)
        if keyword == "COMPASSION":
            return Declaration(keyword, token_index, self._parse_pair("(", ")"))
        if keyword == "COMPUTE":
            self._parse_label()
            if not (tokens.accept("MIN") or tokens.accept("MAX")):
                raise tokens.make_unexpected_error("'MIN' or 'MAX'")
            return Declaration(keyword, token_index, self._parse_pair("[", "]"))
        raise tokens.make_error(f"{keyword} is not supported; remove it", token_index)

    def _parse_pair(self, opening_token: str, closing_token: str) -> tuple[SyntaxNode, SyntaxNode]:
        self.tokens.expect(opening_token)
        first = self.parse_expression()
        self.tokens.expect(",")
        second = self.parse_expression()
        self.tokens.expect(closing_token)
        return first, second

    def _parse_label(self) -> str:
        if self.tokens.peek() != "NAME" or not is_name(self.tokens.peek(1)):
            return ""
        self.tokens.consume()
        name = self.tokens.expect_name()
        self.tokens.expect(":=")
        return name

    def _parse_specification(self, keyword: str, token_index: int) -> Declaration:
        """The declaration's nodes are the formula, its source text, and the instance after `IN`, if any."""
        name = self._parse_label()
        start = self.tokens.index
        nodes = [self.parse_expression(), SyntaxNode("text", start, (), self.tokens.format_normalized(start))]
        if self.tokens.accept("IN"):
            nodes.append(self.parse_expression())
        return Declaration(keyword, token_index, tuple(nodes), name)

    def _parse_psl_specification(self, token_index: int) -> Declaration:
        """As `_parse_specification`. The formula is wrapped in a `psl` node with its logic, or is `unsupported`."""
        tokens, name = self.tokens, self._parse_label()
        start = tokens.index
        try:
            logic, formula = PslParser(tokens).parse_property()
            node = SyntaxNode("psl", start, (formula,), logic)
        except UnsupportedPslError as error:
            node = SyntaxNode("unsupported", start, (), f"{error} is not supported; write the property in LTL or CTL")
            while tokens.peek() not in SECTIONS and tokens.peek() != END:
                tokens.consume()
        nodes = [node, SyntaxNode("text", start, (), tokens.format_tokens(start).removesuffix(";").rstrip())]
        if tokens.accept("IN"):
            nodes.append(self.parse_expression())
        return Declaration("PSLSPEC", token_index, tuple(nodes), name)

    def _parse_assignment(self, keyword: str) -> Declaration:
        tokens = self.tokens
        token_index, target = tokens.index, self._parse_operand()
        kind = "always" if keyword == "ASSIGN" else "DEFINE"
        if kind == "always" and target.op == "call" and target.text in ("init", "next") and len(target.args) == 1:
            kind, target = target.text, target.args[0]
        if target.op not in ("name", ".", "index"):
            raise tokens.make_error("expected a name before ':='; check for a missing section keyword", token_index)
        self._expect_after_name(":=", token_index)
        return Declaration(kind, token_index, (target, self.parse_expression()))

    def _expect_after_name(self, token: str, token_index: int) -> None:
        """Expect `token`. If it is missing, report the preceding name if that is a misspelled section keyword."""
        name = self.tokens.texts[token_index]
        if (
            self.tokens.peek() != token
            and is_name(self.tokens.peek())
            and "?" in (hint := format_suggestion(name, SECTIONS))
        ):
            raise self.tokens.make_error(f"unknown section '{name}'{hint}", token_index)
        self.tokens.expect(token)

    def _parse_variable(self, keyword: str) -> Declaration:
        tokens = self.tokens
        token_index = tokens.index
        tokens.expect_name("a variable's name")
        while tokens.peek() in (".", "["):
            if tokens.consume() == "[":
                tokens.accept("-")
                self._parse_bound()
                tokens.expect("]")
            else:
                self._parse_bound()
        name = "".join(tokens.texts[token_index : tokens.index])
        self._expect_after_name(":", token_index)
        return Declaration(keyword, token_index, (self._parse_type(),), name)

    def _parse_type(self) -> SyntaxNode:
        tokens = self.tokens
        token_index, token = tokens.index, tokens.peek()
        if token in ("integer", "Integer", "real", "Real", "clock"):
            raise tokens.make_error(f"the unbounded type '{token}' is not supported; use a range such as 0..255")
        if tokens.accept("boolean"):
            return SyntaxNode("boolean", token_index)
        if tokens.accept("{"):
            values = self.parse_list(self.parse_expression, "}")
            self.symbols.update({value.text: None for value in values if value.op == "name"})
            return SyntaxNode("enumeration", token_index, values)
        if token in ("word", "unsigned", "signed"):
            tokens.index += token != "word"
            tokens.expect("word")
            tokens.expect("[")
            width = self.parse_expression()
            tokens.expect("]")
            return SyntaxNode("word", token_index, (width,), token)
        if tokens.accept("array"):
            if tokens.peek() in ("word", "unsigned"):
                raise tokens.make_error("arrays indexed by words are not supported; write `array 0..N of`")
            indices = self.parse_expression()
            tokens.expect("of")
            return SyntaxNode("array", token_index, (indices, self._parse_type()))
        is_process = tokens.accept("process")
        node = self.parse_expression()
        if node.op in ("name", "call"):
            return node._replace(op="process" if is_process else "instance")
        if node.op != ".." or is_process:
            raise tokens.make_error(
                "expected a type: boolean, {a, b}, 0..7, word[8], an array or a module", token_index
            )
        return node
