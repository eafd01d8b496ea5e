"""The bundled plants stay within their models, and each degraded one is stopped before it breaks a property."""

import json
from dataclasses import replace

import pytest

from cpsverify.readers.yaml_model import read_model
from cpsverify.sim.loop import ClosedLoop, Cycle
from cpsverify.sim.plant import Plant
from cpsverify.sim.reader import read_scenario
from tests.conformance.plants import Estimator
from tests.paths import MODELS, SCENARIOS
from tests.sim.helpers import advance_plant

ONLINE_MODELS = sorted(path.stem for path in MODELS.glob("*.yaml") if read_model(path).cycle)


@pytest.mark.parametrize("name", ONLINE_MODELS)
def test_a_degraded_plant_is_detected_after_it_leaves_the_model_and_before_it_breaks_a_property(name):
    plant = Plant(read_scenario(SCENARIOS / f"{name}_degraded.yaml"))
    estimator, timing = Estimator(plant.scenario.model), plant.scenario.timing
    propose_command, mismatches = plant.propose_command, []

    def check_proposal(**options):
        proposal = propose_command(**options)
        mismatches.append(estimator.check_sample(proposal.params, float(timing.cycle), 0.02))
        return proposal

    plant.propose_command, loop = check_proposal, ClosedLoop(plant)
    detection_time = next(entry.time for entry in loop.run_unguarded() if isinstance(entry, Cycle) and mismatches[-1])
    fault_time = next(event.time for event in loop.record.events if event.kind == "event")
    assert fault_time < loop.record.departure.time <= detection_time and not loop.record.violations
    advance_plant(plant, timing.step)
    plant.fallback = True
    while plant.time < min(timing.duration, detection_time + 100 * timing.step):
        advance_plant(plant, timing.step)
        assert not plant.find_violations()


def test_a_reading_that_misses_the_true_value_is_a_departure():
    scenario = read_scenario(SCENARIOS / "boiler.yaml")
    plant = Plant(replace(scenario, timing=replace(scenario.timing, duration=1)))
    propose_command = plant.propose_command
    plant.propose_command = lambda **options: propose_command(**options)._replace(
        params=propose_command().params | {"reading": 74}
    )
    list((loop := ClosedLoop(plant)).run_unguarded())
    assert loop.record.departure == (0, "boiler.sensor is 75, but read in [73.5, 74.5]")


@pytest.mark.realtime
def test_run_reports_the_departure_and_the_delay(cli):
    summary = json.loads(cli("run", SCENARIOS / "infusion_degraded.yaml", "--json", "--duration", 230).stdout)
    assert summary["fallbacks"][0]["reason"] == "mismatch" and not summary["violated"]
    assert summary["departure"]["time"] == 202 and 8 <= summary["departure"]["detection_delay"] < 13
