"""Each simulated plant's trajectory is contained in its model's reachable set.

A plant runs for some cycles, sends a request, applies its command and then gets no further command. Each later state
must be reachable at the same time in the model of that request.
"""

from dataclasses import replace
from fractions import Fraction

import pytest

from cpsverify.api.query import run_engines
from cpsverify.lowering.network import instantiate_template
from cpsverify.model.linear import EQ, LE, make_and, make_constraint
from cpsverify.model.network import TIME, Property
from cpsverify.model.results import PropertyResult, Verdict
from cpsverify.model.settings import Settings
from cpsverify.sim.plant import Plant
from cpsverify.sim.reader import read_scenario
from cpsverify.sim.stream import generate_requests
from cpsverify.util.budget import Budget
from tests.paths import SCENARIOS
from tests.sim.helpers import advance_plant

TOLERANCE = Fraction(1, 10**4)

# By system: the scenario's constants, the cycle counts to start from, the elapsed seconds to check, and the model
# variables of each plant quantity.
CASES = {
    "trains": ({"n": 2}, [1, 40], [2, 5, 12, 30], {"x": ["train[1].x", "train[2].x"]}),
    "tank": ({}, [8], [2, 5, 8, 11], {"level": ["tank.level"]}),
    "laser": ({}, [4, 10], [1, 4, 8], {"o2": ["ventilator.o2"], "spo2": ["patient.spo2"]}),
    "platoon": ({"n": 2}, [40], [1, 5, 15], {"x": ["car[1].x", "car[2].x"]}),
    "barrier": (
        {},
        [30, 140],
        [5, 12, 30],
        {"x": ["train[1].x", "train[2].x"], "angle": ["barrier.angle"]},
    ),
    "cascade": ({}, [80, 100], [2, 10, 20], {"level": ["tanks.upper", "tanks.middle", "tanks.lower"]}),
    "infusion": ({}, [1, 12], [20, 200, 600], {"plasma": ["pump.plasma"]}),
}


def run_until_last_request(system, cycles):
    plant = Plant(read_scenario(SCENARIOS / f"{system}.yaml", CASES[system][0]))
    *_, params = generate_requests(plant, cycles)
    return plant, instantiate_template(plant.scenario.model, params | plant.fixed_params)


def read_model_values(plant, quantities):
    pairs = (zip(names, plant.get_values(quantity), strict=True) for quantity, names in quantities.items())
    return {name: Fraction(f"{value:.6f}") for pair_group in pairs for name, value in pair_group}


def is_reachable(network, elapsed, values):
    """Return whether `values` is reachable at time `elapsed`, or at any time if the model has no horizon."""
    constraints = [] if network.horizon is None else [make_constraint({TIME: 1}, EQ, elapsed)]
    for name, value in values.items():
        constraints += [
            make_constraint({name: 1}, LE, value + TOLERANCE),
            make_constraint({name: -1}, LE, TOLERANCE - value),
        ]
    query_network = replace(
        network, properties=(Property("there", make_and(constraints)),), requires_time_progress=False
    )
    *_, result = (
        event
        for event in run_engines(query_network, Settings(), Budget(None), Settings().jumps)
        if isinstance(event, PropertyResult)
    )
    return result.verdict is Verdict.UNSAFE


@pytest.mark.parametrize(("system", "cycles"), [(name, count) for name, case in CASES.items() for count in case[1]])
def test_plant_states_are_reachable_in_the_model(system, cycles):
    plant, network = run_until_last_request(system, cycles)
    start = plant.time
    for elapsed in CASES[system][2]:
        advance_plant(plant, start + elapsed - plant.time)
        assert is_reachable(network, elapsed, read_model_values(plant, CASES[system][3])), elapsed


@pytest.mark.parametrize("system", CASES)
def test_offset_plant_states_are_unreachable_in_the_model(system):
    plant, network = run_until_last_request(system, 1)
    advance_plant(plant, elapsed := CASES[system][2][0])
    offset_values = {name: value + 40 for name, value in read_model_values(plant, CASES[system][3]).items()}
    assert not is_reachable(network, elapsed, offset_values)
