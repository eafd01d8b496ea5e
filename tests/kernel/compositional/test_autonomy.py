"""A run may pass a broadcast or a universal guard only if no mode that the other instances can be in prevents it."""

import pytest

from cpsverify.kernel.compositional.autonomy import FamilyCounterexample
from cpsverify.kernel.errors import CertificateError
from cpsverify.readers.yaml_model import parse_model
from tests.parametric.helpers import InProcessMonitor

MODEL = """
    horizon: 10
    parameters:
      n: {{default: 4, live: true, type: int, range: [1, 99]}}
      v: {{default: 1, live: true, size: n, range: [1, 9]}}
      phase: {{default: a, live: true, size: n, choices: [a, b, c]}}
    automata:
      car:
        each: i in 1..n
        variables: [x]
        start: phase[i]
        initially: x == v[i]
        modes: {{a: {{flow: "x' == v[i]", invariant: x <= 20}}, b: {{flow: x' == 0}}, c: {{flow: x' == 0, {c}}}}}
        jumps: [{{from: a, to: {exit}, when: x >= 20}}, {jumps}]
      hub: {{start: a, modes: {{a: {{}}, b: {{}}}}, jumps: [{{from: a, to: b, {link}}}]}}
    properties: {{one: {{each: i in 1..n, never: "car[i].a and hub.b and time >= 5"}}}}
"""
UNIVERSAL = {"c": "", "exit": "b", "jumps": "", "link": "when: 'time >= 5 and all(j in 1..n: not car[j].c)'"}
BROADCAST = UNIVERSAL | {"jumps": "{from: b, to: c, receive: go}", "link": "send: go, when: time <= 1"}


def decide_request(parts, phases):
    """The first car stays in `a` until the horizon, and the others leave it after 3 s."""
    monitor = InProcessMonitor(parse_model(MODEL.format(**parts)))
    params = {"n": len(phases), "v": [1] + [5] * (len(phases) - 1), "phase": list(phases)}
    return monitor, params, monitor.get_reason(params)


@pytest.mark.parametrize("parts", [UNIVERSAL, BROADCAST])
def test_instances_that_move_at_their_own_speeds(parts):
    monitor, _, reason = decide_request(parts, "aab" * 10)
    certificate = next(
        proof.certificate for proof in monitor.cache if isinstance(proof.certificate.argument, FamilyCounterexample)
    )
    assert reason == "unsafe" and certificate.argument.is_coupled
    assert monitor.decide_offline({"n": 3, "v": [1, 5, 5], "phase": list("aab")}).reason == "unsafe"
    argument = certificate.argument
    for corrupted in (
        argument._replace(is_coupled=False),
        argument._replace(strategies=dict([*argument.strategies.items()][:1])),
    ):
        with pytest.raises(CertificateError):
            monitor.cache.check_certificate(certificate._replace(argument=corrupted))


@pytest.mark.parametrize(
    ("parts", "phases", "expected"),
    [
        (UNIVERSAL, "abc", "safe"),
        (UNIVERSAL | {"exit": "c"}, "aab", "safe"),
        (BROADCAST | {"c": "urgent: true"}, "abb", "blocked"),
    ],
)
def test_an_instance_that_prevents_the_run(parts, phases, expected):
    monitor, params, reason = decide_request(parts, phases)
    assert reason == monitor.decide_offline(params).reason == expected
