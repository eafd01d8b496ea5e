"""No proof over views, found or corrupted, gives a go for a size or a value at which the model is not safe."""

import json
from contextlib import suppress
from random import Random

import pytest

from cpsverify.kernel.compositional.arguments import CubeInvariant
from cpsverify.kernel.compositional.autonomy import FamilyCounterexample
from cpsverify.kernel.compositional.cubes import Cover
from cpsverify.kernel.errors import CertificateError
from cpsverify.model.errors import InputError
from cpsverify.parametric.certificate_codec import decode_certificates, encode_certificates
from cpsverify.parametric.search.learner import Learner
from cpsverify.parametric.search.views.backward import BackwardSearch
from cpsverify.parametric.search.views.strategies import FamilyPlanner
from cpsverify.readers.yaml_model import parse_model, read_model
from tests.parametric.helpers import InProcessMonitor
from tests.paths import MODELS

FISCHER = parse_model((MODELS / "fischer.yaml").read_text().replace("{default:", "{live: true, default:"))
JUNCTION = read_model(MODELS / "junction.yaml")
HUB = """
    horizon: 10
    parameters:
      n: {{default: 2, live: true, type: int, range: [1, 99]}}
      w: {{default: 1, live: true, size: n, range: [0, 9]}}
    variables: [s]
    initially: s == 0
    automata:
      p: {{each: i in 1..n, clocks: [t], start: a, modes: {{a: {{{instance_mode}}}, b: {{}}}},
          jumps: [{instance_jumps}]}}
      hub: {{clocks: [t], start: a, modes: {{a: {{{hub_mode}}}, b: {{}}}}, jumps: [{hub_jumps}]}}
    properties: {{one: {{each: i in 1..n, never: "{bad}"}}}}
"""
DEFAULTS = {
    "instance_mode": "",
    "instance_jumps": "{from: a, to: b, event: 'go[i]'}",
    "hub_mode": "",
    "hub_jumps": "{each: i in 1..n, from: [a, b], to: b, event: 'go[i]'}",
    "bad": "p[i].t < 0",
}
LOOP = "{each: i in 1..n, from: a, to: a, event: 'go[i]'}"
# Each case: its parts of HUB, an array `w` at which it is safe, and a longer or different one at which it is not.
CASES = {
    "a counter that four instances overflow": (
        {"instance_jumps": "{from: a, to: b, set: {s: s + 1}}", "bad": "s > 3 and p[i].b"},
        [1, 1, 1],
        [1, 1, 1, 1],
    ),
    "an index that only a fourth instance writes": (
        {"instance_jumps": "{from: a, to: b, set: {s: i}}", "bad": "s > 3 and p[i].a"},
        [1, 1, 1],
        [1, 1, 1, 1],
    ),
    "an invariant that the last instance cannot leave": (
        {"instance_mode": "invariant: t <= 2", "instance_jumps": "{from: a, to: b, event: 'go[i]', when: 't >= w[i]'}"},
        [1, 2, 1],
        [1, 2, 3],
    ),
    "a barrier that the last instance is late for": (
        {
            "instance_jumps": "{from: a, to: b, event: go, when: 't >= w[i]'}",
            "hub_mode": "invariant: t <= 2",
            "hub_jumps": "{from: a, to: b, event: go}",
        },
        [1, 1, 1],
        [1, 1, 3],
    ),
    "two quantifiers that each need a witness": (
        {
            "instance_jumps": "{from: a, to: b, event: 'go[i]', when: 'w[i] > 1'}",
            "hub_mode": "invariant: t <= 2",
            "hub_jumps": LOOP
            + ", {from: a, to: b, when: 'all(j in 1..n: p[j].a)'}, {from: a, to: b, when: 'all(j in 1..n: p[j].b)'}",
        },
        [1, 1],
        [1, 2],
    ),
    "exits that take no time for one instance": (
        {
            "instance_mode": "invariant: 't <= w[i]'",
            "instance_jumps": "{from: a, to: a, event: 'go[i]', set: {t: 0}}",
        },
        [1, 1, 1],
        [1, 1, 0],
    ),
    "a broadcast by another instance": (
        {
            "instance_jumps": "{from: a, to: a, send: e, when: 'w[i] > 5'}, {from: a, to: b, receive: e}",
            "bad": "p[i].b",
        },
        [1, 1, 1],
        [1, 1, 6],
    ),
    "a guard that is undefined for one instance": (
        {"instance_jumps": "{from: a, to: b, event: 'go[i]', when: '1 / w[i] > 0.6'}"},
        [1, 1, 1],
        [1, 2, 0],
    ),
}


def get_reason(monitor, array):
    with suppress(InputError):
        return monitor.get_reason({"n": len(array), "w": array})


@pytest.mark.parametrize("name", CASES)
def test_a_proof_does_not_cover_an_instance_that_differs(name):
    parts, safe, unsafe = CASES[name]
    monitor = InProcessMonitor(parse_model(HUB.format(**DEFAULTS | parts)))
    assert get_reason(monitor, safe) == "safe"
    assert get_reason(monitor, unsafe) != "safe"
    assert monitor.decide_offline({"n": len(unsafe), "w": unsafe}).reason in ("unsafe", "blocked", "invalid")


def test_a_guard_that_differs_between_instances_does_not_fix_their_number():
    parts = {"instance_jumps": "{from: a, to: b, event: 'go[i]', when: 'w[i] > 2'}", "bad": "p[i].b and hub.a"}
    monitor = InProcessMonitor(parse_model(HUB.format(**DEFAULTS | parts)))
    assert get_reason(monitor, [1, 3, 1]) == "safe"
    assert monitor.decide_from_cache({"n": 50, "w": [3, 1] * 25}).reason == "safe"


@pytest.mark.parametrize("exits", [(), (0,), (0, 1), (2, 3), (3, 2, 0), None])
def test_no_strategy_hides_a_timelock_that_takes_two_witnesses(exits, monkeypatch):
    """With three instances, one can be in each mode while every pair of them satisfies one of the two guards."""
    jumps = "{from: a, to: b, when: 'all(j in 1..n: p[j].a)'}, {from: a, to: b, when: 'all(j in 1..n: p[j].b)'}"
    parts = {"hub_mode": "invariant: t <= 2", "hub_jumps": f"{jumps}, {LOOP}"}
    parts["instance_jumps"] = "{from: a, to: b, event: 'go[i]', when: t <= 1}"
    monkeypatch.setattr(FamilyPlanner, "_plan_mode", lambda _, *key: (exits,) * (key == (0, 0)))
    monitor = InProcessMonitor(parse_model(HUB.format(**DEFAULTS | parts)))
    monitor.learner = Learner(monitor.cache, on_failure=lambda _: None)
    assert get_reason(monitor, [1] * 9) is None


def get_certificate(template, request, argument_type, **options):
    monitor = InProcessMonitor(template, **options)
    monitor.decide_with_prover(request)
    *_, proof = (proof for proof in monitor.cache if isinstance(proof.certificate.argument, argument_type))
    return monitor, proof.certificate


@pytest.fixture(scope="module")
def fischer():
    return get_certificate(FISCHER, {"n": 4, "write": 2, "wait": 3}, CubeInvariant)


def test_corrupted_cubes_are_rejected(fischer):
    monitor, certificate = fischer
    argument = certificate.argument
    monitor.cache.check_certificate(certificate)
    corrupted = [argument._replace(bad_covers={}), argument._replace(members=())]
    for index, cube in enumerate(argument.cubes):
        variants = [cube._replace(location=(0,) * len(cube.location))]
        for step, cover in cube.covers.items():
            variants.append(cube._replace(covers={key: cover for key, cover in cube.covers.items() if key != step}))
            for wrong in (Cover(cover.cube, (0, 0)), Cover(None, (1, 1)), Cover(cover.cube, (-1, 1))):
                variants += [cube._replace(covers={**cube.covers, step: wrong})] * (step == max(cube.covers))
        corrupted += [
            argument._replace(cubes=(*argument.cubes[:index], variant, *argument.cubes[index + 1 :]))
            for variant in variants
        ]
    accepted_count = 0
    for each in Random(0).sample(corrupted, 60):
        with suppress(CertificateError):
            monitor.cache.check_certificate(certificate._replace(argument=each))
            accepted_count += 1
    assert accepted_count <= 3  # Three of the covered steps are infeasible too, and need no cover.
    with pytest.raises(CertificateError, match="dropped"):
        monitor.cache.check_certificate(certificate._replace(conditions=()))


def test_mutated_files_give_no_wrong_go(fischer):
    (monitor, certificate), random, rejection_count = fischer, Random(0), 0
    text = json.dumps(encode_certificates([certificate]))
    monitor.cache.check_certificate(*decode_certificates(json.loads(text)))
    for _ in range(120):
        nodes = json.loads(text)
        index = random.randrange(len(nodes))
        if not isinstance(nodes[index], list):
            nodes[index] = random.choice([None, -1, 0, 1, 2, True, "lock", "#a", "#b"])
        elif len(nodes[index]) > 1:
            child = random.randrange(1, len(nodes[index]))
            nodes[index][child : child + 1] = random.choice([[], [random.randrange(index)]])
        try:
            monitor.cache.add_proof(monitor.cache.check_certificate(*decode_certificates(nodes)))
        except ValueError, TypeError, CertificateError:
            rejection_count += 1
    assert rejection_count > 60
    assert monitor.decide_from_cache({"n": 4, "write": 3.01, "wait": 3}) is None


def test_a_search_that_ignores_the_initial_states_is_rejected(monkeypatch):
    monkeypatch.setattr(BackwardSearch, "_test_start_modes", lambda *_: False)
    monitor, failures = InProcessMonitor(FISCHER), []
    monitor.learner = Learner(monitor.cache, on_failure=failures.append)
    assert monitor.get_reason({"n": 9, "write": 4, "wait": 3}) is None
    assert failures and all(failure.is_rejection for failure in failures)


def test_a_counterexample_needs_its_witness_and_instances_that_let_time_pass():
    params = {"pos": [1, -0.7, 3.6, 20, 20], "speed": [1] * 5, "zone_state": "busy"}
    params["phase"] = ["waiting", "waiting", "crossing", "gone", "gone"]
    monitor, certificate = get_certificate(JUNCTION, params, FamilyCounterexample, params={"n": 5})
    argument = certificate.argument
    crossing = {(index, 2): ((0,),) for index, _ in argument.strategies}
    for corrupted in [
        argument._replace(witnesses=()),
        argument._replace(witnesses=(("phase", 1, 1),)),
        argument._replace(strategies=None),
        argument._replace(strategies={}),
        argument._replace(strategies={**argument.strategies, **crossing}),
        argument._replace(bad_disjunct=()),
    ]:
        with pytest.raises(CertificateError):
            monitor.cache.check_certificate(certificate._replace(argument=corrupted))
