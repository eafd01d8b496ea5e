"""Parses SpaceEx expressions directly into linear constraints and formulas.

Generated models repeat a few comparisons over many megabytes, so the text is split at `&` and `|` and each distinct
segment is parsed once. A comparison contains neither operator, so a segment is one comparison plus the parentheses that
it opens or closes.
"""

import re
from collections.abc import Callable
from fractions import Fraction
from itertools import accumulate

from cpsverify.model.linear import (
    EQ,
    FALSE,
    LE,
    LT,
    TRUE,
    Formula,
    InMode,
    Rational,
    is_primed,
    make_and,
    make_constraint,
    make_or,
    negate_formula,
)
from cpsverify.model.real_terms import Application, RealTerm, apply_operator

MAX_NESTING = 100
MAX_DIGITS = 1000
MAX_EXPONENT = 1000

LinearTerms = dict[str, Rational]
"""Each variable's coefficient, with the constant term under CONSTANT_KEY."""
CONSTANT_KEY = ""

_CONNECTIVE = re.compile(r"(&&?|\|\|?)")
_NUMBER = re.compile(r"([0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE]([-+]?[0-9]+))?")
_NAME = re.compile(r"[^\W\d]\w*(?:\.\w+)*'?")
_TOKEN = re.compile(rf"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?|{_NAME.pattern}|[<>=!:]=|\S")
_MODE_TEST = re.compile(r"loc\s*\(([^()]*)\)\s*(==?|!=)([^()=<>]+)")
_ASSIGNMENT = re.compile(rf"({_NAME.pattern})\s*(?::=|=(?!=))")
_COMPARISONS = {"<=": (LE, 1), "<": (LT, 1), ">=": (LE, -1), ">": (LT, -1), "==": (EQ, 1), "=": (EQ, 1)}
_ERROR_HINTS = {
    ",": "write a decimal with a point, and join constraints with &",
    "and": "write & instead",
    "or": "write | instead",
    "!": "negation is not supported, so invert the comparison",
    ":=": "it can only follow a variable in an assignment",
    "\ufffd": "save the file as UTF-8",
}
_FUNCTIONS = ("min", "max", "abs", "sqrt", "exp", "log", "sin", "cos", "tan")
_MAX_APPLICATION_LENGTH = 200_000


class ExpressionError(Exception):
    """An invalid expression. `token` is the offending text, and `offset` the start of its segment."""

    def __init__(self, message: str, token: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.token = token
        self.offset = 0


def _parse_number(token: str) -> Rational:
    match = _NUMBER.fullmatch(token)
    assert match
    if len(token) > MAX_DIGITS or abs(int(match[2] or 0)) > MAX_EXPONENT:
        raise ExpressionError(f"a number may have {MAX_DIGITS} digits and an exponent up to {MAX_EXPONENT}", token)
    return int(token) if token.isdigit() else Fraction(token)


def _count_bits(value: Rational) -> int:
    return value.numerator.bit_length() + value.denominator.bit_length()


def _check_bit_count(bit_count: int) -> None:
    if bit_count > 4 * (MAX_DIGITS + MAX_EXPONENT):
        raise ExpressionError("this computes a number with too many digits; scale the model")


def _scale_terms(terms: LinearTerms, factor: Rational) -> LinearTerms:
    return {name: coefficient * factor for name, coefficient in terms.items()}


def _add_terms(total: LinearTerms, terms: LinearTerms, sign: int) -> LinearTerms:
    for name, coefficient in terms.items():
        total[name] = total.get(name, 0) + sign * coefficient
        _check_bit_count(_count_bits(total[name]))
    return total


def get_constant_value(terms: LinearTerms) -> Rational | None:
    if any(coefficient for name, coefficient in terms.items() if name != CONSTANT_KEY):
        return None
    return terms.get(CONSTANT_KEY, 0)


def to_real_term(terms: LinearTerms) -> RealTerm:
    return RealTerm(
        {name: weight for name, weight in terms.items() if name != CONSTANT_KEY}, terms.get(CONSTANT_KEY, 0)
    )


def _apply_nonlinear(operator: str, operands: list[LinearTerms]) -> LinearTerms:
    terms = list(map(to_real_term, operands))
    has_prime = [any(map(is_primed, term.variables)) for term in terms]
    if any(has_prime) and {"*": all(has_prime), "/": has_prime[-1]}.get(operator, True):
        raise ExpressionError("this is not linear in the primed variables; solve it for one of them", operator)
    result = apply_operator(operator, terms)
    if len(result.text) > _MAX_APPLICATION_LENGTH:
        raise ExpressionError(f"a nonlinear term may have {_MAX_APPLICATION_LENGTH:,} characters", operator)
    return {**result.weights, CONSTANT_KEY: result.constant}


class _ArithmeticParser:
    """A recursive descent parser over the tokens of one comparison."""

    def __init__(self, text: str, resolve: Callable[[str], str | Rational]) -> None:
        self._tokens = ["", *reversed(_TOKEN.findall(text))]
        self._resolve = resolve

    def accept_token(self, *expected_tokens: str) -> str:
        return self._tokens.pop() if self._tokens[-1] in expected_tokens else ""

    def make_unexpected_error(self, expected: str) -> ExpressionError:
        token = self._tokens[-1]
        problem = f"unexpected {token[:40]!r}" if token else "the expression ends too early"
        return ExpressionError(f"{problem}; {_ERROR_HINTS.get(token, f'expected {expected}')}", token)

    def expect_end(self) -> None:
        if self._tokens[-1]:
            raise self.make_unexpected_error("an operator")

    def parse_sum(self, depth: int = 0) -> LinearTerms:
        total = self._parse_product(depth)
        while sign := self.accept_token("+", "-"):
            _add_terms(total, self._parse_product(depth), 1 if sign == "+" else -1)
        return total

    def _parse_product(self, depth: int) -> LinearTerms:
        left = self._parse_factor(depth)
        while operator := self.accept_token("*", "/"):
            right = self._parse_factor(depth)
            factor = get_constant_value(right)
            if factor is None and operator == "*":
                left, right = right, left
                factor = get_constant_value(right)
            if factor is None:
                left = _apply_nonlinear(operator, [left, right])
                continue
            if operator == "/":
                if not factor:
                    raise ExpressionError("division by zero; correct the divisor", operator)
                factor = 1 / Fraction(factor)
            left = _add_terms({}, _scale_terms(left, factor), 1)
        return left

    def _parse_factor(self, depth: int) -> LinearTerms:
        if depth > MAX_NESTING:
            raise ExpressionError(f"the expression is nested more than {MAX_NESTING} deep; flatten it")
        if sign := self.accept_token("+", "-"):
            return _scale_terms(self._parse_factor(depth + 1), 1 if sign == "+" else -1)
        operand = self._parse_operand(depth)
        if not self.accept_token("^"):
            return operand
        power = self._parse_factor(depth + 1)
        base, exponent = get_constant_value(operand), get_constant_value(power)
        if base is None or exponent is None or (exponent.denominator != 1 and base > 0):
            return _apply_nonlinear("^", [operand, power])
        if exponent.denominator != 1 or (exponent < 0 and not base):
            raise ExpressionError("this power is not a real number; correct its base", "^")
        _check_bit_count(_count_bits(base) * abs(exponent.numerator))
        return {CONSTANT_KEY: Fraction(base) ** exponent.numerator}

    def _parse_operand(self, depth: int) -> LinearTerms:
        if self.accept_token("("):
            terms = self.parse_sum(depth + 1)
            if not self.accept_token(")"):
                raise self.make_unexpected_error("')'")
            return terms
        if _NUMBER.fullmatch(self._tokens[-1]):
            return {CONSTANT_KEY: _parse_number(self._tokens.pop())}
        if not _NAME.fullmatch(self._tokens[-1]):
            raise self.make_unexpected_error("a number or a variable")
        name = self._tokens.pop()
        if self.accept_token("("):
            if name == "loc":
                raise ExpressionError("test a location as loc(INSTANCE) == NAME", name)
            if name not in _FUNCTIONS:
                raise ExpressionError(f"unknown function '{name}'; use one of {', '.join(_FUNCTIONS)}", name)
            arguments = [self.parse_sum(depth + 1)]
            while name in ("min", "max") and self.accept_token(","):
                arguments.append(self.parse_sum(depth + 1))
            if not self.accept_token(")"):
                raise self.make_unexpected_error("')'")
            return _apply_nonlinear(name, arguments)
        binding = self._resolve(name)
        return {binding: 1} if isinstance(binding, str) else {CONSTANT_KEY: binding}


def parse_linear_terms(text: str, resolve: Callable[[str], str | Rational]) -> LinearTerms:
    parser = _ArithmeticParser(text, resolve)
    terms = parser.parse_sum()
    parser.expect_end()
    return terms


def _strip_parentheses(segment: str) -> tuple[int, str]:
    """Return the change in parenthesis depth over `segment`, and the comparison that it contains."""
    text = segment.strip()
    depth_change = text.count("(") - text.count(")")
    if abs(depth_change) > MAX_NESTING:
        raise ExpressionError(f"the formula is nested more than {MAX_NESTING} deep; flatten it")
    for _ in range(abs(depth_change)):
        if not (text.startswith("(") if depth_change > 0 else text.endswith(")")):
            raise ExpressionError("the parentheses do not match; balance them")
        text = (text[1:] if depth_change > 0 else text[:-1]).strip()
    for _ in range(MAX_NESTING):
        if not text.startswith("(") or 0 in accumulate(
            (character == "(") - (character == ")") for character in text[:-1]
        ):
            break
        text = text[1:-1].strip()
    return depth_change, text


def _reject_mode_test(instance: str, name: str) -> InMode:
    raise ExpressionError("loc() can only be used in the .cfg file; synchronise on a label instead", "loc")


class FormulaReader:
    """Reads the formulas of one scope. `resolve` maps a name, primed or not, to its variable or value.

    If `is_assignment`, both `x := e` and `x = e` mean `x' == e`.
    """

    def __init__(
        self,
        resolve: Callable[[str], str | Rational],
        resolve_mode_test: Callable[[str, str], InMode] = _reject_mode_test,
        is_assignment: bool = False,
    ) -> None:
        self._resolve = resolve
        self._resolve_mode_test = resolve_mode_test
        self.has_application = False
        self._is_assignment = is_assignment
        self._segment_cache: dict[str, tuple[int, Formula]] = {}

    def read_formula(self, text: str) -> Formula:
        if not text.strip():
            return TRUE
        segments = _CONNECTIVE.split(text)
        stack: list[tuple[list[Formula], list[Formula]]] = []
        disjuncts: list[Formula] = []
        conjuncts: list[Formula] = []
        index = 0
        try:
            for index in range(0, len(segments), 2):
                if index and segments[index - 1][0] == "|":
                    disjuncts.append(make_and(conjuncts))
                    conjuncts = []
                depth_change, formula = self._segment_cache.get(segments[index]) or self._parse_segment(segments[index])
                while depth_change > 0:
                    stack.append((disjuncts, conjuncts))
                    disjuncts, conjuncts, depth_change = [], [], depth_change - 1
                    if len(stack) > MAX_NESTING:
                        raise ExpressionError(f"the formula is nested more than {MAX_NESTING} deep; flatten it")
                conjuncts.append(formula)
                while depth_change < 0:
                    if not stack:
                        raise ExpressionError("this ')' closes nothing; remove it", ")")
                    group = make_or([*disjuncts, make_and(conjuncts)]) if disjuncts else make_and(conjuncts)
                    (disjuncts, conjuncts), depth_change = stack.pop(), depth_change + 1
                    conjuncts.append(group)
            if stack:
                raise ExpressionError("a '(' is never closed; add the ')'")
        except ExpressionError as error:
            error.offset = sum(map(len, segments[: index + 1])) - len(segments[index].lstrip())
            raise
        return make_or([*disjuncts, make_and(conjuncts)]) if disjuncts else make_and(conjuncts)

    def _parse_segment(self, segment: str) -> tuple[int, Formula]:
        depth_change, text = _strip_parentheses(segment)
        self._segment_cache[segment] = depth_change, self.parse_comparison(text)
        return self._segment_cache[segment]

    def parse_comparison(self, text: str) -> Formula:
        if text in ("true", "false"):
            return TRUE if text == "true" else FALSE
        if match := _MODE_TEST.fullmatch(text):
            mode_test = self._resolve_mode_test(match[1].strip(), match[3].strip())
            return negate_formula(mode_test) if match[2] == "!=" else mode_test
        if self._is_assignment:
            text = self._rewrite_assignment(text)
        parser = _ArithmeticParser(text, self._resolve)
        left, comparisons = parser.parse_sum(), []
        while operator := parser.accept_token("!=", *_COMPARISONS):
            right = parser.parse_sum()
            relation, sign = _COMPARISONS.get(operator, (EQ, 1))
            coefficients = _add_terms(_scale_terms(left, sign), right, -sign)
            bound = -coefficients.pop(CONSTANT_KEY, 0)
            self.has_application |= Application in map(type, coefficients)
            constraint = make_constraint(coefficients, relation, bound)
            comparisons.append(negate_formula(constraint) if operator == "!=" else constraint)
            left = right
        if not comparisons:
            raise parser.make_unexpected_error("a comparison")
        parser.expect_end()
        return make_and(comparisons)

    @staticmethod
    def _rewrite_assignment(text: str) -> str:
        if target := _ASSIGNMENT.match(text):
            return target[1].rstrip("'") + "' ==" + text[target.end() :]
        if "'" not in text and _NAME.fullmatch(text.partition("==")[0].strip()):
            raise ExpressionError("this compares, and assigns nothing; write x := e, or move it to the guard")
        return text
