import json
import subprocess
import sys

from tests.daemon.plant_client import SAFE_PARAMS, make_request
from tests.paths import MODELS

TRAINS = {
    "n": 2,
    "pos": [2000, 1300],
    "speed": [20, 21],
    "ma": [2600, 1850],
    "slope": [0, 0],
    "silence": [0, 0],
    "wind": 0,
}


def test_each_invalid_request_is_diagnosed_and_the_next_is_served(cli):
    def make_changed_request(**changes):
        return make_request("bad", {name: value for name, value in {**TRAINS, **changes}.items() if value != ...})

    expected_details = {
        make_changed_request(wind=float("nan")): "wind",
        make_changed_request(speed=[20, float("inf")]): "speed",
        make_changed_request(wind=True): "wind",
        make_changed_request(silence=[0, False]): "silence",
        make_changed_request(wind="3"): "wind",
        make_changed_request(wind=None): "wind",
        make_changed_request(wind=...): "wind",
        make_changed_request(wnid=0): "wnid",
        make_changed_request(length=1): "length",
        make_changed_request(wind=31): "wind",
        make_changed_request(pos=[2000]): "pos",
        make_changed_request(pos=[[2000], [1300]]): "pos",
        make_changed_request(n=2.5): "n",
        make_changed_request().replace('"wind": 0', '"wind": 0, "wind": 0'): "'wind' is a duplicate",
        make_changed_request().replace('"wind": 0', '"wind": 30.000000000000000001'): "wind",
        make_changed_request().replace('"wind": 0', '"wind": 1e-99999999'): "wind",
        make_changed_request()[:-1]: "not valid JSON",
    }
    lines = "".join(f"{bad}\n{make_request('good', TRAINS)}\n" for bad in expected_details)
    result = cli("monitor", MODELS / "trains.yaml", stdin=lines)
    decisions = [json.loads(line) for line in result.stdout.splitlines()]
    assert result.returncode == 0 and "ready" in result.stderr
    for expected_detail, bad, good in zip(expected_details.values(), decisions[::2], decisions[1::2], strict=True):
        assert (bad["go"], bad["reason"], bad["fallback"]) == (False, "invalid", "emergency_brake"), bad
        assert expected_detail in bad["detail"] and bad["id"] == (None if "JSON" in expected_detail else "bad")
        assert (good["id"], good["go"], good["horizon"]) == ("good", True, 60)


def test_interactive_session_with_exact_decimals_hashes_and_budgets(tmp_path):
    command = [
        sys.executable,
        "-m",
        "cpsverify",
        "monitor",
        MODELS / "tank.yaml",
        "--proofs",
        tmp_path / "proofs",
    ]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as monitor:

        def request_decision(line):
            print(line, file=monitor.stdin, flush=True)
            return json.loads(monitor.stdout.readline())

        def get_reason_for_delay(text):
            return request_decision(make_request("a", {**SAFE_PARAMS, "delay": "?"}).replace('"?"', text))["reason"]

        verdicts = [
            get_reason_for_delay(text) for text in ("2", "2.000000000000000001", "1.999999999999999999", "20e-1")
        ]
        assert verdicts == ["safe", "unsafe", "safe", "safe"]
        assert request_decision(make_request("a", {**SAFE_PARAMS, "level0": 10.01}))["reason"] == "blocked"
        assert request_decision(make_request("a", budget_ms=0))["reason"] == "timeout"
        rejection = request_decision(make_request("a", model="other"))
        assert (
            rejection["reason"] == "wrong_model" and request_decision(make_request("a", model=rejection["model"]))["go"]
        )
        monitor.terminate()
    assert monitor.returncode == 0 and (tmp_path / "proofs").exists()
