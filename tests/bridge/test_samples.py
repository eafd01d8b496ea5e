"""From the configuration and the sensors' payloads to a request."""

from decimal import Decimal

import pytest

from cpsverify.bridge.config import read_bridge_config
from cpsverify.bridge.samples import SampleStore
from cpsverify.model.errors import InputError

HEADER = "broker: mqtt://127.0.0.1\nplant: a\nperiod: 1\nlease: 3\noutput: {topic: enable}\n"


def make_store(tmp_path, inputs, header=HEADER):
    (path := tmp_path / "bridge.yaml").write_text(f"{header}inputs:\n  {inputs}\n")
    config = read_bridge_config(path)
    return SampleStore(config.inputs, config.timing.lease)


def read_value(tmp_path, options, payload):
    store = make_store(tmp_path, f"x: {{topic: site/x, max_age: 1, {options}}}")
    store.store_message("site/x", payload, 0)
    return store.build_params(0)["x"]


@pytest.mark.parametrize(
    ("options", "payload", "expected"),
    [
        *(
            ("", text, Decimal("21.5"))
            for text in (b"21.5", b'"21.5"', b" +21.50\r\n", b"2.15E1\0", b"\xef\xbb\xbf21.5")
        ),
        ("", b"2.000000000000000001", Decimal("2.000000000000000001")),
        ("", b"ON\n", True),
        ("", b'"false"', False),
        ("scale: 2.5", b"on", Decimal("2.5")),
        ("scale: 0.1, offset: -40", b"613", Decimal("21.3")),
        ("scale: 1/3", b"1", Decimal("0." + "3" * 34)),
        ("clamp: [0, 10]", b"-0.02", 0),
        ("field: a.b", b'{"a": {"b": "7"}, "c": NaN}\n', 7),
        ("field: 'a[1].b'", b'{"a": [0, {"b": true}]}', True),
        ("field: [a.b]", b'{"a.b": 0.1}', Decimal("0.1")),
        ("field: a, scale: 2", b'{"a": [1, 2]}', [2, 4]),
        ("map: {RUN: heating, STOP: idle}", b"run", "heating"),
        ("map: {0: false, 1: true}", b"1", True),
    ],
)
def test_device_payloads_are_read(tmp_path, options, payload, expected):
    value = read_value(tmp_path, options, payload)
    assert value == expected and isinstance(value, bool) == isinstance(expected, bool)


@pytest.mark.parametrize(
    ("options", "payload"),
    [
        *(
            ("", text)
            for text in (b"", b"21,5", b"21.5 C", b"NaN", b"inf", b"null", b"1/2", b"1_0", b"1e999", b"\xff1")
        ),
        *(("", text) for text in (b"unavailable", b'{"a": 1}', b'"1', b"[[1]]", b"1\n2")),
        *(("field: a", text) for text in (b"1", b'{"b": 1}', b'{"a": null}', b'{"a": 1, "a": 2}', b'{"a": NaN}')),
        ("map: {RUN: heating}", b"1"),
        pytest.param("", b"[" * 500_000, id="nested"),
        pytest.param("", b" " * 2**20 + b"1", id="large"),
    ],
)
def test_other_payloads_name_their_topic(tmp_path, options, payload):
    with pytest.raises(InputError, match=r"^site/x: "):
        read_value(tmp_path, options, payload)


@pytest.mark.parametrize(
    "inputs",
    [
        "x: [{topic: a, max_age: 1}, {value: 5}, {topic: b, max_age: 9}]",
        "x[3]: {topic: b, max_age: 9}\n  x[2]: {value: 5}\n  x[1]: {topic: a, max_age: 1}",
    ],
)
def test_arrays_and_sample_ages(tmp_path, inputs):
    store = make_store(tmp_path, inputs)
    store.store_message("a", b"1", 0)
    with pytest.raises(InputError, match="b: no sample"):
        store.build_params(0)
    store.store_message("b", b"2", 1)
    assert (store.build_params(1), store.get_oldest_time(1)) == ({"x": [1, 5, 2]}, 0)
    with pytest.raises(InputError, match=r"a: .*max_age"):
        store.build_params(1.1)
    store.store_message("a", b"1", 4)
    assert store.get_oldest_time(4) == 1
    with pytest.raises(InputError, match=r"b: .*the lease"):
        store.build_params(4.1)


@pytest.mark.parametrize(
    ("header", "inputs", "line", "message"),
    [
        (HEADER, "x: {topic: a}", 7, "no `max_age`"),
        (HEADER, "x: {topic: a/+, max_age: 1}", 7, "no wildcard"),
        (HEADER, "x: {topic: a, max_age: 1, scal: 2}", 7, "did you mean 'scale'"),
        (HEADER, "x: {topic: a, max_age: 1, clamp: [2, 1]}", 7, "not an interval"),
        (HEADER, "x: {topic: a, value: 1}", 7, "unknown key 'topic'"),
        (HEADER, "x[2]: {value: 1}", 7, "not one array"),
        (HEADER, "x: {topic: enable, max_age: 1}", 5, "share a topic"),
        (HEADER.replace("lease: 3", "lease: 1"), "x: 1", 4, "period + deadline"),
        (HEADER.replace("enable", "enable, go: OFF"), "x: 1", 5, "same payload"),
        ("format: 2\n" + HEADER, "x: 1", 1, "upgrade"),
    ],
)
def test_configuration_errors_name_their_line(tmp_path, header, inputs, line, message):
    with pytest.raises(InputError) as error:
        make_store(tmp_path, inputs, header)
    assert message in error.value.message and error.value.place.line == line
