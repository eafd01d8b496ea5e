"""Cached proofs are exact at and next to the boundary of the safe region."""

import math
import re
from decimal import Decimal

import numpy as np
import pytest

from cpsverify.readers.yaml_model import parse_model, read_model
from tests.parametric.helpers import InProcessMonitor
from tests.paths import MODELS

TANK = (MODELS / "tank.yaml").read_text()


@pytest.fixture(scope="module")
def trains():
    return InProcessMonitor(read_model(MODELS / "trains.yaml"))


def make_train_request(train_count, authority, speed=17.5):
    """At 17.5 m/s on the level, a train needs exactly 242 m of authority."""
    pos = 700.0 * np.arange(train_count)[::-1] + 0.25
    zero_disturbances = {"slope": np.zeros(train_count), "silence": np.zeros(train_count), "wind": 0}
    return {
        "n": train_count,
        "pos": pos,
        "speed": np.full(train_count, speed),
        "ma": pos + authority,
        **zero_disturbances,
    }


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("scale", ["1", "1e3", "1e9", "1e-9"])
def test_one_ulp_decides_at_any_scale(scale, order):
    def scale_number(number):
        return float(Decimal(number) * Decimal(scale))

    text = re.sub(
        r"(?m)^(  (?:fill|drain):.*default: )\d(.*)\[0.1, 5\]",
        rf"\g<1>{scale_number('1')}\2[0, {scale_number('5')}]",
        TANK,
    )
    text = text.replace("default: 10,", f"default: {scale_number('10')},").replace(
        "default: 5,", f"default: {scale_number('5')},"
    )
    monitor = InProcessMonitor(
        parse_model(text.replace("1 <= tank.level <= 12", f"{scale_number('1')} <= tank.level <= {scale_number('12')}"))
    )
    # 0.8 * 2.5 is 2 as decimals, though not as binary fractions.
    params = {"fill": scale_number("0.8"), "drain": scale_number("1"), "level0": scale_number("1")}
    cases = [(math.nextafter(2.5, 0), "safe"), (2.5, "safe"), (math.nextafter(2.5, 3), "unsafe")][::order]
    for delay, expected in cases * 2:
        assert monitor.get_reason(params | {"delay": delay}) == expected


def test_digits_beyond_float_precision_decide():
    monitor = InProcessMonitor(parse_model(TANK))
    params = {"fill": 1, "drain": 1, "level0": 1}
    assert monitor.get_reason(params | {"delay": 1.5}) == "safe"
    assert monitor.get_reason(params | {"delay": Decimal("2.000000000000000001")}) == "unsafe"
    assert monitor.decide_from_cache(params | {"delay": Decimal("1.999999999999999999")}).reason == "safe"


@pytest.mark.parametrize("n", [3, 2000])
def test_all_trains_on_the_boundary_and_one_past_it(trains, n):
    params = make_train_request(n, 242)
    assert trains.get_reason(params) == "safe"
    params["ma"][1] = math.nextafter(params["ma"][1], 0)
    assert trains.decide_with_prover(params).failed == ("within_authority[2]",)


def test_a_change_of_n_needs_no_new_proof(trains):
    assert trains.get_reason(make_train_request(3, 500)) == "safe"
    assert [trains.decide_from_cache(make_train_request(n, 500)).reason for n in (1, 2, 31, 32, 33, 20_000)] == [
        "safe"
    ] * 6


def test_trains_that_are_already_braking_need_no_exact_arithmetic(trains):
    params = make_train_request(5, 245)
    assert trains.get_reason(params) == "safe"
    floats = trains.read_values(params).floats
    for proofs in (proof_index.get_candidates(floats) for proof_index in trains.cache.proof_indexes):
        assert any(proof.scalar_filter(floats, *[3] * len(proof.seed.instance)) == 0 for proof in proofs)


def test_outcome_does_not_depend_on_earlier_requests(trains):
    first, second = make_train_request(40, 500), make_train_request(40, 500, speed=27)
    first["ma"][[4, 30]] -= 400
    outcomes = [trains.decide_with_prover(params) for params in (first, second, first)]
    assert outcomes[0] == outcomes[2] != outcomes[1]
    assert outcomes[0].failed == ("within_authority[5]", "within_authority[31]")


def test_only_selected_properties_are_checked():
    template, params = read_model(MODELS / "trains.yaml"), make_train_request(3, 500)
    params["ma"][1] -= 400
    assert InProcessMonitor(template, properties=["within_authority[3]"]).get_reason(params) == "safe"
    assert InProcessMonitor(template, properties=["within_authority[2]"]).get_reason(params) == "unsafe"


def test_well_separated_trains_get_a_short_proof():
    monitor = InProcessMonitor(read_model(MODELS / "trains.yaml"))
    assert monitor.get_reason(make_train_request(3, 500)) == "safe"
    assert min(len(proof.conditions) for proof in monitor.cache.proof_indexes[-1]) <= 4
