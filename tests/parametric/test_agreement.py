"""Parametric proofs and the offline engines share no search code, and must give the same outcome."""

from collections import Counter
from itertools import islice
from random import Random

import pytest

from cpsverify.lowering.symbolic.query import ParameterBinding
from cpsverify.parametric.coverage.sampling import RequestSampler
from cpsverify.readers.yaml_model import parse_model, read_model
from tests.parametric.helpers import InProcessMonitor
from tests.parametric.random_models import generate_model, generate_request
from tests.paths import MODELS


def test_random_models_agree_with_offline_engines():
    reasons, hit_count = Counter(), 0
    for seed in range(8):
        random = Random(seed)
        template = parse_model(generate_model(random))
        monitor = InProcessMonitor(template)
        for params in [generate_request(random, template) for _ in range(8)]:
            hit_count += monitor.decide_from_cache(params) is not None
            if outcome := monitor.decide_with_prover(params, work=600):
                assert outcome[:2] == monitor.decide_offline(params)[:2], (seed, params)
                reasons[outcome.reason] += 1
    assert min(reasons["safe"], reasons["unsafe"], reasons["blocked"], hit_count) >= 5


@pytest.mark.parametrize("name", ["tank", "trains", "laser", "cascade", "infusion"])
def test_bundled_models_agree_with_offline_engines(name):
    monitor = InProcessMonitor(read_model(MODELS / f"{name}.yaml"))
    query, reasons = monitor.query, set()
    for values in islice(RequestSampler(query, seed=3).iter_requests(), 0, 24, 4):
        params = {name: ParameterBinding(query, values)[name] for name in query.open}
        outcome = monitor.decide_with_prover(params)
        assert outcome[:2] == monitor.decide_offline(params)[:2], params
        reasons.add(outcome.reason)
    assert "safe" in reasons and len(reasons) > 1


def test_collision_of_last_platoon_vehicle_is_found():
    monitor, n = InProcessMonitor(read_model(MODELS / "platoon.yaml")), 12
    params = {
        "n": n,
        "pos": [50.0 * (n - index) for index in range(n)],
        "speed": [8] * n,
        "target": [8] * n,
        "grip": 0.6,
    }
    assert monitor.get_reason(params) == "safe"
    params["pos"][-1] += 37
    assert monitor.decide_with_prover(params).failed == ("no_collision[12]",)


def test_automata_that_share_events():
    monitor = InProcessMonitor(read_model(MODELS / "barrier.yaml"))
    query = monitor.query
    params = {name: query.initial_values[name] for name in query.open}
    assert monitor.get_reason(params) == monitor.decide_from_cache(params | {"speed": [25, 31]}).reason == "safe"
    assert monitor.decide_with_prover(params | {"swing": 2})[:2] == monitor.decide_offline(params | {"swing": 2})[:2]


def test_a_property_that_names_every_writer_of_a_shared_variable():
    text = (MODELS / "fischer.yaml").read_text().replace("{default:", "{live: true, default:")
    monitor = InProcessMonitor(parse_model(text))
    assert monitor.get_reason({"n": 2, "write": 2, "wait": 3}) == "safe"
    assert monitor.decide_from_cache({"n": 2, "write": 2.5, "wait": 2.6}).reason == "safe"
    assert monitor.decide_from_cache({"n": 3, "write": 2, "wait": 3}).reason == "safe"
    assert monitor.get_reason({"n": 2, "write": 3.1, "wait": 3}) == "unsafe"
