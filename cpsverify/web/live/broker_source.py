"""Decisions from a broker. The client subscribes at QoS 0, has no will, and never publishes."""

import math
import time
from collections import OrderedDict

from cpsverify.client.endpoint import Endpoint
from cpsverify.client.mqtt_client import MqttClient, Subscription
from cpsverify.daemon.request_parser import read_envelope
from cpsverify.model.errors import InputError
from cpsverify.protocol.codec import decode_decision, get_decision_topic, get_request_topic, parse_plant_name
from cpsverify.protocol.decision import Decision
from cpsverify.web.live.source import DecisionSource, SourceStatus
from cpsverify.web.live.store import REASON_CODES

CAPACITY = 400_000
_WINDOW_SECONDS = (30, 60, 120, 300)
_ENTRY_OVERHEAD_BYTES = 600


class _BoundedCache[Key, Value]:
    """Evicts the oldest entries while the total size exceeds max_bytes, but never the newest one."""

    def __init__(self, max_bytes: int) -> None:
        self._entries: OrderedDict[Key, tuple[Value, int]] = OrderedDict()
        self._free_bytes = max_bytes

    def add_entry(self, key: Key, value: Value, byte_count: int) -> None:
        self._free_bytes += self._entries.pop(key, (None, 0))[1] - byte_count - _ENTRY_OVERHEAD_BYTES
        self._entries[key] = value, byte_count + _ENTRY_OVERHEAD_BYTES
        while self._free_bytes < 0 and len(self._entries) > 1:
            self._free_bytes += self._entries.popitem(last=False)[1][1]

    def get_entry(self, key: Key) -> Value | None:
        return self._entries[key][0] if key in self._entries else None


class BrokerSource(DecisionSource):
    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__(str(endpoint), CAPACITY)
        subscription = Subscription((get_request_topic("+"), get_decision_topic("+")))
        self._client = MqttClient(endpoint, subscription, self.handle_message, self._handle_connection_change)
        self._refusal = ""
        self._requests = _BoundedCache[tuple[str, str | None], tuple[bytes, float | None]](8 * 2**20)
        # Separate caches, so that a stream of gos does not evict the no-gos.
        self._gos = _BoundedCache[int, tuple[bytes | None, Decision]](8 * 2**20)
        self._no_gos = _BoundedCache[int, tuple[bytes | None, Decision]](32 * 2**20)

    async def run(self) -> None:
        try:
            await self._client.run()
        except InputError as error:
            self._refusal = error.message

    def _handle_connection_change(self, is_connected: bool) -> None:
        if is_connected:
            self.is_open.set()

    def handle_message(self, topic: str, payload: bytes, _properties: bytes = b"") -> None:
        plant_name, now = parse_plant_name(topic), time.time()
        # Daemons exchange their claims on the request topic of this reserved name.
        if plant_name == "status" or (plant_index := self._store.register_plant(plant_name)) is None:
            return
        if topic == get_request_topic(plant_name):
            envelope = read_envelope(payload)
            self._store.plants[plant_index].last_request_time = now
            self._requests.add_entry((plant_name, envelope.id), (payload, envelope.budget_ms), len(payload))
        elif (decision := decode_decision(payload)) is not None:
            request, budget_ms = self._requests.get_entry((plant_name, decision.id)) or (None, None)
            if budget_ms is None:
                budget_ms = self._default_budgets_ms.get(decision.model, math.nan)
            cache = self._gos if decision.go else self._no_gos
            cache.add_entry(self._store.next_index, (request, decision), len(request or b"") + len(payload))
            self._store.append_rows([(now, plant_index, REASON_CODES[decision.reason], decision.ms, budget_ms, 0)])

    def get_status(self) -> SourceStatus:
        if self._refusal:
            return SourceStatus("refused", False, self._refusal)
        if self._client.connected:
            return SourceStatus("connected, listening only", True, self._describe_plant_limit())
        problem = f"There is no connection to the broker {self.name}, so no decision is seen. Trying again…"
        return SourceStatus("not connected", False, problem)

    def get_default_window(self, now: float, bucket_count: int) -> tuple[float, float]:
        rows = self._store.rows
        elapsed_seconds = now - rows["time"][0] if len(rows) else 0
        span = next((seconds for seconds in _WINDOW_SECONDS if seconds > elapsed_seconds), _WINDOW_SECONDS[-1])
        # Aligned buckets keep their decisions while the window advances.
        end = math.ceil(now * bucket_count / span) * span / bucket_count
        return end - span, end

    def read_messages(self, index: int) -> tuple[bytes | None, Decision] | None:
        return self._no_gos.get_entry(index) or self._gos.get_entry(index)
