"""The kernel rejects runs that do not exist, and verdicts that it has not concluded."""

from fractions import Fraction

import pytest

from cpsverify import PropertyResult, Verdict
from cpsverify.engines.ode.advisor import WitnessAdvisor
from cpsverify.kernel.ode.checker import FlowpipeChecker
from cpsverify.kernel.ode.decomposition import Decomposition
from cpsverify.kernel.ode.systems import TIME_TERM
from cpsverify.kernel.ode.witnesses import DelayStep, JumpStep, Witness, WitnessError, check_violation, list_starts
from cpsverify.lowering.network import instantiate_template
from cpsverify.model.real_terms import to_term
from cpsverify.util.budget import Budget
from tests.engines.ode.plants import build_model

MODES = {"rising": ("0.5 <= x' - x <= 1", "x <= 4"), "falling": "x' == -x"}
NETWORK = instantiate_template(
    build_model("x", "1 <= x <= 2", MODES, [("rising", "falling", "x >= 3")], 2, low="x < 4")
)
X = to_term("plant.x")


def replay(*steps, start=1):
    """A step is "jump", or the input and the boundary of a delay."""
    (system,) = Decomposition(NETWORK).systems
    witness = Witness(list_starts(system)[0], [Fraction(start)], WitnessAdvisor(system, 0), Budget())
    for step in steps:
        if step == "jump":
            witness.apply_jump(JumpStep([Fraction(0)], witness.location.transitions[0]))
        else:
            witness.apply_delay(DelayStep(list(map(Fraction, step[0])), step[1], Fraction(step[2]), 1))
    return witness


def test_only_a_run_into_the_bad_set_is_a_violation():
    bad = NETWORK.properties[0].bad
    assert check_violation(bad, [replay(([1], X, 4))], [])
    assert not check_violation(bad, [replay(([1], X, "3.999999"))], [])
    assert not check_violation(bad, [replay(([1], X, 4))], [replay(([1], X, 3))])


@pytest.mark.parametrize(
    ("steps", "start", "message"),
    [
        ([([1], X, "4.001")], 1, "invariant"),
        ([([1], TIME_TERM, 1)], 1, "invariant"),
        ([([1], X, "2.999"), "jump"], 1, "guard"),
        ([([1], X, 3), "jump", ([], TIME_TERM, "2.001")], 1, "invariant"),
        ([([1], X, "1.5")], 1, "start of the delay"),
        ([(["1.01"], X, 4)], 1, "input"),
        ([], "1.01", "input"),
    ],
)
def test_a_corrupted_run_is_rejected(steps, start, message):
    with pytest.raises(WitnessError, match=message):
        replay(*steps, start=start)


@pytest.mark.parametrize("name", ["low", "keeps_running"])
@pytest.mark.parametrize("verdict", [Verdict.SAFE, Verdict.BOUNDED])
def test_a_verdict_without_a_search_is_rejected(name, verdict):
    checker = FlowpipeChecker(NETWORK)
    prover = checker.create_prover(0, None)
    assert prover.check_property("low", 10) is None
    assert prover.check_progress({}, Budget()) is None
    assert checker.confirm_result(PropertyResult(name, verdict)).verdict is Verdict.UNKNOWN
