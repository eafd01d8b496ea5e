"""Tests at start-up whether the broker lets the daemon publish decisions."""

import os

from cpsverify.client.mqtt_client import MqttClient
from cpsverify.model.errors import InputError
from cpsverify.protocol.codec import get_decision_topic
from cpsverify.protocol.decision import Decision, Reason


async def check_decision_access(client: MqttClient, plants: frozenset[str], model_hash: str) -> None:
    """Raises InputError if the broker rejects a decision for one of `plants`; with none, for any plant.

    An unused plant name is probed first, so that a guard sees a probe only under a per-plant access control list.
    """
    payload = Decision(Reason.ERROR, model=model_hash, detail="a test of access rights").to_json().encode()
    if await client.may_publish(get_decision_topic(f"probe-{os.urandom(4).hex()}"), payload):
        return
    for topic in map(get_decision_topic, sorted(plants) or ["+"]):
        if not (plants and await client.may_publish(topic, payload)):
            raise InputError(
                f"the broker's access control list does not let the daemon write {topic}; "
                "allow it, or name the plants that are allowed with --plant"
            )
