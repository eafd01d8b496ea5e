"""A run in which the other instances act alike is found for any size, and holds only where all can follow."""

import json

import pytest

from cpsverify.kernel.compositional.replicas import ReplicatedRun
from cpsverify.kernel.errors import CertificateError
from cpsverify.parametric.certificate_codec import decode_certificates, encode_certificates
from cpsverify.readers.yaml_model import parse_model
from tests.parametric.helpers import InProcessMonitor

MODEL = """
    horizon: 10
    parameters:
      n: {{default: 2, live: true, type: int, range: [1, 99]}}
      w: {{default: 1, live: true, size: n, range: [0, 20]}}
      phase: {{default: a, live: true, size: n, choices: [a, b, c]}}
    automata:
      p: {{each: i in 1..n, clocks: [t], start: "phase[i]", modes: {{a: {{}}, b: {{{mode}}}, c: {{}}}},
          jumps: [{jumps}]}}
      hub: {{clocks: [t], start: a, modes: {{a: {{}}, b: {{}}}}, jumps: [{hub_jumps}]}}
    properties: {{one: {{each: i in 1..n, never: "{bad}"}}}}
"""
DEFAULTS = {"mode": "", "jumps": "{from: a, to: b}", "hub_jumps": "", "bad": "p[i].b and hub.b"}
BARRIER = {"jumps": "{from: a, to: b, event: go, when: 't >= w[i]'}", "hub_jumps": "{from: a, to: b, event: go}"}
ALL_IN_B = {"hub_jumps": "{from: a, to: b, when: 'all(j in 1..n: p[j].b)'}"}
BROADCAST = {
    "jumps": "{from: a, to: b, receive: go}",
    "hub_jumps": "{from: a, to: a, send: go}, " + ALL_IN_B["hub_jumps"],
}
TIMELOCK = {
    "mode": "invariant: t <= 2",
    "jumps": "{from: b, to: a, when: 'all(j in 1..n: not p[j].c)'}",
    "bad": "p[i].t < 0",
}


def create_monitor(parts):
    return InProcessMonitor(parse_model(MODEL.format(**DEFAULTS | parts)))


def make_request(phases, last_element=1):
    return {"n": len(phases), "w": [1] * (len(phases) - 1) + [last_element], "phase": list(phases)}


def get_replicated_certificates(monitor):
    return [proof.certificate for proof in monitor.cache if isinstance(proof.certificate.argument, ReplicatedRun)]


@pytest.mark.parametrize(
    ("parts", "phases", "reason"),
    [(BARRIER, "a", "unsafe"), (ALL_IN_B, "ab", "unsafe"), (BROADCAST, "ab", "unsafe"), (TIMELOCK, "bc", "blocked")],
)
def test_a_large_family_is_decided_as_a_small_one_is(parts, phases, reason):
    monitor = create_monitor(parts)
    assert monitor.get_reason(make_request(phases * 20)) == reason
    assert monitor.decide_offline(make_request(phases * 2)).reason == reason
    text = json.dumps(encode_certificates(get_replicated_certificates(monitor)))
    assert [monitor.cache.check_certificate(certificate) for certificate in decode_certificates(json.loads(text))]


@pytest.mark.parametrize(
    ("parts", "violating", "safe"),
    [
        (BARRIER, make_request("aaaa"), make_request("aaaa", last_element=11)),
        (BARRIER, make_request("aaaa"), make_request("aaac")),
        (ALL_IN_B, make_request("aaaa"), make_request("aaac")),
        (TIMELOCK, make_request("bcaa"), make_request("baaa")),
    ],
)
def test_a_run_does_not_cover_an_instance_that_cannot_follow(parts, violating, safe):
    monitor = create_monitor(parts)
    assert monitor.get_reason(violating) in ("unsafe", "blocked") and get_replicated_certificates(monitor)
    assert monitor.get_reason(safe) == monitor.decide_offline(safe).reason == "safe"


@pytest.mark.parametrize(
    "parts",
    [
        ALL_IN_B | {"jumps": "{from: a, to: b, when: 'all(j in 1..n: j != i => p[j].a or p[j].c)'}"},
        {"hub_jumps": "{from: a, to: b, when: 'any(j in 1..n: p[j].a and all(k in 1..n: k != j => p[k].b))'}"}
        | {"jumps": "{from: c, to: b}"},
        {"hub_jumps": "{each: i in 1..n, from: a, to: b, when: 'p[i].a and all(k in 1..n: k != i => p[k].b)'}"}
        | {"jumps": "{from: c, to: b}"},
    ],
)
def test_a_guard_that_tells_replicas_apart_gives_no_violation(parts):
    monitor, request = create_monitor(parts), make_request("caaa")
    assert monitor.decide_offline(request).reason == "safe"
    assert monitor.get_reason(request) in ("safe", None)


def test_corrupted_runs_are_rejected():
    monitor = create_monitor(BARRIER)
    monitor.decide_with_prover(make_request("a" * 9))
    (certificate,) = get_replicated_certificates(monitor)
    argument = certificate.argument
    for corrupted in [
        argument._replace(reads_elements=False),
        argument._replace(paths=[path[:-1] for path in argument.paths]),
        argument._replace(members=("p",)),
        argument._replace(witnesses=(("phase", 1, 1),)),
    ]:
        with pytest.raises(CertificateError):
            monitor.cache.check_certificate(certificate._replace(argument=corrupted))


def test_a_family_that_only_a_quantifier_couples_is_proved_for_every_size():
    monitor = create_monitor(ALL_IN_B | {"bad": "p[i].a and hub.b"})
    assert monitor.get_reason(make_request("aab")) == "safe"
    assert monitor.decide_from_cache(make_request("a" * 50 + "b")).reason == "safe"
