import errno
import json
import os
import threading

import pytest

from cpsverify.daemon.log import writer
from cpsverify.daemon.log.records import StoredMonitorConfig, decode_record
from cpsverify.daemon.log.rotation import list_rotated_files
from cpsverify.daemon.log.writer import DecisionLogWriter
from cpsverify.model.errors import InputError, SourceLocation
from cpsverify.protocol.decision import Decision, Reason
from tests.daemon.plant_client import wait_until

CONFIG = StoredMonitorConfig("tank.yaml", "name: tank")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "decisions.jsonl"


def add_record(log, request_id, payload=b"{}"):
    log.add_record("plant", payload, Decision(Reason.SAFE, model="hash", id=str(request_id)))


def read_records(path):
    return [decode_record(line, SourceLocation("")) for line in path.read_bytes().splitlines()]


def read_ids(path):
    return [decoded and decoded[1].id for decoded in read_records(path)]


@pytest.mark.parametrize(
    "payload",
    [b'{"x": 2.000000000000000001, "x": 1e999}', b"null", b'{"x": NaN}', b"", b"[" * 999 + b"]" * 999],
)
def test_request_is_stored_byte_for_byte_in_a_valid_json_line(path, payload):
    with DecisionLogWriter(path, wall_clock=lambda: 0) as log:
        add_record(log, "a", payload)
    assert read_records(path)[0][0].payload == payload
    line = json.loads(path.read_text())
    assert (line["format"], line["model"], line["time"]) == (1, "hash", "1970-01-01T00:00:00.000000+00:00")


def test_line_breaks_in_a_request_do_not_split_its_record(path):
    with DecisionLogWriter(path) as log:
        add_record(log, "a", b'{\r\n"x": 1}\n')
        add_record(log, "b\n", b'"\xff"\n{"format": 1}')
    assert read_ids(path) == ["a", "b\n"]


def test_rotation_loses_nothing_and_each_file_describes_its_model(path):
    with DecisionLogWriter(path, max_bytes=1500) as log:
        log.register_model("hash", CONFIG)
        for index in range(30):
            add_record(log, index)
    files = [file for _, file in sorted(list_rotated_files(path).items())] + [path]
    assert len(files) > 3 and [request_id for file in files for request_id in read_ids(file)] == list(
        map(str, range(30))
    )
    for file in files:
        configs = [record.setup for record, _ in read_records(file)][:3]
        assert configs == [CONFIG, CONFIG, None][: len(configs)]


def test_keep_count_deletes_the_oldest_files(path):
    with DecisionLogWriter(path, max_bytes=1, keep_count=2) as log:
        for index in range(5):
            add_record(log, index)
    assert [read_ids(file) for file in sorted(path.parent.iterdir())] == [["2"], ["3"], ["4"]]


def test_torn_last_line_damages_no_other_record(path):
    with DecisionLogWriter(path) as log:
        add_record(log, "a")
    path.write_bytes(path.read_bytes() + b'{"format": 1, "ti')
    with DecisionLogWriter(path) as log:
        add_record(log, "b")
    assert read_ids(path) == ["a", None, "b"]


def test_writing_resumes_after_the_disk_fills_mid_line(path, monkeypatch):
    free_bytes, write = [1000], os.write

    def write_limited(descriptor, data):
        if free_bytes[0] == 0:
            raise OSError(errno.ENOSPC, "No space left on device")
        free_bytes[0] -= (byte_count := write(descriptor, data[: free_bytes[0]]))
        return byte_count

    monkeypatch.setattr(writer.os, "write", write_limited)
    with DecisionLogWriter(path) as log:
        for index in range(10):
            add_record(log, index)
        wait_until(lambda: log.written_count + log.dropped_count == 10)
        written_count, free_bytes[0] = log.written_count, 1000
        add_record(log, "after")
    assert 0 < written_count == 10 - log.dropped_count < 10
    assert read_ids(path) == [*map(str, range(written_count)), None, "after"]


def test_hung_disk_does_not_block_and_memory_stays_bounded(path, monkeypatch):
    unblock, write = threading.Event(), os.write
    monkeypatch.setattr(writer.os, "write", lambda *args: unblock.wait() and write(*args))
    monkeypatch.setattr(writer, "MAX_PENDING_BYTES", 10_000)
    with DecisionLogWriter(path) as log:
        for index in range(100):
            add_record(log, index)
        assert log.dropped_count > 80
        unblock.set()
    assert len(read_ids(path)) + log.dropped_count == 100


def test_moved_log_is_recreated(path):
    with DecisionLogWriter(path) as log:
        add_record(log, "a")
        wait_until(lambda: log.written_count)
        moved = path.rename(path.with_name("moved"))
        add_record(log, "b")
    assert (read_ids(moved), read_ids(path)) == (["a"], ["b"])


def test_two_daemons_cannot_share_a_file(path):
    with DecisionLogWriter(path), pytest.raises(InputError, match="another daemon"), DecisionLogWriter(path):
        pass


def test_keep_deletes_only_files_that_rotation_named_even_after_a_restart(path):
    with DecisionLogWriter(path) as log:
        add_record(log, "archived")
    foreign_files = {
        "decisions.20270105.jsonl": path.read_bytes(),
        "decisions.270105.jsonl": path.read_bytes(),
        "decisions.000003.jsonl": b"an operator's notes\n",
    }
    for name, content in foreign_files.items():
        path.with_name(name).write_bytes(content)
    for run_index in range(3):
        with DecisionLogWriter(path, max_bytes=1, keep_count=1) as log:
            add_record(log, f"{run_index}a")
            add_record(log, f"{run_index}b")
    assert {name: path.with_name(name).read_bytes() for name in foreign_files} == foreign_files
    log_files = sorted(file for file in path.parent.iterdir() if file.name not in foreign_files)
    assert [(file.name, read_ids(file)) for file in log_files] == [
        ("decisions.000008.jsonl", ["2a"]),
        ("decisions.jsonl", ["2b"]),
    ]


def test_rotation_does_not_replace_a_file_that_took_its_name(path):
    with DecisionLogWriter(path, max_bytes=1) as log:
        (notes := path.with_name("decisions.000001.jsonl")).write_text("notes")
        add_record(log, "a")
        add_record(log, "b")
    assert notes.read_text() == "notes" and read_ids(path.with_name("decisions.000002.jsonl")) == ["a"]


def test_only_a_decision_log_is_appended_to(path):
    with DecisionLogWriter(path) as log:
        path.unlink()
        path.write_text("name: tank\n")
        add_record(log, "a")
    assert log.dropped_count == 1
    with pytest.raises(InputError, match="not a decision log"), DecisionLogWriter(path):
        pass
    assert path.read_text() == "name: tank\n"
