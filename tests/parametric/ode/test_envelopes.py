"""Stored proofs for differential equations: against closed forms, and against the compiled enclosures."""

from random import Random

import pytest

from cpsverify.kernel.errors import CertificateError
from cpsverify.kernel.parametric.arguments import Envelopes
from cpsverify.parametric.certificate_codec import decode_certificates, encode_certificates
from tests.parametric.ode.helpers import Decider, write_model
from tests.paths import MODELS

TRAIN = {"n": 1, "pos": [0], "speed": [20], "slope": [0], "silence": [0], "wind": 0}


@pytest.fixture(scope="module")
def following():
    return Decider(MODELS / "following.yaml", learns=True)


def compute_least_gap(leader_speed, follower_speed):
    """The leader brakes at 8 at once; the follower accelerates at 2 for 0.3 s and then brakes at 6."""
    start, top = follower_speed + 0.2, follower_speed + 0.8
    closing = 0.3 * start + 0.09 + top**2 / 12 - max(leader_speed - 0.2, 0) ** 2 / 16
    return 4.5 + 0.6 + max(closing, 0)


@pytest.mark.parametrize("speeds", [(30, 30), (0, 0), (0.1, 40), (40, 0), (40, 33), (2, 1), (12.5, 27)])
def test_the_proof_for_following_is_exact(following, speeds):
    gap = compute_least_gap(*speeds)
    assert following.is_proved(n=2, pos=[gap + 1e-6, 0], speed=list(speeds))
    assert not following.is_proved(n=2, pos=[gap - 1e-6, 0], speed=list(speeds))
    assert following.decide(n=2, pos=[gap - 0.05, 0], speed=list(speeds)) == "unsafe"


def test_the_first_proof_for_following_covers_every_safe_gap():
    """The defaults have large gaps. A proof for those alone would leave close gaps to slower methods."""
    decider = Decider(MODELS / "following.yaml", learns=True)
    assert decider.is_proved(n=2, pos=[500, 0], speed=[20, 20])
    proof_count = len(decider.cache)
    assert decider.is_proved(n=2, pos=[38, 0], speed=[30, 30])
    assert len(decider.cache) == proof_count


def test_a_certificate_is_checked_again_from_its_stored_form(following):
    assert following.is_proved(n=2, pos=[40, 0], speed=[30, 30])
    certificates = [proof.certificate for proof in following.cache if type(proof.certificate.argument) is Envelopes]
    cache = Decider(MODELS / "following.yaml").cache
    for certificate in decode_certificates(encode_certificates(certificates)):
        assert cache.check_certificate(certificate).verdict.name == "HOLDS"
    timed = next(certificate for certificate in certificates if certificate.argument.is_timed)
    for forged in (
        timed._replace(conditions=timed.conditions[:-1]),
        timed._replace(argument=Envelopes(1, False, False)),
    ):
        with pytest.raises(CertificateError):
            cache.check_certificate(forged)


@pytest.mark.parametrize(("wind", "distance"), [(0, 224.0), (-30, 205.04)])
def test_a_braking_curve_with_drag_is_within_one_percent(tmp_path, wind, distance):
    """The distance is the position error plus the integral of v / (0.9 + 0.00005 (v - wind)^2) up to 20.1."""
    text = (MODELS / "trains_ode.yaml").read_text().replace("start: sampled", "start: service")
    trains = Decider(write_model(tmp_path, text), learns=True)
    assert trains.is_proved(**TRAIN | {"wind": wind}, ma=[distance * 1.005])
    assert not trains.is_proved(**TRAIN | {"wind": wind}, ma=[distance - 0.1])


def build_random_vehicle(random):
    """Timed phases with bands of acceleration, braking with drag, and a lag. It may move in either direction."""
    sign = random.choice(["", "-"])
    drag = random.choice(["0", "0.1 * v", "0.02 * (v - 3) * abs(v - 3)", "0.01 * v^2", "0.2 * sqrt(v + 1)"])
    cap = random.choice(["", " and v <= 9"])
    switch = random.choice(["t <= 1", "t <= 1", "v <= 8.5", "x + v^2 / 4 <= 25" if not sign else "t <= 2"])
    least, maximum, extra = random.choice([0.5, 1]), random.choice([1, 2]), random.choice([0, 1])
    return f"""
horizon: 9
parameters:
  n: {{default: 2, type: int}}
  pos: {{size: n, default: 0, live: true}}
  speed: {{size: n, default: 1, live: true, range: [0, 8]}}
  brake: {{size: n, default: 2, live: true, range: [1.5, 5]}}
  limit: {{default: 0, live: true}}
automata:
  car:
    each: i in 1..n
    variables: [x, v, heat]
    clocks: [t]
    start: driving
    initially: pos[i] - 0.1 <= x <= pos[i] + 0.1 and speed[i] <= v <= speed[i] + 0.1 and heat == 20
    modes:
      driving:
        flow: x' == {sign}v and {least} <= v' <= {maximum} and heat' == (25 - heat) / 2
        invariant: v >= 0 and {switch}{cap}
      braking:
        flow: x' == {sign}v and -{extra} <= v' + {drag} + brake[i] <= 0 and heat' == 10 - heat / 4
        invariant: v >= 0
      stopped: {{flow: "x' == 0 and v' == 0 and heat' == 0"}}
    jumps:
      - {{from: driving, to: braking, when: {switch.replace("<=", ">=")}}}
      - {{from: driving, to: braking, when: v >= 9}}
      - {{from: braking, to: stopped, when: v <= 0}}
properties:
  bounded: {{always: "{random.choice(
        [f"{sign}car[1].x", "car[1].heat", "car[1].v", "car[2].x - car[1].x", "car[1].x - car[2].x"]
    )} <= limit"}}
"""  # fmt: skip


@pytest.mark.parametrize("seed", range(3))
def test_no_run_violates_the_least_limit_that_is_proved(tmp_path, seed):
    random = Random(seed)
    path = write_model(tmp_path, build_random_vehicle(random))
    stored, enclosed = Decider(path, learns=True), Decider(path, seconds=0.2)
    for _ in range(2):
        params = {
            name: [round(random.uniform(low, high), 2) for _ in range(2)]
            for name, low, high in (("pos", -3, 3), ("speed", 0, 7), ("brake", 2, 5))
        }
        low, high = -10.0, 90.0
        assert stored.is_proved(**params, limit=high)
        for _ in range(14):
            middle = (low + high) / 2
            low, high = (low, middle) if stored.is_proved(**params, limit=middle) else (middle, high)
        assert enclosed.decide(**params, limit=high) != "unsafe"
