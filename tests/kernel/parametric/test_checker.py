"""The kernel against wrong multipliers, wrong vertices and corrupted invariants."""

from fractions import Fraction

import pytest

from cpsverify.arithmetic.polynomial import evaluate_polynomial, make_parametric_constraint, make_symbol
from cpsverify.arithmetic.sign_condition import SignCondition
from cpsverify.kernel.errors import CertificateError
from cpsverify.kernel.parametric.farkas import ConditionCollector, FarkasCertificate
from cpsverify.kernel.parametric.reachability import InvariantGraph
from cpsverify.model.linear import LE, LT
from cpsverify.parametric.search import prover
from cpsverify.readers.yaml_model import read_model
from cpsverify.util.budget import Budget
from tests.parametric.helpers import InProcessMonitor
from tests.paths import MODELS

P = make_symbol("p")
AT_MOST_P, AT_LEAST_1, ABOVE_1 = (
    make_parametric_constraint({"x": 1}, LE, P),
    make_parametric_constraint({"x": -1}, LE, -1),
    make_parametric_constraint({"x": -1}, LT, -1),
)


class StubOracle:
    def __init__(self, result, sign=1):
        self.find_certificate = self.find_vertex = lambda _: result
        self.get_sign = lambda value: (value > 0) - (value < 0) if isinstance(value, int) else sign


def get_accepted_values(collector):
    """Return the sample values of p that satisfy the conditions of `collector`."""

    def is_satisfied(condition: SignCondition, p):
        value = evaluate_polynomial(condition.value, {"p": p})
        return condition.allows_sign((value > 0) - (value < 0))

    return [
        p for p in (-1, 0, Fraction(1, 2), 1, 2) if all(is_satisfied(recorded, p) for recorded in collector.conditions)
    ]


@pytest.mark.parametrize(
    ("lower", "weights", "strict", "expected"),
    [
        (AT_LEAST_1, (1, 1), None, [-1, 0, Fraction(1, 2)]),
        (ABOVE_1, (1, 1), ABOVE_1, [-1, 0, Fraction(1, 2), 1]),
        (AT_LEAST_1, (1, 1), AT_LEAST_1, [-1, 0, Fraction(1, 2)]),
        (AT_LEAST_1, (P, P), None, [Fraction(1, 2)]),
        (ABOVE_1, (P, P), ABOVE_1, [Fraction(1, 2), 1]),
        (AT_LEAST_1, (P, 1), None, []),
        (AT_LEAST_1, (1, 2), None, []),
        (AT_LEAST_1, (-1, -1), None, []),
        (ABOVE_1, (0, 0), ABOVE_1, []),
    ],
)
def test_multipliers_refute_only_infeasible_values(lower, weights, strict, expected):
    constraints = [AT_MOST_P, lower]
    collector = ConditionCollector(StubOracle(FarkasCertificate(dict(zip(constraints, weights, strict=True)), strict)))
    assert (get_accepted_values(collector) if collector.check_infeasible(constraints) else []) == expected


def test_certificate_with_foreign_constraint_is_rejected():
    assert not ConditionCollector(StubOracle(FarkasCertificate({AT_MOST_P: 1, AT_LEAST_1: 1}))).check_infeasible(
        [AT_MOST_P]
    )


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("tight", [[], [0], [1], [0, 1], [0, 3], [1, 3], [0, 1, 2, 3]])
def test_no_vertex_is_accepted_for_infeasible_constraints(tight, sign):
    collector = ConditionCollector(StubOracle(tight, sign))
    accepted = (
        get_accepted_values(collector)
        if collector.check_feasible([make_parametric_constraint({"x": P}, LE, P * P), AT_MOST_P, ABOVE_1])
        else []
    )
    assert set(accepted) <= {2}


def remove_facts(graph):
    return InvariantGraph([node._replace(constraints=()) for node in graph.nodes], graph.edges)


def add_false_fact(graph):
    false_fact = make_parametric_constraint({"tank.level": 1}, LE, 3)
    return InvariantGraph(
        [node._replace(constraints=(*node.constraints, false_fact)) for node in graph.nodes], graph.edges
    )


def remove_last_edge(graph):
    return InvariantGraph(graph.nodes, dict(list(graph.edges.items())[:-1]))


def redirect_edges(graph):
    return InvariantGraph(graph.nodes, dict.fromkeys(graph.edges, 0))


@pytest.mark.parametrize("corrupt", [remove_facts, add_false_fact, remove_last_edge, redirect_edges])
def test_a_corrupted_invariant_gives_no_proof(monkeypatch, corrupt):
    monitor = InProcessMonitor(read_model(MODELS / "tank.yaml"))
    obligation_index, values = len(monitor.cache.obligations) - 1, monitor.query.encode_initial_values()
    search = prover.Prover(monitor.cache)
    assert search.prove_instance(obligation_index, values, (), Budget()).verdict.name == "HOLDS"
    generalize_trees = prover.generalize_trees
    monkeypatch.setattr(prover, "generalize_trees", lambda *arguments: [*map(corrupt, generalize_trees(*arguments))])
    with pytest.raises(CertificateError, match="not inductive"):
        search.prove_instance(obligation_index, values, (), Budget())
