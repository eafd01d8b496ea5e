import json
import shutil
from pathlib import Path

import pytest

from cpsverify import load
from cpsverify.daemon.process import DaemonProcess
from cpsverify.readers.parameters import compute_model_hash
from tests.daemon.plant_client import SAFE_PARAMS, UNSAFE_PARAMS, PlantClient, make_request
from tests.paths import MODELS


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    """Written by a real daemon, whose model has since been deleted."""
    directory = tmp_path_factory.mktemp("replay")
    model = shutil.copy(MODELS / "tank.yaml", directory / "tank.yaml")
    options = ["--log", directory / "log.jsonl", "--set", "on_mark=16/3", "--horizon", "100"]
    with DaemonProcess(model, options=options) as daemon, PlantClient(daemon.url) as plant:
        plant.request_decision("go", model=daemon.hash)
        plant.send(make_request("hair", {**SAFE_PARAMS, "delay": "?"}).replace('"?"', "2.000000000000000001"))
        plant.receive_json()
        plant.request_decision("blocked", {**SAFE_PARAMS, "level0": 11})
        plant.request_decision("late", UNSAFE_PARAMS, budget_ms=0)
        plant.request_decision("foreign", model="other")
        plant.send(b'{"id": \xff')
        plant.receive_json()
    model.unlink()
    return directory / "log.jsonl"


def test_log_replays_without_the_model_file_and_gives_exact_counterexamples(cli, log):
    result = cli("replay", log, "--json")
    report = json.loads(result.stdout)
    assert (result.returncode, report["records"], report["agrees"], report["undecided_then"]) == (0, 6, 5, 1)
    entries = {entry["logged"]["id"]: entry for entry in report["entries"]}
    assert float(entries["hair"]["counterexample"]["trace"][-1]["values"]["tank.level"].partition("/")[2]) >= 1e18
    assert entries["blocked"]["counterexample"]["name"] == "keeps_running"
    assert entries["late"]["now"]["reason"] == "unsafe" and "own copy" in report["notes"][0]


def test_changed_decisions_are_reported_and_a_torn_line_is_skipped(cli, log, tmp_path):
    text = log.read_text().replace('false, "reason": "unsafe"', 'true, "reason": "safe"')
    text = text.replace('false, "reason": "blocked"', 'true, "reason": "blocked"')
    (changed := tmp_path / "changed.jsonl").write_text(text[:-20], encoding="utf-8-sig", newline="\r\n")
    result = cli("replay", changed)
    assert result.returncode == 1 and "5 records: 2 agree, 2 disagree" in result.stdout
    assert "logged as safe" in result.stdout and "going_off" in result.stdout and ":6: skipped" in result.stdout


def test_one_request_replays_with_overridden_options(cli, log):
    result = cli("replay", log, "--id", "go", "--model", MODELS / "tank.yaml", "--set", "off_mark=11")
    assert result.returncode == 1 and "now unsafe (in_range)" in result.stdout and "1 records" in result.stdout


def test_the_log_says_what_gave_each_go(log):
    records = [json.loads(line) for line in log.read_text().splitlines()]
    assert [record.get("decided_by") for record in records] == ["proof", None, None, None, None, None]


def test_a_stored_log_of_format_1_still_replays(cli):
    result = cli("replay", Path(__file__).with_name("format1.jsonl"), "--traces", 0)
    assert result.returncode == 0 and "6 records: 5 agree, 0 disagree" in result.stdout


@pytest.mark.parametrize(("text", "expected"), [('{"format": 2}', "upgrade"), ("name: tank", "no line is a record")])
def test_foreign_file_or_later_format_is_bad_input(cli, tmp_path, text, expected):
    (path := tmp_path / "log").write_text(text)
    result = cli("replay", path)
    assert result.returncode == 2 and result.stderr.startswith(f"{path}:1: ") and expected in result.stderr


@pytest.mark.parametrize("kept", [slice(40), slice(-300), slice(40, None)], ids=["head", "most", "tail"])
def test_torn_first_line_loses_only_its_own_record(cli, log, tmp_path, kept):
    first_line, *other_lines = log.read_text().splitlines()
    (torn := tmp_path / "torn.jsonl").write_text("\n".join([first_line[kept], *other_lines]))
    result = cli("replay", torn, "--traces", 0)
    assert result.returncode == 0 and ":1: skipped" in result.stdout and "5 records: 4 agree" in result.stdout


def test_records_without_a_setup_are_undecided_unless_another_file_has_it(cli, tmp_path):
    intact = Path(__file__).with_name("format1.jsonl")
    (torn := tmp_path / "torn.jsonl").write_text(intact.read_text()[40:])
    result = cli("replay", torn)
    assert result.returncode == 3 and "--model" in result.stdout and "5 records: 0 agree" in result.stdout
    result = cli("replay", torn, intact, "--traces", 0)
    assert result.returncode == 0 and "11 records: 9 agree" in result.stdout


HEATER_MODEL = """
name: heater
parameters:
  start: {default: 20, live: true, range: [0, 100]}
horizon: 1
automata:
  room:
    variables: [heat]
    start: idle
    initially: heat == start
    modes: {idle: {flow: "heat' == 1"}}
controllers:
  alarm: {file: ../control/alarm.lus, period: 1, inputs: {heat: room.heat}}
properties:
  cool: {always: room.heat <= 50}
"""


def test_a_closed_loop_log_replays_without_the_controllers_files(cli, tmp_path):
    files = {
        "plant/heater.yaml": HEATER_MODEL,
        "control/alarm.lus": 'include "limits.lus"\n'
        "node alarm(heat: real) returns (hot: bool); let hot = heat > LIMIT; tel",
        "control/limits.lus": "const LIMIT = 40.0;",
    }
    for name, text in files.items():
        (path := tmp_path / "site" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    log_path = tmp_path / "log.jsonl"
    with (
        DaemonProcess(tmp_path / "site/plant/heater.yaml", options=["--log", log_path]) as daemon,
        PlantClient(daemon.url) as plant,
    ):
        state = {"alarm_state": "start", "alarm_due": 0}
        decisions = [plant.request_decision(str(start), {"start": start, **state}) for start in (20, 60)]
    assert [decision["reason"] for decision in decisions] == ["safe", "unsafe"], decisions
    shutil.rmtree(tmp_path / "site")
    result = cli("replay", log_path)
    assert result.returncode == 0 and "2 records: 2 agree" in result.stdout and "  cool: " in result.stdout


def test_a_format_1_log_of_a_model_with_no_property_still_replays(cli, tmp_path):
    (model := tmp_path / "tank.yaml").write_text((MODELS / "tank.yaml").read_text().partition("\nproperties:")[0])
    record = json.loads(Path(__file__).with_name("format1.jsonl").read_text().splitlines()[0])
    record["setup"] = {"path": str(model), "text": model.read_text()}
    record["model"] = record["request"]["model"] = compute_model_hash(load(model).digest, {}, None, ())
    (log_path := tmp_path / "log.jsonl").write_text(json.dumps(record))
    assert "1 records: 1 agree" in cli("replay", log_path).stdout
