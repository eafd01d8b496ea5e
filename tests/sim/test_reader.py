import random
from fractions import Fraction

import pytest

from cpsverify.model.errors import InputError
from cpsverify.sim.plant import Plant
from cpsverify.sim.reader import read_scenario
from tests.paths import MODELS, SCENARIOS
from tests.sim.helpers import STORED_DIRECTORY, advance_plant, make_plant, write_scenario


def test_timing_defaults_come_from_the_cycle(tmp_path):
    timing = read_scenario(write_scenario(tmp_path, "")).timing
    assert (timing.cycle, timing.step, timing.deadline, timing.lease) == (1, Fraction(1, 10), 0.5, 1.5)


def test_extending_replaces_names_and_adds_rules(tmp_path):
    path = tmp_path / "hotter.yaml"
    path.write_text(
        f"extends: {STORED_DIRECTORY / 'scenario_v1.yaml'}\nconstants: {{turned_up: 30}}\n"
        f"rules: [{{at: 6, say: Later.}}]"
    )
    plant = Plant(read_scenario(path))
    advance_plant(plant, 6)
    assert plant.get_values("dial")[0] == 30
    assert plant.messages == ["The dial is turned up.", "Later."]


def test_settings_reach_constants_and_fixed_parameters():
    settings = {"walls": [Fraction(1), Fraction(2)], "limit": Fraction(300)}
    plant = Plant(read_scenario(STORED_DIRECTORY / "scenario_v1.yaml", settings))
    assert plant.get_values("walls").tolist() == [1, 2]
    assert plant.fixed_params == {"limit": 300}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"turned_upp": 1}, "did you mean 'turned_up'"),
        ({"power": 1}, "no constant and no fixed parameter"),
        ({"turned_up": "high"}, "not a finite number"),
        ({"turned_up": Fraction(10) ** 399}, "too large"),
        ({"walls": [1, 2, 3]}, "has 3 values; give 2"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(InputError, match=message):
        Plant(read_scenario(STORED_DIRECTORY / "scenario_v1.yaml", settings))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("format: 2", "upgrade cpsverify"),
        ("varaibles: {}", "did you mean 'variables'"),
        ("extends: scenario.yaml", "break the circle"),
        ("extends: missing.yaml", "there is no file"),
        ("step: 0.3", "whole number of steps"),
        ("lease: 1.2", r"cycle \+ deadline = 1.5"),
        ("deadline: 2", "within the cycle"),
        ("speed: 0", "give a number from"),
        ("seed: 1.5", "whole number"),
        ("variables: {'x[i]': 0}", "the index i has no range"),
        ("variables: {time: 0}", "in use already"),
        ("variables: {level: {start: 0, rate: levle}}", "did you mean 'level'"),
        ("variables: {x: {start: 0, rate: 'normal(0, 1)'}}", "a rate cannot be random"),
        ("variables: {x: {start: true, rate: 1}}", "only a number has a rate"),
        ("variables: {x: {start: 1, choices: [on, off]}}", "this is a number; give one of off, on"),
        ("variables: {x: {start: on, choices: [on]}, y: {start: x == up, rate: 1}}", "'up' is not declared"),
        ("derived: {a: b, b: 1}", "'b' is not declared above"),
        ("derived: {a: 1 + true}", "this is a condition; give a number"),
        ("derived: {a: 'sqr(2)'}", "did you mean 'sqrt'"),
        ("derived: {a: 'min(2)'}", "give it at least 2"),
        ("derived: {a: oven.heat}", "only its own names"),
        ("derived: {a: __import__(os)}", "unknown function"),
        ("derived: {a: " + "-" * 200 + "1}", "nested deeper"),
        ("rules: [{set: {x: 1}}]", "'x' is not a variable"),
        ("params: {power: 1}", "power is live"),
        ("properties: {p: {always: true, never: true}}", "exactly one of"),
        ("show: [x]", "no variable or derived value"),
    ],
)
def test_invalid_scenario_error_names_its_line(tmp_path, line, message):
    with pytest.raises(InputError, match=message) as caught:
        make_plant(tmp_path, line)
    assert caught.value.place.line == 4


def test_a_request_must_have_every_live_parameter(tmp_path):
    path = write_scenario(tmp_path, "")
    path.write_text(path.read_text().replace(", power: 1", ""))
    with pytest.raises(InputError, match="lacks the live power"):
        read_scenario(path)


def test_model_file_is_refused_as_a_scenario():
    with pytest.raises(InputError, match="this is a model"):
        read_scenario(MODELS / "tank.yaml")


def test_mutated_scenarios_run_or_are_refused(tmp_path):
    replacement_tokens = [
        "i",
        "0",
        "-1",
        "1e999",
        "x",
        "[",
        "[i]",
        "true",
        "fallback",
        "up",
        "time",
        "",
        "n",
        "[]",
        "{}",
        "~",
    ]
    original = (SCENARIOS / "barrier.yaml").read_text().replace("../models", str(MODELS)).split(" ")
    rng, refused_count = random.Random(1), 0
    for _ in range(80):
        tokens = original.copy()
        tokens[rng.choice([index for index, token in enumerate(tokens) if token])] = rng.choice(replacement_tokens)
        (path := tmp_path / "damaged.yaml").write_text(" ".join(tokens))
        try:
            plant = Plant(read_scenario(path))
            plant.apply_command(plant.propose_command(upset=True).command)
            plant.advance_step()
            plant.find_violations()
        except InputError as error:
            assert error.place
            refused_count += 1
    assert 0 < refused_count < 80
