"""The scenarios of the models with differential equations, decided in the same process."""

import math

import pytest

from cpsverify.sim.plant import Plant
from cpsverify.sim.reader import read_scenario
from tests.parametric.ode.helpers import Decider, write_model
from tests.paths import MODELS, SCENARIOS
from tests.sim.helpers import advance_plant


def run_until_violation(plant, decider=None):
    """Run to the first violation or the end. Return the violated properties, and the first no-go's time and reason."""
    timing, no_go = plant.scenario.timing, None
    while plant.time < timing.duration and not plant.find_violations():
        if no_go is None and plant.time % timing.cycle == 0:
            proposal = plant.propose_command()
            reason = decider.decide(**proposal.params) if decider else "safe"
            if reason == "safe":
                plant.apply_command(proposal.command)
                plant.run_rules()
            else:
                no_go = plant.time, reason
                advance_plant(plant, timing.deadline)
                plant.fallback = True
        advance_plant(plant, timing.step)
    return list(plant.find_violations()), no_go


@pytest.mark.parametrize(
    ("system", "constants", "hazard_time", "violated_property"),
    [
        ("trains_ode", {"n": 4}, 15, "within_authority[4]"),
        ("following", {"n": 2}, 3, "no_collision[2]"),
        ("geofence", {}, 5, "inside"),
        ("boiler", {}, 5, "no_overheat"),
        ("laser_ode", {}, 50, "no_hypoxia"),
    ],
)
def test_fallback_averts_the_hazard(system, constants, hazard_time, violated_property):
    scenario = read_scenario(SCENARIOS / f"{system}_hazard.yaml", constants)
    assert run_until_violation(Plant(scenario)) == ([violated_property], None)
    decider = Decider(MODELS / f"{system}.yaml", learns=system in ("trains_ode", "following"))
    violations, (no_go_time, reason) = run_until_violation(Plant(scenario), decider)
    assert (violations, reason) == ([], "unsafe")
    assert no_go_time >= hazard_time


def test_a_noisy_reading_needs_the_urgent_start_mode(tmp_path):
    request = {"reading": 81.9, "ambient": 20, "power": 1, "setpoint": 80, "is_heating": True}
    assert Decider(MODELS / "boiler.yaml").decide(**request) == "safe"
    text = (MODELS / "boiler.yaml").read_text("utf-8").replace("start: sampled", "start: on")
    decider = Decider(write_model(tmp_path, text))
    outcome, _ = decider.cache.decide_obligations(decider.learn_proofs(request), math.inf).compute_outcome()
    assert outcome.reason == "blocked" and "start in an `urgent: true` mode" in outcome.detail


def test_the_cruise_controller_gets_a_go_only_for_a_target_below_the_limit():
    decider = Decider(MODELS / "cruise_closed_loop.yaml")
    request = {"speed": 22, "cruise_state": "start", "cruise_due": 0, "cruise_force": 0}
    assert [decider.decide(**request, target=target) for target in (25, 27)] == ["safe", "unsafe"]
