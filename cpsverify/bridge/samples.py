"""The latest message of each sensor topic, and the request that they make. Free of I/O."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from cpsverify.bridge.config import Source, iter_sensors
from cpsverify.bridge.payloads import ParameterValue, Sensor, parse_payload
from cpsverify.model.errors import InputError


@dataclass
class _Message:
    payload: bytes
    arrival_time: float

    @cached_property
    def document(self) -> object:
        return parse_payload(self.payload)


class SampleStore:
    """A sample is stale once it is older than its sensor's `max_age`, or than `lease`, which counts from it."""

    def __init__(self, inputs: Mapping[str, Source], lease: float) -> None:
        self._inputs, self._lease = inputs, lease
        self.topics = tuple({sensor.topic: None for sensor in iter_sensors(list(inputs.values()))})
        self._messages: dict[str, _Message] = {}

    def store_message(self, topic: str, payload: bytes, now: float) -> None:
        # The dictionary stays in order of arrival.
        self._messages.pop(topic, None)
        self._messages[topic] = _Message(payload, now)

    def clear(self) -> None:
        self._messages.clear()

    def get_oldest_time(self, now: float) -> float:
        """Return the arrival time of the oldest sample, or `now` if there is none."""
        return next((message.arrival_time for message in self._messages.values()), now)

    def build_params(self, now: float) -> dict[str, ParameterValue]:
        """Raises InputError, which names the topic, if a sample is missing, stale or unreadable."""
        return {name: self._read_source(source, now) for name, source in self._inputs.items()}

    def _read_source(self, source: Source, now: float) -> ParameterValue:
        if isinstance(source, list):
            return [self._read_source(element, now) for element in source]
        if not isinstance(source, Sensor):
            return source
        if (message := self._messages.get(source.topic)) is None:
            raise InputError(f"{source.topic}: no sample has arrived; a retained message does not count")
        for name, limit in ("max_age", source.max_age), ("the lease", self._lease):
            if now - message.arrival_time > limit:
                raise InputError(f"{source.topic}: the last sample is older than {name}, {limit:g} s")
        try:
            return source.convert_reading(message.document)
        except InputError as error:
            raise InputError(f"{source.topic}: {error.message}") from None
