"""The estimator accepts every run of a model, and soon rejects a plant that leaves it."""

import ctypes
import math
import struct
import zlib
from functools import cache
from itertools import islice
from random import Random

import pytest

from cpsverify.conformance.checker import Mismatch, check_request
from cpsverify.model.errors import InputError
from cpsverify.native.translation import get_annotations
from cpsverify.protocol.history import History
from cpsverify.readers.yaml_model import parse_model
from tests.conformance.plants import BELT, ROTOR, SIMULATIONS, STEP, Estimator


@cache
def simulate_run(name, seconds, factor):
    return list(islice(SIMULATIONS[name][1](Random(7), *[factor] * bool(factor)), round(seconds / STEP)))


def find_first_mismatch(name, period_steps, seconds, factor=None, max_age_steps=0):
    """Sample with jitter and gaps. Each parameter is its own reading, which may be old and may repeat."""
    text, run, random = SIMULATIONS[name][0], simulate_run(name, seconds, factor), Random(8)
    estimator, now, start, read_at = Estimator(text), 0, 0, dict.fromkeys(run[0], 0)
    while now < len(run):
        read_at = {key: max(index, now - random.randint(0, max_age_steps)) for key, index in read_at.items()}
        previous_start, start = start, min(read_at.values())
        params = {key: run[index][key] for key, index in read_at.items()}
        if mismatch := estimator.check_sample(params, (start - previous_start) * STEP, (now - start) * STEP):
            return now * STEP, mismatch
        now += round(period_steps * random.uniform(0.8, 1.2)) * random.choice([1, 1, 1, 1, 2])
    return None


@pytest.mark.parametrize(("period_steps", "max_age_steps"), [(10, 0), (50, 0), (600, 0), (50, 20), (20, 150)])
@pytest.mark.parametrize("name", SIMULATIONS)
def test_a_run_of_the_model_gives_no_mismatch(name, period_steps, max_age_steps):
    assert find_first_mismatch(name, period_steps, 20, max_age_steps=max_age_steps) is None


@pytest.mark.parametrize(
    ("name", "factor", "variable", "max_seconds"),
    [
        ("belt", 1.1 * 1.15, "parcel[1].x", 1.2),
        ("belt", 0.9 * 0.85, "parcel[1].x", 1.4),
        ("sawtooth", 1.15, "tank.x", 0.3),
        ("sawtooth", 0.4, "tank.x", 0.3),
        ("pendulum", 1.15, "bob.w", 0.6),
        ("room", 1.15, "room.air", 1.5),
        ("mixer", 1.15, "mixer.x", 1.3),
        ("valve", 1.15, "valve.x", 7),
    ],
)
def test_a_drift_within_the_sensor_error_of_each_cycle_is_detected(name, factor, variable, max_seconds):
    time, mismatch = find_first_mismatch(name, 50, max_seconds, factor)
    assert mismatch.name == variable and time > 0


def test_an_assignment_within_the_window_does_not_blind_the_estimator():
    estimator = Estimator(ROTOR)
    for cycle in range(30):
        assert not estimator.check_sample({"angle": 10.0 * cycle % 100}, 0.1, 0.02)
    assert not estimator.check_sample({"angle": 0.0}, 0.1, 0.02)
    assert not estimator.check_sample({"angle": 10.0}, 0.1, 0.02)
    assert estimator.check_sample({"angle": 30.0}, 0.1, 0.02)


def test_a_constant_drift_is_detected_at_the_earliest_possible_sample():
    estimator = Estimator(BELT)
    # The excess over 2.2 m/s passes the two sensor errors, 0.2 m, after 0.2 / 0.33 s.
    results = [estimator.check_sample({"n": 1, "pos": [0.253 * cycle], "speed": 2}, 0.1) for cycle in range(8)]
    assert [result is not None for result in results] == [False] * 7 + [True]


def test_a_jump_names_the_instance_and_both_intervals():
    estimator = Estimator(BELT)
    estimator.check_sample({"n": 40, "pos": [0.0] * 40, "speed": 2})
    mismatch = estimator.check_sample({"n": 40, "pos": [2.0] * 36 + [5.0] + [2.0] * 3, "speed": 2}, 1)
    assert str(mismatch) == "parcel[37].x is predicted in [1.7, 2.3] after 1 s, but sampled in [4.9, 5.1]"


def test_a_command_counts_from_the_request_before_it_until_the_request_after_it():
    estimator, position = Estimator(BELT), 0.0
    for speed, distance in [(2, 0), (8, 2), (8, 5), (2, 8), (2, 5), (2, 2)]:
        assert not estimator.check_sample({"n": 1, "pos": [position := position + distance], "speed": speed}, 1)
    assert estimator.check_sample({"n": 1, "pos": [position + 5], "speed": 2}, 1)


@pytest.mark.parametrize(("lost_speed", "is_mismatch"), [(2, True), (8, False), (-1, True)])
def test_the_parameters_of_an_unanswered_request_count(lost_speed, is_mismatch):
    estimator, lost = Estimator(BELT), {"n": 1, "pos": [2.0], "speed": lost_speed}
    estimator.check_sample({"n": 1, "pos": [0.0], "speed": 2})
    assert bool(estimator.check_sample({"n": 1, "pos": [10.0], "speed": 2}, 2, unanswered=(lost,))) == is_mismatch


def test_another_size_or_model_starts_a_new_estimate():
    estimator, other = Estimator(BELT), Estimator(BELT + "# edited\n")
    estimator.check_sample({"n": 1, "pos": [0.0], "speed": 2})
    assert not estimator.check_sample({"n": 2, "pos": [50.0, 0.0], "speed": 2}, 0.1)
    other.estimate = estimator.estimate
    assert not other.check_sample({"n": 2, "pos": [0.0, 0.0], "speed": 2}, 0.1)
    assert estimator.check_sample({"n": 2, "pos": [0.0, 0.0], "speed": 2}, 0.1)


def test_a_stable_equation_contracts_over_a_step_longer_than_its_time_constant():
    text = BELT.replace("0.9 * speed <= x' <= 1.1 * speed", "x' == speed * (10 - x)")
    estimator = Estimator(text)
    estimator.check_sample({"n": 1, "pos": [0.0], "speed": 2})
    low, high = estimator.check_sample({"n": 1, "pos": [0.0], "speed": 2}, 2).predicted
    assert low <= 10 - 10.1 * math.exp(-4) and 10 - 9.9 * math.exp(-4) <= high < low + 0.06


@pytest.mark.parametrize(
    "rate",
    [
        "sqrt(speed) * exp(-speed) + log(speed) + 3",
        "speed^-2 + speed^0.5 + (-speed)^3 + 2^speed + 4",
        "max(speed, 1) / min(speed, 3) + abs(1 - speed) + sin(pi * speed / 8) + cos(speed)",
        "sum(k in 1..3: k * speed) + i",
    ],
)
def test_a_rate_is_enclosed_tightly(rate):
    functions = {**vars(math), "speed": 2.0, "i": 1}
    expected = eval(rate.replace("^", "**").replace("k in 1..3: k * speed", "k * 2 for k in (1, 2, 3)"), functions)
    estimator = Estimator(BELT.replace("0.9 * speed <= x' <= 1.1 * speed", f'"x\' == {rate}"'))
    estimator.check_sample({"n": 1, "pos": [0.0], "speed": 2})
    predicted = estimator.check_sample({"n": 1, "pos": [-50.0], "speed": 2}, 1).predicted
    assert predicted == pytest.approx((expected - 0.1, expected + 0.1))


def test_a_corrupt_estimate_is_refused_or_harmless():
    estimator, random, params = Estimator(BELT), Random(3), {"n": 3, "pos": [0.0, 1.0, 2.0], "speed": 2}
    estimator.check_sample(params)
    valid, values = estimator.estimate, estimator.reader.read_values(params)
    for damaged in (valid[:4], valid[:-8], valid[:-1], valid[:20] + b"\xff" + valid[21:]):
        with pytest.raises(InputError, match="corrupt"):
            estimator.checker.check_values(values, History(damaged, 0.1))
    result_types = set()
    for _ in range(500):  # These have a valid checksum.
        numbers = list(struct.unpack(f"{len(valid) // 8 - 1}d", valid[:-8]))
        numbers[random.randrange(len(numbers))] = random.choice([math.nan, math.inf, -math.inf, -1, 2, 1e18, -1e300])
        body = struct.pack(f"{len(numbers)}d", *numbers)[: 8 * random.choice([len(numbers), 6, 9])]
        forged = body + valid[-8:-4]
        forged += zlib.crc32(forged, len(forged) + 4).to_bytes(4, "little")
        try:
            result_types.add(type(estimator.checker.check_values(values, History(forged, 0.1))))
        except InputError:
            result_types.add(InputError)
    assert result_types == {bytes, Mismatch, InputError}


class InterpretedEngine:
    def __init__(self, program):
        self.program = program

    def call_with_words(self, words, _holds_gil):
        remaining_words, arguments = iter(words[1:]), []
        for data_type in list(get_annotations(check_request)[0].values())[1:]:
            word = next(remaining_words)
            item_type = {list[float]: ctypes.c_double, list[int]: ctypes.c_int64}.get(data_type)
            arguments.append((item_type * next(remaining_words)).from_address(word) if item_type else word)
        return check_request(self.program, *arguments)


@pytest.mark.parametrize("name", SIMULATIONS)
def test_compiled_code_agrees_with_the_interpreter(name):
    text, simulate = SIMULATIONS[name]
    compiled, interpreted = Estimator(text), Estimator(text)
    interpreted.checker._engine = InterpretedEngine(interpreted.checker.model.program)
    for params in islice(simulate(Random(1)), 0, 3000, 200):
        assert compiled.check_sample(params, 0.4, 0.01) == interpreted.check_sample(params, 0.4, 0.01)
        assert compiled.estimate == interpreted.estimate


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("measured: [x]", "measured: [xx]", "parcel has no variable 'xx'; did you mean 'x'"),
        ("measured: [x]", "measured: [x, x]", "'x'"),
        ("each: i in 1..n\n", "each: i in 1..n, j in i..n\n", "ranges do not depend on each other"),
    ],
)
def test_an_invalid_declaration_is_refused_at_its_line(old, new, message):
    with pytest.raises(InputError, match=message) as error:
        parse_model(BELT.replace(old, new))
    assert "measured" in error.value.place.text
