"""The checkers reject corrupted traces and proofs, and cvc5 accepts the certificates."""

import cvc5
import pytest

from cpsverify.engines.smt.common import Counterexample, InductionProof
from cpsverify.engines.smt.portfolio import SmtPortfolio
from cpsverify.kernel.errors import CertificateError
from cpsverify.kernel.offline.discrete_trace import certify_violation, replay_discrete_run
from cpsverify.kernel.offline.induction import check_inductive
from cpsverify.model.system import Specification, TransitionSystem
from cpsverify.model.terms import Op, Sort, const, eq, make_operation, not_, var
from cpsverify.readers.lustre import read_lustre
from cpsverify.util.budget import Budget
from tests.paths import MODELS

N, STEP = var("n", Sort.INT), var("step", Sort.INT)
COUNTER = TransitionSystem(
    "counter",
    state=(N,),
    inputs=(STEP,),
    domains={STEP: range(3)},
    init=eq(N, const(0)),
    updates={N: make_operation(Op.ADD, N, STEP)},
    constraints=(not_(eq(N, const(1))),),
)
NOT_FOUR = Specification("not_four", "Invariant", not_(eq(N, const(4))))


def make_run(*pairs):
    return [{N: n, STEP: step} for n, step in pairs]


def test_valid_run_replays():
    assert len(certify_violation(COUNTER, NOT_FOUR, make_run((0, 2), (2, 2), (4, 0)), "").trace) == 3
    assert len(replay_discrete_run(COUNTER, make_run((0, 2), (2, 0)), loop=1)) == 2


@pytest.mark.parametrize(
    "pairs",
    [
        [],
        [(2, 2), (4, 0)],
        [(0, 2), (4, 0)],
        [(0, 4), (4, 0)],
        [(0, 1), (1, 1), (2, 2), (4, 0)],
        [(0, 2), (2, 2)],
        [(0, 2.0), (2, 2), (4, 0)],
    ],
)
def test_invalid_run_is_rejected(pairs):
    with pytest.raises(CertificateError):
        certify_violation(COUNTER, NOT_FOUR, make_run(*pairs), "")


def test_unclosed_loop_is_rejected():
    with pytest.raises(CertificateError):
        replay_discrete_run(COUNTER, make_run((0, 2), (2, 2)), loop=0)


def test_invariants_are_rechecked():
    non_negative, not_minus_one = make_operation(Op.LE, const(0), N), not_(eq(N, const(-1)))
    check_inductive(COUNTER, [non_negative, not_minus_one], 1, Budget())
    false_initially, false_later = make_operation(Op.LT, const(0), N), make_operation(Op.LE, N, const(7))
    for invariant, depth in [
        (not_minus_one, 3),
        (non_negative, 0),
        (non_negative, -1),
        (false_initially, 1),
        (false_later, 2),
    ]:
        with pytest.raises(CertificateError):
            check_inductive(COUNTER, [invariant], depth, Budget())


@pytest.mark.parametrize(
    "invalid_result",
    [
        InductionProof((NOT_FOUR.formula,), (), 1, "faulty"),
        Counterexample(NOT_FOUR.formula, make_run((0, 0)), "faulty"),
    ],
)
def test_portfolio_rejects_invalid_engine_results(invalid_result):
    portfolio = SmtPortfolio(COUNTER, [NOT_FOUR.formula], Budget())
    with pytest.raises(CertificateError):
        list(portfolio.run_engine(lambda *_: iter([invalid_result])))
    assert portfolio.goal_set.open_goals == [NOT_FOUR.formula]


def run_cvc5(script):
    solver = cvc5.Solver(cvc5.TermManager())
    parser = cvc5.InputParser(solver)
    parser.setStringInput(cvc5.InputLanguage.SMT_LIB_2_6, script, "certificate")
    solver.setOption("incremental", "true")
    answers = []
    while not (command := parser.nextCommand()).isNull():
        answers += command.invoke(solver, parser.getSymbolManager()).split()
    return answers


@pytest.mark.parametrize("engine", ["auto", "pdr"])
def test_cvc5_accepts_certificates(check_program, engine):
    for result in check_program(read_lustre(MODELS / "counters.lus"), certificate=True, engine=engine).values():
        assert set(run_cvc5(result.certificate)) == {"unsat"}
