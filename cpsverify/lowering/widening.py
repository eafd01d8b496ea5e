"""Lowers a model whose irrational factors are all in its properties, with rational supersets of the bad states.

For fixed values of the variables, a linear constraint is linear in its factors. So if it holds for the true factors,
it holds at a corner of the box that encloses them, and the disjunction over the corners is weaker than it.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from itertools import product

from cpsverify.arithmetic.polynomial import Coefficient, Polynomial
from cpsverify.lowering.evaluation import ParameterEvaluator
from cpsverify.lowering.expressions import ExpressionLowering
from cpsverify.lowering.network import assemble_network, lower_instances, select_properties
from cpsverify.lowering.parameter_binding import bind_parameters
from cpsverify.model.linear import EQ, LE, Formula, Relation, get_variables, make_and, make_constraint, make_or
from cpsverify.model.network import TIME, Network, Property
from cpsverify.model.results import KEEPS_RUNNING
from cpsverify.model.template import Template

_DENOMINATOR = 2**32
_MAX_IRRATIONAL_FACTORS = 4


class _WideningEvaluator(ParameterEvaluator):
    is_widening = False

    def build_atom(self, coefficients: Mapping[str, Coefficient], relation: Relation, bound: Coefficient) -> Formula:
        """An atom that reads a variable occurs only positively, so widening it widens the formula."""
        irrational_count = sum(isinstance(value, Polynomial) for value in coefficients.values())
        if not (self.is_widening and 0 < irrational_count <= _MAX_IRRATIONAL_FACTORS):
            return super().build_atom(coefficients, relation, bound)
        if relation is EQ:
            negated = {name: -value for name, value in coefficients.items()}
            return make_and([self.build_atom(coefficients, LE, bound), self.build_atom(negated, LE, -bound)])
        return make_or(
            make_constraint(dict(zip(coefficients, corner, strict=True)), relation, self._enclose_value(bound)[-1])
            for corner in product(*map(self._enclose_value, coefficients.values()))
        )

    def _enclose_value(self, value: Coefficient) -> list[Fraction]:
        """Return `value` if it is rational, or else a lower and an upper bound."""
        if not isinstance(value, Polynomial):
            return [Fraction(value)]
        low, high = self.real_arithmetic.compute_interval(value)
        return [
            Fraction(math.floor(low * _DENOMINATOR), _DENOMINATOR),
            Fraction(math.ceil(high * _DENOMINATOR), _DENOMINATOR),
        ]


def lower_with_widened_properties(
    template: Template, params: Mapping[str, object], horizon: Fraction | None, properties: Sequence[str]
) -> Network | None:
    """Return a network whose `safe` holds for the model, or None if an irrational value still has to be rounded."""
    template = template.bind_horizon(horizon)
    evaluator = _WideningEvaluator(template, bind_parameters(template, params))
    evaluator.evaluate_all_derived()
    lowering = ExpressionLowering(evaluator)
    network = assemble_network(lowering, lower_instances(lowering), horizon, [KEEPS_RUNNING])
    evaluator.is_widening = True
    widened = [
        Property(name, lowering.lower_formula(property_template.bad, scope))
        for name, property_template, scope in select_properties(evaluator, properties)
    ]
    variables = {*network.variables, TIME}
    if evaluator.rounded or not all(get_variables(safety_property.bad) <= variables for safety_property in widened):
        return None
    return replace(network, properties=tuple(widened))
