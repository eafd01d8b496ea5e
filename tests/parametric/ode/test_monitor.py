"""The bundled models with differential equations, through a Monitor."""

import pytest

from cpsverify import Monitor, load, prove
from cpsverify.analysis.sweep.batch import Batch
from tests.paths import MODELS

BOILER = {"reading": 70, "ambient": 20, "power": 1, "setpoint": 80, "is_heating": True}
DRONE = {"px": 0, "py": 0, "ux": 5, "uy": 0, "wx": 2, "wy": 0}
CARS = {"n": 3, "pos": [120, 60, 0], "speed": [30, 30, 30]}
TRAINS = {
    "n": 2, "pos": [2000, 1300], "speed": [20, 21], "ma": [2600, 1850], "slope": [0, 0.005], "silence": [0, 0],
    "wind": 0,
}  # fmt: skip


@pytest.mark.parametrize(
    ("model", "safe", "change", "failed"),
    [
        ("boiler", BOILER, {"power": 3, "setpoint": 90, "is_heating": False}, "no_overheat"),
        ("geofence", DRONE, {"py": -95, "uy": -12}, "inside"),
        ("following", CARS, {"pos": [120, 60, 30]}, "no_collision[3]"),
        ("trains_ode", TRAINS, {"ma": [2200, 1850]}, "within_authority[1]"),
    ],
)
def test_a_safe_request_gets_a_go_and_an_unsafe_one_names_its_property(model, safe, change, failed):
    with Monitor(MODELS / f"{model}.yaml") as monitor:
        assert monitor.check(safe, budget_ms=20_000).decided_by in ("proof", "enclosure")
        decision = monitor.check(safe | change, budget_ms=20_000)
        assert (decision.reason, decision.failed) == ("unsafe", (failed,))
        assert monitor.stats.prover_errors == monitor.stats.rejected_proofs == 0


def test_prove_gives_a_large_network_to_the_stored_proofs():
    positions = [-60 * index for index in range(25)]
    result = prove(load(MODELS / "following.yaml"), params={"n": 25, "pos": positions})
    assert {(entry.verdict, entry.engine) for entry in result.properties} == {("safe", "enclosures")}


def test_a_sweep_separates_safe_from_unsafe_points():
    batch = Batch(load(MODELS / "geofence.yaml"), ["px"])
    outcomes = batch.decide_points({"px": [0, 93, 96, 150]})
    assert [outcome.reason for outcome in outcomes] == ["safe", "safe", "unsafe", "unsafe"]
