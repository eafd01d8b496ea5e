"""Translates a controller's tests and numeric terms into model expressions."""

from collections.abc import Mapping
from fractions import Fraction
from functools import cache
from math import prod

from cpsverify.arithmetic.polynomial import Coefficient, get_terms, make_symbol
from cpsverify.model.errors import InputError, SourceLocation
from cpsverify.model.expressions import Constant, Expression, Operation
from cpsverify.model.terms import Op, Term, iter_postorder

MAX_MONOMIALS = 200
MAX_DEGREE = 8
_UNSUPPORTED_MESSAGES = {
    Op.DIVIDE: "divides by something other than a constant; give it the reciprocal as an input",
    Op.DIV: "takes `div` of an input; give it the quotient as an input",
    Op.MOD: "takes `mod` of an input; give it the remainder as an input",
    Op.TO_INT: "rounds a real to an int; compare the real with thresholds instead",
}


class TermTranslator:
    """`bindings` maps each input and numeric register to its expression.

    Terms are DAGs and expressions are trees, so each numeric term is first normalized to a polynomial.
    """

    def __init__(self, bindings: Mapping[Term, Expression], location: SourceLocation) -> None:
        self._bindings = {term.value: expression for term, expression in bindings.items()}
        self._location = location
        self._polynomials: dict[Term, Coefficient] = {}
        self.translate_test = cache(self._translate_test)
        self.translate_number = cache(self._translate_number)

    def _translate_test(self, term: Term, outcome: bool) -> Expression:
        if term.op is Op.VAR:
            condition = self._bindings[term.value]
        else:
            operands = tuple(map(self.translate_number, term.args))
            condition = Operation(
                "==" if term.op is Op.EQ else "<=" if term.op is Op.LE else "<", operands, self._location
            )
        return condition if outcome else Operation("not", (condition,), self._location)

    def _translate_number(self, root: Term) -> Expression:
        """Translate a numeric term. A Boolean constant becomes 0 or 1."""
        for term in iter_postorder([root], self._polynomials):
            self._polynomials[term] = self._to_polynomial(term)
        monomials = get_terms(self._polynomials[root]).items()
        summands = [self._translate_monomial(names, Fraction(coefficient)) for names, coefficient in monomials]
        return Operation("+", tuple(summands), self._location) if summands else Constant(Fraction(0))

    def _to_polynomial(self, term: Term) -> Coefficient:
        operands = [self._polynomials[arg] for arg in term.args]
        match term.op:
            case Op.CONST:
                return Fraction(term.value)
            case Op.VAR:
                return make_symbol(term.value)
            case Op.ADD | Op.TO_REAL:
                return sum(operands)
            case Op.SUB:
                return operands[0] - operands[1]
            case Op.MUL:
                product: Coefficient = prod(operands)
                if len(get_terms(product)) > MAX_MONOMIALS or max(map(len, get_terms(product)), default=0) > MAX_DEGREE:
                    raise self._make_nonlinear_error(
                        "multiplies too many inputs together; derive the product in the model"
                    )
                return product
            case Op.DIVIDE if isinstance(operands[1], Fraction | int) and operands[1]:
                return operands[0] * (1 / Fraction(operands[1]))
        raise self._make_nonlinear_error(_UNSUPPORTED_MESSAGES[term.op])

    def _translate_monomial(self, names: tuple[str, ...], coefficient: Fraction) -> Expression:
        product: Expression = Constant(coefficient)
        for factor in (self._bindings[name] for name in names):
            if product.reads_state and factor.reads_state:
                raise self._make_nonlinear_error("multiplies two values that vary; make one a constant or a parameter")
            product = Operation("*", (product, factor), self._location)
        return product

    def _make_nonlinear_error(self, problem: str) -> InputError:
        return InputError(f"a controller in closed loop must be linear, and this one {problem}", self._location)
