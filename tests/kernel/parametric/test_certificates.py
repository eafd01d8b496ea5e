"""Certificates survive storage, and no fault in the search, the simplifier or a file gives a wrong proof."""

import json
from contextlib import suppress
from fractions import Fraction
from itertools import product
from random import Random

import pytest

from cpsverify.arithmetic import simplex
from cpsverify.arithmetic.polynomial import make_symbol
from cpsverify.arithmetic.sign_condition import SignCondition
from cpsverify.kernel.errors import CertificateError
from cpsverify.kernel.parametric.checker import Proof
from cpsverify.kernel.parametric.implication import Combination, Unfolding, check_implication
from cpsverify.kernel.parametric.obligations import ObligationVerdict
from cpsverify.lowering.symbolic.evaluator import SymbolicEvaluator
from cpsverify.lowering.symbolic.operators import Operator
from cpsverify.lowering.symbolic.symbols import Symbol, SymbolTable
from cpsverify.model.linear import EQ, LE, LT
from cpsverify.parametric.certificate_codec import decode_certificates, encode_certificates
from cpsverify.parametric.failures import FailureLog
from cpsverify.parametric.runtime.compiled_proof import CompiledProof
from cpsverify.parametric.search import certification
from cpsverify.parametric.search.exploration import Explorer
from cpsverify.parametric.search.farkas_search import SimplexFarkasOracle
from cpsverify.parametric.search.learner import Learner
from cpsverify.parametric.search.progress_strategy import StrategyPlanner
from cpsverify.parametric.search.range_implication import RangeImplicationChecker
from cpsverify.readers.yaml_model import parse_model, read_model
from tests.parametric.helpers import InProcessMonitor
from tests.paths import MODELS

TANK = read_model(MODELS / "tank.yaml")
TANK_REQUESTS = [
    {"fill": fill, "drain": drain, "delay": delay, "level0": level0}
    for fill, drain, delay, level0 in product([0.5, 1, 3], [1, 2, 4], [0.5, 2, 2.5], [1, 0, 11])
]
STOPPING = parse_model("""
    parameters: {p: {default: 1, live: true, range: [-10, 10]}}
    automata:
      a: {variables: [x], start: m, initially: x == 0, jumps: [{from: m, to: n, when: x >= p}],
          modes: {m: {flow: x' == 1, invariant: x <= 2}, n: {flow: x' == 0}}}
    properties: {positive: {always: a.x >= 0}}
""")


def is_tank_safe(fill, drain, delay, level0):
    return 1 <= level0 <= 10 and fill * delay <= 2 and drain * delay <= 4


def assert_no_wrong_go(monitor):
    for params in TANK_REQUESTS:
        outcome = monitor.decide_from_cache(params)
        assert not outcome or outcome.reason != "safe" or is_tank_safe(**params), params


@pytest.fixture(scope="module")
def tank_certificates():
    monitor = InProcessMonitor(TANK)
    for params in TANK_REQUESTS:
        assert (monitor.get_reason(params) == "safe") == is_tank_safe(**params)
    return [proof.certificate for proof in monitor.cache]


def test_stored_certificates_are_checked_without_a_solver(tank_certificates, monkeypatch):
    text = json.dumps(encode_certificates(tank_certificates))
    monkeypatch.delattr(simplex.Tableau, "__init__")
    monitor = InProcessMonitor(TANK)
    for certificate in decode_certificates(json.loads(text)):
        monitor.cache.add_proof(monitor.cache.check_certificate(certificate))
    for params in TANK_REQUESTS:
        assert (monitor.decide_from_cache(params).reason == "safe") == is_tank_safe(**params)


def test_only_the_kernel_constructs_a_proof(tank_certificates):
    with pytest.raises(TypeError, match="only check_certificate"):
        Proof(ObligationVerdict.HOLDS, (), SymbolTable(), tank_certificates[0])
    with pytest.raises(TypeError, match="from the kernel"):
        CompiledProof(tank_certificates[0])


def test_a_certificate_proves_no_other_obligation(tank_certificates):
    cache = InProcessMonitor(TANK).cache
    for certificate, obligation in product(tank_certificates, cache.obligations):
        if obligation.kind is not cache.obligations[certificate.seed.obligation].kind:
            with pytest.raises(CertificateError):
                cache.check_certificate(
                    certificate._replace(seed=certificate.seed._replace(obligation=obligation.index))
                )


def test_mutated_files_give_no_wrong_go(tank_certificates):
    monitor, random, rejection_count = InProcessMonitor(TANK), Random(0), 0
    for certificate in tank_certificates * 40:
        nodes = json.loads(json.dumps(encode_certificates([certificate])))
        index = random.randrange(len(nodes))
        if not isinstance(nodes[index], list):
            nodes[index] = random.choice([None, -1, 0, 1, 2, 3, 0.5, True, "tank.level"])
        elif len(nodes[index]) > 1:
            child = random.randrange(1, len(nodes[index]))
            nodes[index][child : child + 1] = random.choice([[], [random.randrange(index)]])
        rejection_count += 1
        with suppress(ValueError, CertificateError):
            for mutant in decode_certificates(nodes):
                monitor.cache.add_proof(monitor.cache.check_certificate(mutant))
            rejection_count -= 1
    assert rejection_count > 200 and len(monitor.cache) > 10
    assert_no_wrong_go(monitor)


def drop_last_condition(*arguments, simplify=certification.simplify_conditions):
    conditions, inferences = simplify(*arguments)
    return conditions[:-1], inferences


def weaken_conditions(*arguments, simplify=certification.simplify_conditions):
    conditions, inferences = simplify(*arguments)
    return tuple(condition._replace(value=condition.value + 1) for condition in conditions), inferences


def negate_multipliers(*arguments, compute=SimplexFarkasOracle.compute_multipliers):
    return {constraint: -multiplier for constraint, multiplier in compute(*arguments).items()}


FAULTS = {
    "ranges imply everything": (RangeImplicationChecker, "is_implied", lambda *_: True),
    "a condition is dropped": (certification, "simplify_conditions", drop_last_condition),
    "conditions are weakened": (certification, "simplify_conditions", weaken_conditions),
    "no bad state is seen": (Explorer, "_find_counterexample", lambda *_: None),
    "every step is infeasible": (Explorer, "_compute_image", lambda *_: None),
    "multipliers are negated": (SimplexFarkasOracle, "compute_multipliers", negate_multipliers),
    "the search skips its own check": (certification, "check_argument", lambda *_: None),
}


@pytest.mark.parametrize("name", FAULTS)
def test_an_injected_fault_is_logged_and_gives_no_wrong_go(name, monkeypatch, caplog):
    monkeypatch.setattr(*FAULTS[name])
    monitor, failures = InProcessMonitor(TANK), FailureLog()
    monitor.learner = Learner(monitor.cache, on_failure=failures.record_failure)
    for params in TANK_REQUESTS[::10]:
        monitor.decide_with_prover(params, work=300)
    assert failures.rejection_count and "the checker rejected" in caplog.text
    assert_no_wrong_go(monitor)


@pytest.mark.parametrize("strategy", [(), (None,), ((),), ((0,),), ((0, 0),), ((1,),), (None, None)])
def test_no_strategy_hides_a_timelock(strategy, monkeypatch):
    monkeypatch.setattr(StrategyPlanner, "build_strategy", lambda _, location: () if any(location) else strategy)
    monitor = InProcessMonitor(STOPPING)
    monitor.learner = Learner(monitor.cache, on_failure=lambda _: None)
    assert (monitor.get_reason({"p": 1}) == "safe") == (strategy in [((0,),), ((0, 0),)])
    assert monitor.get_reason({"p": 3}) != "safe"


@pytest.fixture
def evaluator():
    """It has the symbol p, in [-10, 10], and the value p = 1."""
    query = InProcessMonitor(STOPPING).query
    evaluator = SymbolicEvaluator(query, (), query.encode_initial_values(), ())
    evaluator.symbols.declare_symbol("p", Symbol(Operator.INPUT, (), -10, 10, source="p"))
    return evaluator


P = make_symbol("p")
POSITIVE, NONNEGATIVE = SignCondition(LT, P), SignCondition(LE, P)


def test_a_guard_cannot_be_derived_from_the_symbol_that_it_guards(evaluator):
    """The reciprocal is nonnegative by its interval, which presumes the guard p > 0."""
    reciprocal = evaluator.apply_unary(Operator.RECIPROCAL, P)
    tested, slack = SignCondition(LT, P - reciprocal), SignCondition(LE, reciprocal)
    check_implication(evaluator, [POSITIVE], {}, [slack])
    with pytest.raises(CertificateError, match="depends on it"):
        check_implication(evaluator, [tested], {POSITIVE: Combination(1, ((1, tested), (1, slack)))}, [])


@pytest.mark.parametrize(
    ("conclusion", "inference"),
    [
        (POSITIVE, Combination(1, ((1, NONNEGATIVE),))),
        (POSITIVE, Combination(1, ((1, POSITIVE),))),
        (POSITIVE, Combination(0, ((1, SignCondition(LT, 1)), (-1, SignCondition(LT, 1))))),
        (SignCondition(EQ, P), Combination(1, ((1, NONNEGATIVE),))),
        (SignCondition(LE, -P), Combination(1, ((-1, NONNEGATIVE),))),
        (SignCondition(LE, P - Fraction(1, 2)), Combination(1, ((1, NONNEGATIVE),))),
        (SignCondition(LE, -make_symbol("largest")), Unfolding("largest")),
        (SignCondition(LE, -make_symbol("largest")), Unfolding("largest", 1)),
        (SignCondition(LE, -make_symbol("largest")), Unfolding("largest", 1, is_increasing=True)),
        (SignCondition(LE, -make_symbol("decay")), Unfolding("decay")),
    ],
)
def test_an_invalid_inference_is_rejected(evaluator, conclusion, inference):
    evaluator.symbols.apply_operator(Operator.MAX, [P, 0], "largest")
    evaluator.symbols.apply_operator(Operator.EXP, [-P], "decay")
    with pytest.raises(CertificateError):
        check_implication(evaluator, [NONNEGATIVE], {conclusion: inference}, [conclusion])
