"""A plant for tests: a paho client, independent of the product's MQTT code."""

import json
import queue
import socket
import threading
import time

from paho.mqtt.client import Client, MQTTv311
from paho.mqtt.enums import CallbackAPIVersion

TIMEOUT_SECONDS = 30
SAFE_PARAMS = {"fill": 1, "drain": 2, "delay": 2, "level0": 1}
UNSAFE_PARAMS = {**SAFE_PARAMS, "delay": 2.5}


def wait_until(condition):
    """Poll `condition` and return its first true value."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition was not met within the timeout"
        time.sleep(0.005)
    return value


def make_request(request_id, params=SAFE_PARAMS, budget_ms=1000 * TIMEOUT_SECONDS, **fields):
    return json.dumps({"id": request_id, "params": params, "budget_ms": budget_ms, **fields})


class PlantClient:
    """Subscribes to `topic`, by default the plant's decision topic."""

    def __init__(self, url, name="plant", topic=None, configure=lambda client: None, protocol=MQTTv311):
        self.name, self.received = name, queue.Queue()
        subscribed = threading.Event()
        self.client = client = Client(CallbackAPIVersion.VERSION2, protocol=protocol)
        client.on_connect = lambda *_: client.subscribe(topic or f"cpsverify/v1/{name}/decision")
        client.on_subscribe = lambda *_: subscribed.set()
        client.on_message = lambda _client, _data, message: self.received.put(message)
        configure(client)
        client.connect("127.0.0.1", int(url.rpartition(":")[2]))
        client.socket().setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        client.loop_start()
        assert subscribed.wait(TIMEOUT_SECONDS)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.client.disconnect()
        self.client.loop_stop()

    def send(self, payload, plant_name=None, kind="request", retain=False):
        self.client.publish(f"cpsverify/v1/{plant_name or self.name}/{kind}", payload, retain=retain)

    def receive_json(self):
        return json.loads(self.received.get(timeout=TIMEOUT_SECONDS).payload)

    def request_decision(self, *args, **fields):
        self.send(make_request(*args, **fields))
        return self.receive_json()
