"""The invariant checker, on valid and on corrupted certificates."""

from dataclasses import replace

from cpsverify.kernel.errors import CertificateError
from cpsverify.kernel.offline.hybrid_invariant import InductionCertificate, check_invariant
from cpsverify.model.linear import (
    EQ,
    FALSE,
    LE,
    LT,
    TRUE,
    InMode,
    make_and,
    make_constraint,
    make_or,
    negate_formula,
    to_primed,
)
from cpsverify.model.network import TIME, Automaton, Jump, Mode, Network
from cpsverify.semantics.transition_encoding import TransitionEncoding
from cpsverify.util.budget import Budget
from tests.engines.hybrid.interleaving import InterleavingOracle
from tests.engines.hybrid.random_networks import generate_network


def make_upper_bound(name, bound, relation=LE):
    return make_constraint({name: 1}, relation, bound)


def make_strict_lower_bound(name, bound):
    return negate_formula(make_upper_bound(name, bound))


def make_assignment_jump(name, value, **options):
    return Jump(0, 0, update=(make_upper_bound(to_primed(name), value, EQ),), writes=frozenset([name]), **options)


def make_single_mode_network(*jumps, flow=(), urgent=False, discrete="xy", **options):
    automaton = Automaton(
        "a", (Mode("m", flow, urgent=urgent),), jumps, (0,), frozenset({j.label for j in jumps} - {None})
    )
    initially = make_and(make_upper_bound(name, 0, EQ) for name in "xy")
    return Network("test", (automaton,), ("x", "y"), frozenset(discrete), initially, **options)


def is_accepted(network, invariant, bad=FALSE):
    try:
        check_invariant(network, invariant, bad, Budget())
    except CertificateError:
        return False
    return True


def test_each_obligation_can_fail():
    network = make_single_mode_network(make_assignment_jump("x", 3))
    assert is_accepted(network, make_upper_bound("x", 3), make_strict_lower_bound("x", 3))
    assert not is_accepted(network, make_strict_lower_bound("x", 0))
    assert not is_accepted(network, make_upper_bound("x", 3, LT))
    assert not is_accepted(network, make_upper_bound("x", 3), make_strict_lower_bound("x", 2))
    assert not is_accepted(network, FALSE)


def test_invariant_must_be_preserved_by_delays():
    network = make_single_mode_network(flow=(make_upper_bound(to_primed("x"), 1, EQ),), discrete="y")
    assert is_accepted(network, make_constraint({"x": 1, TIME: -1}, EQ, 0))
    assert not is_accepted(network, make_upper_bound("x", 5))
    assert is_accepted(
        replace(network, horizon=5), make_constraint({"x": 1, TIME: -1}, EQ, 0), make_strict_lower_bound("x", 5)
    )
    assert not is_accepted(
        replace(network, horizon=5), make_constraint({"x": 1, TIME: -1}, EQ, 0), make_strict_lower_bound("x", 4)
    )
    assert not is_accepted(make_single_mode_network(discrete="y"), make_upper_bound("x", 0))
    assert is_accepted(make_single_mode_network(discrete="y", urgent=True), make_upper_bound("x", 0))


def test_parallel_jumps_do_not_combine_updates():
    both_zero = make_and(make_upper_bound(name, 0, EQ) for name in "xy")
    network = make_single_mode_network(
        make_assignment_jump("x", 1, guard=both_zero), make_assignment_jump("y", 1, guard=both_zero)
    )
    assert is_accepted(network, make_constraint({"x": 1, "y": 1}, LE, 1))


def test_irrelevant_participant_still_enables_joint_step():
    network = make_single_mode_network(make_assignment_jump("x", 1, label="go"))
    partner = Automaton("b", (Mode("p"), Mode("q")), (Jump(0, 1, "go"),), (0,), frozenset(["go"]))
    assert not is_accepted(replace(network, automata=(*network.automata, partner)), make_upper_bound("x", 0))
    blocked_network = replace(network, automata=(*network.automata, replace(partner, start=(1,))))
    assert is_accepted(blocked_network, make_and([make_upper_bound("x", 0), InMode(1, frozenset([1]))]))


def test_certificate_requires_sufficient_induction_depth():
    shift = (make_constraint({to_primed("x"): 1, "y": -1}, EQ, 0), make_upper_bound(to_primed("y"), 0, EQ))
    network = make_single_mode_network(Jump(0, 0, update=shift, writes=frozenset("xy")), urgent=True)
    assert is_accepted(network, InductionCertificate((), 2), make_strict_lower_bound("x", 0))
    assert not is_accepted(network, InductionCertificate((), 1), make_strict_lower_bound("x", 0))
    assert not is_accepted(
        network,
        InductionCertificate((TransitionEncoding(network).encode_formula(make_strict_lower_bound("y", 0)),), 2),
        make_strict_lower_bound("x", 0),
    )


def test_no_invariant_is_accepted_for_a_reachable_state():
    rejected_count = 0
    for network in map(generate_network, range(25)):
        oracle = InterleavingOracle(network, 2)
        for bad in (prop.bad for prop in network.properties if oracle.is_reachable(prop.bad)):
            for invariant in (
                TRUE,
                negate_formula(bad),
                make_or([network.initially, negate_formula(bad)]),
                InductionCertificate((), 3),
            ):
                assert not is_accepted(network, invariant, bad)
                rejected_count += 1
    assert rejected_count > 30
