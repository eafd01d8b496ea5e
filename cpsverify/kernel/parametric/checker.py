"""Checks a certificate, with no search and no solver. This is the only way to obtain a `Proof`.

The model is lowered afresh, so nothing that the search computed is trusted. The seed only selects the branches that
lowering takes; the guards of those branches become conditions of the proof.
"""

from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, final

from cpsverify.arithmetic.polynomial import Coefficient
from cpsverify.arithmetic.sign_condition import SignCondition
from cpsverify.kernel.compositional.checkers import COMPOSITIONAL_CHECKERS
from cpsverify.kernel.errors import CertificateError
from cpsverify.kernel.parametric.arguments import check_argument
from cpsverify.kernel.parametric.farkas import ConditionCollector, FarkasCertificate, LemmaIndex, require
from cpsverify.kernel.parametric.implication import Inference, check_implication
from cpsverify.kernel.parametric.obligations import Obligation, ObligationVerdict
from cpsverify.kernel.parametric.subnetwork_builder import LoweringStep, SubnetworkBuilder
from cpsverify.lowering.symbolic.query import InstanceIndex, ParameterValues
from cpsverify.lowering.symbolic.symbols import Point, SymbolTable
from cpsverify.model.linear import EQ, LE, LT, LinearConstraint, Rational
from cpsverify.util.budget import Budget

_MAX_WORK = 1_000_000
_MAX_CACHED_LOWERINGS = 256


class Seed(NamedTuple):
    """Where a proof was found: the instance, and each parameter or element that the search read."""

    obligation: int
    instance: InstanceIndex
    inputs: tuple[tuple[str, int | None, Rational], ...]


class Certificate(NamedTuple):
    """`argument` is a key type of ARGUMENT_CHECKERS. `lemmas` and `vertices` support its (in)feasibility claims.

    `conditions` are tested in each cycle, and `inferences` derive from them the conditions that the claims need.
    """

    seed: Seed
    lowering_steps: tuple[LoweringStep, ...]
    argument: object
    lemmas: tuple[FarkasCertificate, ...]
    vertices: tuple[Sequence[int] | None, ...]
    conditions: tuple[SignCondition, ...]
    inferences: Mapping[SignCondition, Inference]


@final
@dataclass(frozen=True, init=False, eq=False)
class Proof:
    """The obligation has `verdict` at every valid request and instance that satisfies `conditions`."""

    verdict: ObligationVerdict
    conditions: tuple[SignCondition, ...]
    symbols: SymbolTable
    certificate: Certificate

    def __init__(self, *_: object, **__: object) -> None:
        raise TypeError("only check_certificate constructs a Proof")


class _StoredOracle(LemmaIndex):
    """Answers from a certificate: lemmas by their constraints, and vertices in the order of the queries."""

    def __init__(self, certificate: Certificate, point: Point) -> None:
        super().__init__(certificate.lemmas)
        self._vertices = iter(certificate.vertices)
        self._point = point

    def find_certificate(self, constraints: Sequence[LinearConstraint]) -> FarkasCertificate | None:
        return self.find_lemma(constraints)

    def find_vertex(self, constraints: Sequence[LinearConstraint]) -> Sequence[int] | None:
        return next(self._vertices, None)

    def get_sign(self, value: Coefficient) -> int:
        return self._point.get_sign(value) or 0


class LoweringCache:
    """Lowerings that earlier checks made, each of which serves any seed that satisfies its guards. Not thread-safe."""

    def __init__(self) -> None:
        self._builders: deque[tuple[tuple[object, ...], SubnetworkBuilder]] = deque(maxlen=_MAX_CACHED_LOWERINGS)

    def get_builder(self, obligation: Obligation, certificate: Certificate) -> tuple[SubnetworkBuilder, Point]:
        """Return a builder that has taken the certificate's steps, and the values of its symbols at the seed."""
        values, instance = _to_values(certificate.seed), certificate.seed.instance
        key = obligation, *certificate.lowering_steps
        for other_key, builder in self._builders:
            if other_key == key and len(builder.steps) == len(key) - 1:
                point = Point(builder.evaluator.symbols, values, instance)
                with suppress(KeyError):  # A guard reads an input that this seed lacks.
                    if all(map(point.satisfies_condition, builder.evaluator.guards)):
                        return builder, point
        builder = SubnetworkBuilder(obligation, values, instance)
        builder.replay_steps(certificate.lowering_steps)
        self._builders.appendleft((key, builder))
        return builder, builder.evaluator.point

    def discard_builders(self, obligation: Obligation) -> None:
        self._builders = deque(
            (entry for entry in self._builders if entry[0][0] is not obligation), self._builders.maxlen
        )


def check_certificate(
    obligation: Obligation, certificate: Certificate, lowerings: LoweringCache | None = None
) -> Proof:
    """Return the proof that `certificate` gives for `obligation`. Raises CertificateError if it gives none."""
    if lowerings is None or type(certificate.argument) in COMPOSITIONAL_CHECKERS:
        lowerings = LoweringCache()
    try:
        seed, conditions = certificate.seed, tuple(certificate.conditions)
        require(seed.obligation == obligation.index, "the certificate is for another obligation")
        require(len(seed.instance) == len(obligation.ranges), "the certificate has the wrong number of indices")
        builder, point = lowerings.get_builder(obligation, certificate)
        symbols = builder.evaluator.symbols
        collector = ConditionCollector(_StoredOracle(certificate, point))
        verdict = check_argument(builder, certificate.argument, collector, Budget(work=_MAX_WORK))
        require(
            all(
                relation is LE or relation is LT or (relation is EQ and symbols.is_exact_integer(value))
                for relation, value in conditions
            ),
            "a tested condition is neither an inequality nor an equation of integers",
        )
        check_implication(builder.evaluator, conditions, certificate.inferences, collector.conditions)
    except BaseException as error:
        lowerings.discard_builders(obligation)  # An interrupted step may have left one incomplete.
        if isinstance(error, CertificateError | MemoryError) or not isinstance(error, Exception):
            raise
        raise CertificateError(f"the certificate is malformed: {error!r:.200}") from error
    proof = object.__new__(Proof)
    vars(proof).update(verdict=verdict, conditions=conditions, symbols=symbols, certificate=certificate)
    return proof


def _to_values(seed: Seed) -> ParameterValues:
    """Arrays are sparse: they map 0-based indices to the elements that were read."""
    exact: dict[str, Any] = {}
    for name, index, value in seed.inputs:
        exact[name] = value if index is None else {**exact.get(name, {}), index - 1: value}
    return ParameterValues({}, exact)
