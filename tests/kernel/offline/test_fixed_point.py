"""The kernel rejects a wrong fixed point, and so a faulty finite engine gives no `safe`."""

from dataclasses import replace

import pytest

import cpsverify
from cpsverify.engines.finite.bdd.bdd_space import BddStateSpace
from cpsverify.engines.finite.explicit.explicit_space import ExplicitStateSpace
from cpsverify.engines.finite.explicit.state_graph import StateGraph
from cpsverify.kernel.errors import CertificateError
from cpsverify.kernel.offline.fixed_point import check_state_formula, check_state_set
from cpsverify.model.system import Specification, TransitionSystem
from cpsverify.model.terms import Op, Sort, and_, const, eq, ite, make_operation, not_, or_, var
from cpsverify.solvers.bdd.encoding import BddEncoding
from cpsverify.util.budget import Budget

COUNT, TICK = var("count", Sort.INT), var("tick")
NEXT_COUNT = ite(eq(COUNT, const(3)), const(0), make_operation(Op.ADD, COUNT, const(1)))
COUNTER = TransitionSystem(
    "counter", (COUNT,), (TICK,), {COUNT: range(8)}, eq(COUNT, const(0)), {COUNT: ite(TICK, NEXT_COUNT, COUNT)}
)


def check_with_bdds(system, states, invariants, budget):
    encoding = BddEncoding([[TICK], [COUNT]], {COUNT}, system.domains, budget)
    check_state_set(system, encoding, encoding.to_bdd(states), invariants, budget)


def check_counts(check, counts, system=COUNTER):
    check(system, or_(*(eq(COUNT, const(count)) for count in counts)), [not_(eq(COUNT, const(5)))], Budget())


@pytest.mark.parametrize("check", [check_with_bdds, check_state_formula])
def test_only_a_closed_safe_set_with_the_initial_state_is_accepted(check):
    check_counts(check, [0, 1, 2, 3])
    for counts in [], [0, 1, 2], [0, 1, 2, 3, 4], range(8):
        with pytest.raises(CertificateError):
            check_counts(check, counts)


@pytest.mark.parametrize("check", [check_with_bdds, check_state_formula])
@pytest.mark.parametrize("domain", [range(2), range(1, 8)])
def test_inferred_domain_must_contain_every_run(check, domain):
    system = replace(COUNTER, domains={COUNT: domain}, inferred_domains=frozenset([COUNT]))
    with pytest.raises(CertificateError):
        check_counts(check, [0, 1] if 0 in domain else [], system)


@pytest.mark.parametrize("engine", ["bdd", "explicit", "enumerative", "abstraction", "ternary"])
def test_engine_that_loses_successors_proves_nothing(engine, monkeypatch):
    for space_class in BddStateSpace, ExplicitStateSpace:
        monkeypatch.setattr(space_class, "compute_successors", lambda space, *_: space.empty)
    monkeypatch.setattr(StateGraph, "compute_edges", lambda *_: [])
    low, high = var("low"), var("high")
    system = TransitionSystem(
        "shift",
        (low, high),
        init=and_(not_(low), not_(high)),
        updates={low: not_(low), high: low},
        specifications=(Specification("p", "Invariant", not_(high)),),
    )
    (result,) = cpsverify.prove(system, engine=engine).properties
    assert result.verdict == "unknown"
    assert "did not check" in result.note
