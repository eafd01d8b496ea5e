"""Networks round a hub or a shared variable are decided with no product of their instances."""

from collections import Counter
from random import Random

import pytest

from cpsverify.kernel.compositional.arguments import CubeInvariant
from cpsverify.kernel.compositional.autonomy import FamilyCounterexample
from cpsverify.online.seed_file import extend_seed
from cpsverify.online.workers.idle_search import IdleSearch
from cpsverify.parametric.coverage.start_modes import prove_start_modes
from cpsverify.readers.yaml_model import parse_model, read_model
from cpsverify.util.budget import Budget
from tests.parametric.helpers import InProcessMonitor
from tests.parametric.random_hubs import generate_hub_model, generate_hub_request, generate_junction_request
from tests.paths import MODELS


def load_live_model(name):
    return parse_model((MODELS / f"{name}.yaml").read_text().replace("{default:", "{live: true, default:"))


def test_two_proofs_decide_fischer_for_every_size():
    monitor = InProcessMonitor(load_live_model("fischer"))
    assert [monitor.get_reason({"n": 10, "write": write, "wait": 3}) for write in (2, 4)] == ["safe", "unsafe"]
    for n, write, wait in [(2, 3, 3), (5, 3.001, 3), (10, 0, 0), (60, 100, 99), (300, 7, 8)]:
        outcome = monitor.decide_from_cache({"n": n, "write": write, "wait": wait})
        assert (outcome.reason, len(outcome.failed)) == (("safe", 0) if write <= wait else ("unsafe", n * (n - 1) // 2))


def test_a_crossing_whose_controller_tests_all_trains():
    monitor = InProcessMonitor(load_live_model("crossing"))
    params = {"n": 20, "sensor": 1000, "slow": 40, "fast": 52, "delay": 5, "swing": 9}
    assert monitor.get_reason(params) == "safe"
    # The gate is down after delay + 10 s, and a train arrives after 990 / 52 = 19.04 s.
    assert monitor.decide_from_cache(params | {"n": 500, "delay": 9.03}).reason == "safe"
    assert monitor.decide_from_cache(params | {"delay": 9.04}) is None
    assert monitor.get_reason(params | {"delay": 9.04}) == "unsafe"


@pytest.mark.parametrize("size", [12, 100])
def test_one_invariant_covers_every_consistent_state_of_the_junction(size):
    monitor, random = InProcessMonitor(read_model(MODELS / "junction.yaml"), params={"n": size}), Random(0)
    for _ in range(3):
        assert monitor.get_reason(generate_junction_request(random, size)) == "safe"
    assert {monitor.decide_from_cache(generate_junction_request(random, size)).reason for _ in range(50)} == {"safe"}
    assert sum(isinstance(proof.certificate.argument, CubeInvariant) for proof in monitor.cache) <= 3


def warm_up_junction(size):
    monitor = InProcessMonitor(read_model(MODELS / "junction.yaml"), params={"n": size})
    defaults = {"pos": [-10] * size, "speed": [1.5] * size, "phase": ["approaching"] * size, "zone_state": "free"}
    assert monitor.get_reason(defaults) == "safe"
    prove_start_modes(monitor.learner, Budget())
    return monitor, defaults


def test_the_defaults_and_start_modes_cover_every_consistent_state():
    (monitor, _), random = warm_up_junction(6), Random(1)
    outcomes = [monitor.decide_from_cache(generate_junction_request(random, 6)) for _ in range(100)]
    assert {outcome and outcome.reason for outcome in outcomes} == {"safe"}


def test_a_violation_is_found_before_time_progress_is_searched():
    monitor, params = warm_up_junction(6)
    params["phase"][1:3], params["pos"][1:3], params["zone_state"] = ["crossing"] * 2, [1, -0.9], "busy"
    values = monitor.read_values(params)
    steps = monitor.learner.prove_open_instances(monitor.cache.evaluate_obligations(values), values, Budget())
    assert [monitor.cache.obligations[index].names for index in steps] == [("exclusive",)]
    assert monitor.decide_from_cache(params)[:2] == ("unsafe", ("exclusive[2,3]",))


def test_the_idle_search_finds_the_violations_of_a_large_hub():
    monitor = InProcessMonitor(read_model(MODELS / "junction.yaml"), params={"n": 12})
    params = {"pos": [-30] * 12, "speed": [1] * 12, "phase": ["approaching"] * 12, "zone_state": "busy"}
    params["phase"][3], params["pos"][3] = "crossing", 1
    assert monitor.get_reason(params) == "safe"
    params["phase"][8], params["pos"][8] = "crossing", 2
    *_, hub_search = IdleSearch(monitor.learner)._searches
    for _ in range(150):
        if monitor.decide_from_cache(params):
            break
        hub_search.run_step(Budget())
    assert monitor.decide_from_cache(params)[:2] == ("unsafe", ("exclusive[4,9]",))


def test_a_violation_that_needs_a_third_instance():
    monitor = InProcessMonitor(read_model(MODELS / "junction.yaml"), params={"n": 8})
    params = {"pos": [1, -0.7, 3.6, *[20] * 5], "speed": [1] * 8, "zone_state": "busy"}
    params["phase"] = ["waiting", "waiting", "crossing", *["gone"] * 5]
    assert monitor.decide_with_prover(params)[:2] == ("unsafe", ("exclusive[1,2]",))
    # With no vehicle to release it, the zone stays busy.
    params["phase"][2] = "gone"
    assert monitor.get_reason(params) == "safe"


INSIDE = "0 <= vehicle[{}].x <= zone"


@pytest.mark.parametrize(
    "formula",
    [
        f"never: 'any(i in 1..n: {INSIDE.format('i')} and any(j in i+1..n: {INSIDE.format('j')}))'",
        f"always: 'all(i in 1..n: {INSIDE.format('i')} => all(j in 1..n: j == i or not ({INSIDE.format('j')})))'",
        f"never: 'any(i in 1..n: {INSIDE.format('i')} and not all(j in 1..i-1: not ({INSIDE.format('j')})))'",
    ],
)
def test_a_property_with_nested_quantifiers(formula):
    text = (MODELS / "junction.yaml").read_text().partition("  exclusive:")[0] + f"  exclusive: {{{formula}}}"
    monitor, random = InProcessMonitor(parse_model(text), params={"n": 12}), Random(0)
    params = generate_junction_request(random, 12)
    assert monitor.get_reason(params) == "safe"
    params["phase"], params["pos"][:2] = ["waiting"] * 2 + ["gone"] * 10, [1, 2]
    assert monitor.decide_with_prover(params)[:2] == ("unsafe", ("exclusive",))
    seed = [*monitor.cache][-1].seed
    assert len(extend_seed(monitor.cache, seed._replace(instance=seed.instance[:1])).instance) == 2


def test_random_hubs_agree_with_the_offline_engines():
    reasons, arguments = Counter(), Counter()
    for seed in range(6):
        random = Random(seed)
        template = parse_model(generate_hub_model(random))
        monitor = InProcessMonitor(template)
        for params in [generate_hub_request(random, template, sizes=[2]) for _ in range(3)]:
            if outcome := monitor.decide_with_prover(params, work=300):
                assert outcome[:2] == monitor.decide_offline(params)[:2], (seed, params)
                reasons[outcome.reason] += 1
        arguments.update(type(proof.certificate.argument) for proof in monitor.cache)
    assert min(reasons["safe"], reasons["unsafe"], arguments[CubeInvariant], arguments[FamilyCounterexample]) >= 2
