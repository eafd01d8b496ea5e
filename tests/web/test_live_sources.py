import json
from codecs import BOM_UTF8

import pytest

from cpsverify.client.endpoint import Endpoint
from cpsverify.model.errors import InputError
from cpsverify.web.live.broker_source import BrokerSource
from cpsverify.web.live.inspection import serialize_decision
from cpsverify.web.live.log_source import LogSource
from cpsverify.web.live.store import GO_CODE, REASON_CODES, DecisionStore
from cpsverify.web.live.timelines import summarize_plants
from tests.paths import ROOT
from tests.web.clients import TANK_HASH, make_messages, make_record, write_log


def build_store(decisions, capacity=1000):
    store = DecisionStore(capacity)
    for time, reason in decisions:
        store.append_rows([(time, store.register_plant("tank1"), REASON_CODES[reason], 1.5, 250, 0)])
    return store


def read_log(source):
    while source.read_chunk():
        pass
    return source


def test_timeline_shows_no_gos_silence_and_the_time_before_the_first_decision():
    store = build_store([(2, "safe"), (3, "unsafe"), (4, "timeout"), (5, "safe"), (6, "safe"), (12, "safe")])
    (plant,) = summarize_plants(store, 0, 16, 16, now=13.5)
    assert plant["timeline"] == "  gnuggggsssgg  "
    assert (plant["state"], plant["decision_count"], plant["no_go_count"]) == ("go", 6, 2)
    assert summarize_plants(store, 0, 16, 16, now=15.5)[0]["state"] == "silent"


def test_no_zoom_level_hides_a_no_go():
    store = build_store([(time, "unsafe" if time == 250 else "safe") for time in range(500)])
    assert summarize_plants(store, 0, 500, 1, now=500)[0]["timeline"] == "n"
    assert summarize_plants(store, 250.2, 250.4, 2, now=500)[0]["timeline"] == "nn"


def test_store_is_bounded_and_keeps_its_indices():
    store = build_store([(time, "unsafe" if time % 10 == 0 else "safe") for time in range(200)], capacity=32)
    assert len(store.rows) <= 32
    assert store.get_row(0) is None
    assert store.find_decision("tank1", True, 200, None, None) == store.get_row(190)["time"] == 190
    assert store.find_decision("tank1", True, 200, 190, None) == 180
    assert store.find_decision("tank1", True, 200, None, 180) == 190


def test_broker_source_pairs_decisions_with_requests():
    source = BrokerSource(Endpoint.from_url("mqtt://127.0.0.1:1"))
    request, decision = make_messages("a", 2.5)
    source.handle_message("cpsverify/v1/tank1/request", request)
    source.handle_message("cpsverify/v1/status/request", b"{}")
    source.handle_message("cpsverify/v1/tank1/decision", b"not JSON")
    now = source.store.plants[0].last_request_time
    assert [plant["state"] for plant in summarize_plants(source.store, now - 1, now, 4, now)] == ["unanswered"]
    source.handle_message("cpsverify/v1/tank1/decision", decision.to_json().encode())
    assert ("delay", "2.5") in serialize_decision(source, 0)["params"]
    with pytest.raises(InputError, match="is not known"):
        source.get_model_config(TANK_HASH)


@pytest.mark.parametrize(
    "transform",
    [bytes, lambda data: BOM_UTF8 + data.replace(b"\n", b"\r\n"), bytes.rstrip],
    ids=["plain", "windows", "unterminated"],
)
def test_damaged_log_opens_with_a_message(tmp_path, transform):
    write_log(path := tmp_path / "log.jsonl")
    path.write_bytes(transform(path.read_bytes()))
    source = read_log(LogSource(path))
    assert source.get_status() == (
        "27 decisions",
        False,
        "The log is damaged: skipped 1 of its lines, the first at line 2.",
    )
    assert [source.read_messages(index)[1].id for index in (0, 5, 26)] == ["r0", "r5", "r5"]
    assert source.get_model_config(TANK_HASH).load_template().name == "tank"


def test_log_without_a_line_feed_between_records_is_reported(tmp_path):
    (path := tmp_path / "log.jsonl").write_bytes(2 * make_record(1, "tank1").replace(b"\n", b"\r"))
    assert read_log(LogSource(path)).get_status().problem.startswith("No line is a record")


def test_log_of_format_1_opens_whole():
    path = ROOT / "tests" / "daemon" / "format1.jsonl"
    source = read_log(LogSource(path))
    assert source.get_status()[:2] == (f"{len(path.read_bytes().splitlines())} decisions", True)


def test_log_is_followed_through_a_partial_line_and_a_rotation(tmp_path):
    path, record = tmp_path / "log.jsonl", make_record(1, "tank1")
    path.write_bytes(record + record[:50])
    source = read_log(LogSource(path))
    assert source.get_status() == ("1 decisions, and an incomplete last line", True, "")
    with path.open("ab") as file:
        file.write(record[50:])
    assert read_log(source).get_status() == ("2 decisions", True, "")
    path.rename(tmp_path / "log.000001.jsonl")
    path.write_bytes(make_record(7, "tank1"))
    assert read_log(source).read_messages(2)[1].id == "r7"
    assert source.read_messages(0) is None


def test_go_needs_both_the_flag_and_the_reason(tmp_path):
    record = json.loads(make_record(1, "tank1"))
    record["decision"]["go"], record["request"] = False, ["not a request"]
    (path := tmp_path / "log.jsonl").write_text(json.dumps(record))
    assert read_log(LogSource(path)).store.rows["reason"].tolist() != [GO_CODE]
    assert len(read_log(LogSource(path)).store.rows) == 1
