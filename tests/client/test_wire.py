import json
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest

from cpsverify.client import Endpoint
from cpsverify.model.errors import InputError
from cpsverify.protocol.codec import decode_decision, encode_request, validate_topic_level
from cpsverify.protocol.decision import Decision, Reason


def test_values_are_sent_as_the_decimals_that_they_print_as():
    params = {
        "wide": np.array([0.1, 2.0]),
        "narrow": np.array([0.1], np.float32),
        "one": np.float32(0.1),
        "count": np.int64(3),
        "fraction": Fraction(1, 8),
        "long": Decimal("2.000000000000000001"),
    }
    assert json.loads(encode_request("a", params), parse_float=str)["params"] == {
        "wide": ["0.1", "2.0"],
        "narrow": ["0.1"],
        "one": "0.1",
        "count": 3,
        "fraction": "0.125",
        "long": "2.000000000000000001",
    }


@pytest.mark.parametrize("value", [Fraction(1, 3), object()])
def test_a_value_that_json_cannot_hold_is_refused(value):
    with pytest.raises(InputError):
        encode_request("a", {"x": value})


def test_decision_round_trips_through_json():
    decision = Decision(Reason.UNSAFE, ("p[2]",), "brake", Fraction(3, 10), "hash", 0.5, "why", "a", ("old",))
    assert decode_decision(decision.to_json().encode()) == decision


@pytest.mark.parametrize(
    "payload",
    [
        b'{"id": "a", "go": "true", "reason": "safe"}',
        b'{"id": "a", "go": 1, "reason": "safe"}',
        b'{"id": "a", "go": false, "reason": "safe"}',
        b'{"id": "a", "go": true, "reason": "unsafe"}',
        b'{"id": "a", "go": true, "reason": "from_the_future"}',
        b'{"id": "a", "go": true}',
        b'{"id": "a", "go": true, "reason": "safe", "horizon": 1e999}',
        b'{"id": "\xff", "go": true, "reason": "safe"}',
        b'{"x": ' + b"[" * 100_000,
        b"",
    ],
    ids=range(10),
)
def test_malformed_or_inconsistent_decision_is_no_go(payload):
    assert not decode_decision(payload)


def test_a_missing_horizon_is_not_all_time():
    assert decode_decision(b'{"id": "a", "go": true, "reason": "safe"}').horizon == 0


@pytest.mark.parametrize("name", ["", "a/b", "+", "#", "a\0"])
def test_plant_name_rejects_wildcards_and_separators(name):
    with pytest.raises(InputError, match="cannot name a plant"):
        validate_topic_level(name, "plant")


def test_urls_and_passwords(tmp_path, monkeypatch):
    monkeypatch.setenv("CPSVERIFY_PASSWORD", "from-environment")
    assert str(Endpoint.from_url("mqtts://[::1]")) == "mqtts://[::1]:8883"
    assert Endpoint.from_url("localhost:1884") == Endpoint("localhost", 1884)
    assert Endpoint.from_url("mqtt://ann@localhost").password == "from-environment"
    (file := tmp_path / "password").write_bytes(b"\xef\xbb\xbfs3cret \r\n")
    endpoint = Endpoint.from_url("mqtt://localhost", username="ann", password_file=file)
    assert endpoint.password == "s3cret " and "s3cret" not in f"{endpoint} {endpoint!r}"


@pytest.mark.parametrize(
    "url",
    ["mqtt://ann:s3cret@localhost", "mqtt://ann:s3cret/x@localhost", "http://s3cret", "mqtt://a:s3cret"],
)
def test_a_bad_url_is_refused_without_quoting_it(url):
    with pytest.raises(InputError) as caught:
        Endpoint.from_url(url)
    assert "s3cret" not in str(caught.value)


@pytest.mark.parametrize(
    ("url", "options", "message"),
    [
        ("localhost:8883", {"username": "ann"}, "needs a scheme"),
        ("ann@broker.example", {"allow_cleartext": True}, "needs a scheme"),
        ("mqtt://broker.example", {"username": "ann"}, "--allow-cleartext"),
        ("mqtt://ann@127.0.0.1.example", {}, "--allow-cleartext"),
    ],
)
def test_credentials_are_not_sent_in_cleartext_by_default(url, options, message):
    with pytest.raises(InputError, match=message):
        Endpoint.from_url(url, **options)


def test_cleartext_needs_loopback_or_the_option():
    for url in ("mqtt://127.0.0.2", "mqtt://[::1]", "mqtt://LOCALHOST", "mqtts://broker.example"):
        assert Endpoint.from_url(url, username="ann").username == "ann"
    assert Endpoint.from_url("mqtt://ann@broker.example", allow_cleartext=True).username == "ann"
    assert Endpoint.from_url("broker.example").username is None
    with pytest.raises(InputError, match="unencrypted"):
        Endpoint("broker.example", 1883, username="ann", password="s3cret")


@pytest.mark.parametrize(
    ("command", "path"),
    [("daemon", "models/tank.yaml"), ("run", "scenarios/tank.yaml"), ("bench", "scenarios/tank.yaml")],
)
def test_commands_refuse_credentials_without_a_scheme(cli, command, path):
    result = cli(command, path, "--broker", "ann@127.0.0.1:1")
    assert result.returncode == 2 and "needs a scheme" in result.stderr
    assert "--allow-cleartext" in cli(command, "--help").stdout


def test_certificates_without_tls_are_refused():
    with pytest.raises(InputError, match="mqtts://"):
        Endpoint.from_url("mqtt://localhost", ca_file="ca.pem")
