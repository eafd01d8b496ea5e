"""Path tables share only the lowering with the offline engines, and must give the same verdicts."""

import math
import pickle
from collections import Counter
from contextlib import suppress
from fractions import Fraction
from functools import partial
from random import Random
from time import monotonic

import pytest

from cpsverify.api.execution import run_query
from cpsverify.api.query import build_query
from cpsverify.kernel.errors import CertificateError
from cpsverify.kernel.parametric.checker import Seed
from cpsverify.kernel.parametric.obligations import ObligationKind, ObligationVerdict
from cpsverify.kernel.paths import traversal
from cpsverify.kernel.paths.coefficients import to_float_ends
from cpsverify.lowering.symbolic.query import ParameterBinding
from cpsverify.model.expressions import format_instance_name
from cpsverify.model.settings import Settings
from cpsverify.parametric.coverage.table_strategies import advise_progress
from cpsverify.parametric.coverage.table_totality import prove_totality
from cpsverify.parametric.runtime import path_tables
from cpsverify.parametric.runtime.instances import to_index_tuples
from cpsverify.parametric.runtime.path_tables import WHOLE_NETWORK, CompiledTable, TablePlan
from cpsverify.parametric.runtime.proof_cache import START_KINDS
from cpsverify.readers.yaml_model import parse_model, read_model
from cpsverify.util.budget import Budget, BudgetExceededError
from tests.parametric.helpers import InProcessMonitor
from tests.parametric.random_models import generate_model, generate_request
from tests.paths import MODELS

HOLDS, FAILS, OPEN = ObligationVerdict.HOLDS, ObligationVerdict.FAILS, ObligationVerdict.OPEN

RAMP = """
name: ramp
horizon: 10
parameters:
  start: {default: 0, live: true}
  rate: {default: 1, live: true, range: [0, 1e200]}
  dwell: {default: 1, live: true, range: [1, 5]}
  limit: {default: 5, live: true}
automata:
  ramp:
    variables: [x]
    clocks: [t]
    start: rising
    initially: x == start
    modes:
      rising: {flow: "0 <= x' <= rate", invariant: t <= dwell}
      resting: {flow: x' == 0}
    jumps:
      - {from: rising, to: resting, when: t >= dwell}
properties:
  below: {never: ramp.resting and ramp.x > limit}
"""


def build_table(monitor, values, obligation_index=-1, instance=(), depth=0, is_frozen=False, is_total=False):
    obligation = monitor.cache.obligations[obligation_index]
    return CompiledTable(
        obligation, TablePlan(Seed(obligation.index, instance, ()), depth, is_frozen, is_total), values, advise_progress
    )


def create_decider(text):
    monitor = InProcessMonitor(parse_model(text))
    table = build_table(monitor, monitor.query.encode_initial_values(), is_total=True)
    defaults = {name: monitor.query.initial_values[name] for name in monitor.query.open}
    return lambda **params: table.decide_instance(monitor.read_values(defaults | params), (), math.inf)


def iter_table_verdicts(monitor, values, tables):
    """For each slice, yield `keeps_running` and each property instance with the verdicts on its obligations."""
    for depth, is_frozen in ((0, False), (1, False), (WHOLE_NETWORK, True), (WHOLE_NETWORK, False)):
        verdicts = {}
        for obligation in monitor.cache.obligations:
            instances = to_index_tuples(monitor.cache.enumerators[obligation.index].get_instances(values))
            is_skipped = obligation.kind in START_KINDS or (is_frozen and obligation.cluster)
            for instance in () if is_skipped else instances:
                candidates, verdict = tables.setdefault((obligation.index, depth, is_frozen), []), OPEN
                with suppress(BudgetExceededError, CertificateError):
                    if not (valid := [table for table in candidates if table.guards.holds_at(values, instance)]):
                        valid = [build_table(monitor, values, obligation.index, instance, depth, is_frozen)]
                        candidates += valid
                    verdict = valid[0].decide_instance(values, instance, monotonic() + 0.05)
                name = "keeps_running" if obligation.cluster else format_instance_name(obligation.names[0], instance)
                verdicts.setdefault(name, set()).add(verdict)
        yield from verdicts.items()


def has_valid_start(monitor, values):
    """`keeps_running` also needs the obligations on initial states, which have no tables."""
    return all(
        monitor.learner.learn_proof(obligation.index, values, instance, Budget()).verdict is HOLDS
        for obligation in monitor.cache.obligations
        if obligation.kind is ObligationKind.INITIAL_STATES
        for instance in monitor.cache.enumerators[obligation.index].get_instances(values)
    )


def compare_random_model(seed, request_count):
    random, counts, tables = Random(seed), Counter(), {}
    template = parse_model(generate_model(random))
    monitor = InProcessMonitor(template)
    for params in [generate_request(random, template) for _ in range(request_count)]:
        values = monitor.read_values(params)
        query = build_query(template, Settings(dict(ParameterBinding(monitor.query, values))))
        expected = {entry.name: entry.verdict.value for entry in run_query(query, "prove", Budget(0.5)).properties}
        for name, verdicts in iter_table_verdicts(monitor, values, tables):
            is_confirmed = name == "keeps_running" or expected["keeps_running"] == "safe"
            if verdicts == {HOLDS} and (name != "keeps_running" or has_valid_start(monitor, values)):
                assert expected[name] not in ("unsafe", "blocked"), (seed, params, name)
            elif FAILS in verdicts or (ObligationVerdict.FAILS_IN_SUBNETWORK in verdicts and is_confirmed):
                assert expected[name] != "safe", (seed, params, name)
            else:
                continue
            counts["running" if (name, expected[name]) == ("keeps_running", "safe") else expected[name]] += 1
    return counts


def test_random_models_agree_with_the_offline_engines():
    counts = sum((compare_random_model(seed, 4) for seed in (6, 7, 15, 22, 23, 26, 37, 58)), Counter())
    assert min(counts["safe"], counts["unsafe"], counts["running"], counts["blocked"]) >= 10


@pytest.mark.parametrize("scale", [1, 10**15, Fraction(1, 10**120), 10**150])
def test_a_boundary_is_decided_exactly_at_any_magnitude(scale):
    decide, start, rate = create_decider(RAMP), Fraction(1, 10) * scale, Fraction(7, 100) * scale
    peak, step = start + 3 * rate, Fraction(scale, 10**25)
    verdicts = [
        decide(start=start, rate=rate, dwell=3, limit=peak + offset) for offset in (-scale, -step, 0, step, scale)
    ]
    assert verdicts == [FAILS, FAILS, HOLDS, HOLDS, HOLDS]
    assert create_decider(RAMP.replace("x > limit", "x >= limit"))(start=start, rate=rate, dwell=3, limit=peak) == FAILS


def test_an_irrational_rate_is_rounded_to_the_safe_side():
    decide = create_decider(RAMP.replace("<= rate", "<= sqrt(rate)"))
    root = Fraction(math.isqrt(2 * 10**120), 10**60)
    limits = root - Fraction(1, 10**15), root, root + Fraction(1, 10**15)
    assert [decide(rate=2, limit=limit) for limit in limits] == [FAILS, OPEN, HOLDS]
    assert [decide(rate=4, limit=limit) for limit in (2 - Fraction(1, 10**30), 2)] == [FAILS, HOLDS]


@pytest.mark.parametrize("fault", ["conflict", "multipliers", "solution"])
def test_a_faulty_simplex_changes_no_verdict(monkeypatch, fault):
    random, get_conflict = Random(0), traversal.get_conflict
    monkeypatch.setattr(path_tables, "NativeTraversal", lambda graph: partial(traversal.search_paths, graph))
    if fault == "conflict":
        monkeypatch.setattr(
            traversal, "restore_feasibility", lambda tableau, is_replayed: -1 if is_replayed else tableau.height - 1
        )
    elif fault == "solution":
        monkeypatch.setattr(traversal, "restore_feasibility", lambda *_: -1)
    else:
        monkeypatch.setattr(
            traversal, "get_conflict", lambda *args: [(row, random.uniform(-1, 2)) for row, _ in get_conflict(*args)]
        )
    decide = create_decider(RAMP.replace("x > limit", "x - time > limit"))
    assert [decide(rate=3, dwell=2, limit=limit) for limit in (0, 3.99, 4, 4.01, 9)] == [FAILS, FAILS, *[HOLDS] * 3]


def test_float_ends_enclose_values_outside_the_normal_range():
    ends = to_float_ends([(0, 0, 1), (1, 1, 10**400), (-(10**400), -(10**400), 1), (1, 3, 4)])
    assert list(ends) == [0, 0, -1e-100, 1e-100, -math.inf, math.inf, 0.25, 0.75]


@pytest.mark.parametrize(("low", "is_total"), [(1, True), (0, False)])
def test_a_cycle_is_total_only_if_the_horizon_bounds_it(low, is_total):
    text = RAMP.replace("range: [1, 5]", f"range: [{low}, 5]").replace(
        "when: t >= dwell}", "when: t >= dwell}\n      - {from: resting, to: rising, set: {t: 0}}"
    )
    monitor = InProcessMonitor(parse_model(text))
    assert prove_totality(build_table(monitor, monitor.query.encode_initial_values()), monotonic() + 60) is is_total
    assert create_decider(text)(dwell=low, limit=11) == (HOLDS if is_total else OPEN)


def test_a_table_without_both_verdicts_or_with_irrational_rates_is_not_total():
    platoon = InProcessMonitor(read_model(MODELS / "platoon.yaml"))
    values = platoon.query.encode_initial_values()
    tables = [build_table(platoon, values, -1, (3,), *fields) for fields in ((0, False), (1, True))]
    cascade = InProcessMonitor(read_model(MODELS / "cascade.yaml"))
    tables.append(build_table(cascade, cascade.query.encode_initial_values()))
    assert not any(prove_totality(table, math.inf) for table in tables)
    assert prove_totality(build_table(platoon, values, -1, (2,)), math.inf)


def test_a_pickled_table_gives_the_same_verdicts():
    monitor = InProcessMonitor(parse_model(RAMP))
    table = pickle.loads(pickle.dumps(build_table(monitor, monitor.query.encode_initial_values(), is_total=True)))
    requests = [monitor.read_values({"start": 0, "rate": 2, "dwell": 2, "limit": limit}) for limit in (3.9, 4)]
    assert [table.decide_instance(values, (), math.inf) for values in requests] == [FAILS, HOLDS]


@pytest.mark.parametrize(("relation", "verdict"), [(">", HOLDS), (">=", FAILS)])
@pytest.mark.parametrize("factor", [1, 3])
def test_an_irrational_bound_cancels_against_itself(relation, verdict, factor):
    text = RAMP.replace("invariant: t <= dwell", "invariant: t <= dwell and x <= exp(limit)")
    decide = create_decider(
        text.replace(
            "ramp.x > limit", f"ramp.x + {factor - 1} {relation} exp(limit) + {factor - 1} * (1 + exp(limit) - ramp.x)"
        )
    )
    assert decide(rate=10, limit=1) == verdict
