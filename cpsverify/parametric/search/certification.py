"""Turns an argument into a certificate, by running the kernel's check with the simplex and recording its answers."""

from cpsverify.kernel.errors import CertificateError
from cpsverify.kernel.parametric.arguments import check_argument
from cpsverify.kernel.parametric.checker import Certificate, Seed
from cpsverify.kernel.parametric.farkas import ConditionCollector
from cpsverify.kernel.parametric.subnetwork_builder import SubnetworkBuilder
from cpsverify.lowering.symbolic.operators import Operator
from cpsverify.lowering.symbolic.query import InstanceIndex, ParameterValues
from cpsverify.model.linear import Rational
from cpsverify.parametric.search.farkas_search import SimplexFarkasOracle
from cpsverify.parametric.search.range_implication import RangeImplicationChecker
from cpsverify.parametric.search.simplification import simplify_conditions
from cpsverify.util.budget import Budget


def create_oracle(builder: SubnetworkBuilder, budget: Budget) -> SimplexFarkasOracle:
    return SimplexFarkasOracle(RangeImplicationChecker(builder.evaluator.symbols), builder.evaluator.point, budget)


def build_certificate(
    builder: SubnetworkBuilder,
    argument: object,
    index: InstanceIndex,
    values: ParameterValues,
    oracle: SimplexFarkasOracle,
    budget: Budget,
) -> Certificate:
    """Raises CertificateError if `argument` does not hold at `values`. `oracle` must be for `builder`."""
    evaluator, collector = builder.evaluator, ConditionCollector(oracle)
    check_argument(builder, argument, collector, budget)
    conditions, inferences = simplify_conditions(evaluator, collector.conditions, oracle.range_checker)
    if not all(map(evaluator.point.satisfies_condition, conditions)):
        raise CertificateError("its conditions do not hold at the values that it was found for")
    lemmas, vertices = tuple(collector.lemmas.values()), tuple(collector.vertices)
    seed = build_seed(builder, index, values)
    return Certificate(seed, tuple(builder.steps), argument, lemmas, vertices, conditions, inferences)


def build_seed(builder: SubnetworkBuilder, index: InstanceIndex, values: ParameterValues) -> Seed:
    """Return the seed with each input that `builder` has read. It must have been created for `index` and `values`."""
    evaluator = builder.evaluator
    inputs: dict[tuple[str, int | None], Rational] = {}
    for symbol in evaluator.symbols.values():
        name, elements = str(symbol.source), list[int | None]()
        if symbol.operator is Operator.INPUT:
            indices = map(evaluator.point.evaluate_polynomial, symbol.operands)
            elements = [int(element) for element in indices] or [None]  # type: ignore[arg-type]  # Each is an integer.
        elif symbol.operator is Operator.FIND:
            elements = list(range(1, len(values.get_array(name)) + 1))
        inputs |= {(name, element): values.get_rational(name, element) for element in elements}
    return Seed(builder.obligation.index, index, tuple([(*key, value) for key, value in inputs.items()]))
