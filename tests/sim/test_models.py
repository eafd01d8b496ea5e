"""The bundled models and their request streams get the expected verdicts."""

import pytest

import cpsverify
from cpsverify.sim.stream import requests
from tests.paths import MODELS, SCENARIOS
from tests.sim.helpers import SYSTEMS


@pytest.mark.parametrize(
    ("model", "params", "violated_property"),
    [
        ("crossing", {}, None),
        ("crossing", {"n": 1, "delay": "235/26"}, "gate_closed[1]"),
        ("crossing", {"n": 1, "delay": 9.03}, None),
        ("fischer", {"n": 2, "write": 3}, None),
        ("fischer", {"n": 2, "write": 3.001}, "mutex[1,2]"),
        ("platoon", {"grip": 0.2}, "no_collision[2]"),
        ("barrier", {"swing": 3}, "road_closed[1]"),
        ("cascade", {"level": [1, 1, 1.9], "valve": [0.5, 1, 0]}, "no_overflow"),
        ("cascade", {"level": [1, 1, 0.25], "valve": [0.5, 0, 1]}, "not_dry"),
        ("infusion", {"lockout": 120, "bolus": 2}, "no_overdose"),
    ],
)
def test_verdicts(model, params, violated_property):
    result = cpsverify.prove(MODELS / f"{model}.yaml", params)
    assert result.verdict == ("unsafe" if violated_property else "safe")
    assert not violated_property or result[violated_property].verdict == "unsafe"


@pytest.mark.parametrize("model", ["platoon", "barrier", "cascade", "infusion"])
def test_online_model_is_safe_with_default_parameters(model):
    assert cpsverify.bmc(MODELS / f"{model}.yaml").verdict == "safe"


@pytest.mark.parametrize("system", SYSTEMS)
def test_only_the_perturbed_requests_of_a_stream_are_unsafe(system):
    constants = {"n": 2} if system in ("trains", "platoon") else {}
    model = cpsverify.load(MODELS / f"{system}.yaml")
    stream = requests(SCENARIOS / f"{system}.yaml", 2, seed=3, constants=constants, upset=0.5)
    verdicts = sorted(cpsverify.bmc(model, params=params).verdict for params in stream)
    assert verdicts == ["safe", "unsafe"]
