"""`min_horizon`, and MQTT 5 response topics."""

import json

import pytest
from hypothesis import given, strategies
from paho.mqtt.client import MQTTv5
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from cpsverify.client.mqtt_packets import decode_response_properties
from cpsverify.daemon.process import DaemonProcess
from cpsverify.protocol.codec import select_response_topic
from tests.daemon.plant_client import SAFE_PARAMS, TIMEOUT_SECONDS, UNSAFE_PARAMS, PlantClient, make_request
from tests.paths import MODELS


def test_min_horizon_is_compared_exactly(cli):
    cases = [
        (SAFE_PARAMS, "20", "safe"),
        (SAFE_PARAMS, "20.1", "safe"),
        (SAFE_PARAMS, "null", "safe"),
        (SAFE_PARAMS, "20.100000000000000001", "short_horizon"),
        (SAFE_PARAMS, "1e999999", "short_horizon"),
        (UNSAFE_PARAMS, "30", "unsafe"),
        *((SAFE_PARAMS, text, "invalid") for text in ("-1", '"20"', "true", "NaN", "[]", "1e99999999999999999999")),
    ]
    lines = [make_request("a", params, min_horizon="?").replace('"?"', text) for params, text, _ in cases]
    result = cli("monitor", MODELS / "tank.yaml", "--horizon", "20.1", stdin="\n".join(lines))
    decisions = map(json.loads, result.stdout.splitlines())
    assert [(d["reason"], d["go"]) for d in decisions] == [(reason, reason == "safe") for *_, reason in cases]


@pytest.mark.parametrize(
    "topic",
    [b"cpsverify/v1/other/decision", b"cpsverify/v1/a2/decision", b"site/enable", b"", b"cpsverify/v1/a"]
    + [b"cpsverify/v1/a/" + suffix for suffix in (b"request", b"reset", b"", b"#", b"+/x", b"\0", b"\xff", b"/" * 300)],
)
def test_other_response_topics_are_replaced(topic):
    assert select_response_topic("a", topic) == "cpsverify/v1/a/decision"


@given(strategies.binary(max_size=40))
def test_malformed_properties_give_only_their_own_bytes(properties):
    assert all(field is None or field in properties for field in decode_response_properties(properties))


@pytest.mark.mosquitto
def test_response_topic_is_honoured_within_the_plant_prefix(broker):
    with (
        DaemonProcess(MODELS / "tank.yaml", broker.url) as daemon,
        PlantClient(broker.url, "a", "cpsverify/v1/+/decision/#", protocol=MQTTv5) as plant,
    ):
        topics = []
        for response_topic in ("cpsverify/v1/a/decision/plc7", "cpsverify/v1/b/decision"):
            properties = Properties(PacketTypes.PUBLISH)
            properties.UserProperty = "key", "value"
            properties.MessageExpiryInterval, properties.ContentType = 8, "application/json"
            properties.ResponseTopic, properties.CorrelationData = response_topic, b"\x08\xff"
            plant.client.publish("cpsverify/v1/a/request", make_request("1", min_horizon=1e6), properties=properties)
            message = plant.received.get(timeout=TIMEOUT_SECONDS)
            decision = json.loads(message.payload)
            assert (message.properties.CorrelationData, decision["go"], decision["model"]) == (
                b"\x08\xff",
                True,
                daemon.hash,
            )
            topics.append(message.topic)
    assert topics == ["cpsverify/v1/a/decision/plc7", "cpsverify/v1/a/decision"]
