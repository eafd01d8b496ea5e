"""Builds the syntax of data expressions and declarations."""

from fractions import Fraction
from typing import Any, Literal, cast

from lark import Token, Transformer, v_args

from cpsverify.readers.esterel import syntax
from cpsverify.readers.esterel.syntax import Declaration, Expression, Test

MAX_INTEGER_DIGITS = 18
MAX_FLOAT_LENGTH = 400

type _InitializedName = tuple[Token, Expression | None]


class ParseError(Exception):
    """Invalid input, as (message, token). `parse_modules` adds the source location."""


def convert_to_test(root: Expression) -> Test:
    """Reinterpret an expression as a signal expression. In a delay, only the next token tells them apart."""
    nodes, tests = [root], dict[Expression, Test]()
    for node in nodes:
        if node.op not in ("name", "test", "not", "and", "or"):
            raise ParseError(
                "a delay needs a signal; test data with `if`, or write a count before a signal", node.token
            )
        nodes.extend(node.operands)
    for node in reversed(nodes):
        if node.operands:
            operands = [tests[operand] for operand in node.operands]
            if isinstance(first := operands[0], syntax.Connective) and first.op == node.op != "not":
                operands[:1] = first.operands
            tests[node] = syntax.Connective(cast(Literal["not", "and", "or"], node.op), tuple(operands))
        else:
            tests[node] = node.token if node.op == "name" else node.literal
    return tests[root]


def _make_integer(digits: str, token: Token) -> Expression:
    if len(digits) > MAX_INTEGER_DIGITS:
        raise ParseError(f"this integer has more than {MAX_INTEGER_DIGITS} digits; use a smaller one", token)
    return Expression("integer", token, literal=int(digits))


@v_args(inline=True)
class ExpressionTransformer(Transformer[Token, Any]):
    """One method for each rule of the grammar for data."""

    def items(self, *children: Any) -> tuple[Any, ...]:
        return children

    def number(self, digits: Token) -> Expression:
        return _make_integer(digits, digits)

    def real(self, text: Token) -> Expression:
        number = text.lower().removesuffix("f")
        if len(number) > MAX_FLOAT_LENGTH or abs(int(number.partition("e")[2] or 0)) > MAX_FLOAT_LENGTH:
            raise ParseError(f"this number's length or exponent exceeds {MAX_FLOAT_LENGTH}; scale it", text)
        return Expression("float" if text[-1] in "fF" else "double", text, literal=Fraction(number))

    def boolean(self, text: Token) -> Expression:
        return Expression("boolean", text, literal=text == "true")

    def string(self, text: Token) -> Expression:
        return Expression("string", text, literal=text[1:-1].replace('""', '"'))

    def reference(self, name: Token) -> Expression:
        return Expression("name", name)

    def value(self, name: Token) -> Expression:
        return Expression("value", name)

    def previous_value(self, name: Token) -> Expression:
        return Expression("previous_value", name)

    def trap_value(self, name: Token) -> Expression:
        return Expression("trap_value", name)

    def previous_status(self, name: Token) -> Expression:
        return self.bracketed_test(syntax.Pre(name))

    def bracketed_test(self, test: Test) -> Expression:
        return Expression("test", syntax.Delay(test).token, literal=test)

    def application(self, name: Token, arguments: tuple[Expression, ...]) -> Expression:
        return Expression("call", name, arguments)

    def unary(self, operator: Token, operand: Expression) -> Expression:
        return Expression("negate" if operator == "-" else str(operator), operator, (operand,))

    def binary(self, left: Expression, operator: Token, right: Expression) -> Expression:
        if left.op == right.op == "integer" and operator in ("+", "-", "*"):
            first, second = left.literal, right.literal
            return _make_integer(
                str({"+": first + second, "-": first - second, "*": first * second}[operator]), operator
            )
        return Expression(str(operator), operator, (left, right))

    def typed_names(self, *children: Any) -> list[Declaration]:
        names: tuple[_InitializedName, ...] = children[:-1]
        return [Declaration(name, children[-1], initial) for name, initial in names]

    def valued_signal(
        self, name: Token, initial: Expression | None, channel_type: tuple[Token, Token | None]
    ) -> Declaration:
        return Declaration(name, channel_type[0], initial, channel_type[1])

    def legacy_valued_signal(self, name: Token, channel_type: tuple[Token, Token | None]) -> Declaration:
        return self.valued_signal(name, None, channel_type)

    def single_type(self, name: Token) -> tuple[Token, None]:
        return name, None
