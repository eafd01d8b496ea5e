"""One MQTT connection, as an asyncio protocol that reads and writes packets in batches."""

import asyncio
import itertools
import logging
from collections.abc import Callable, Sequence
from time import monotonic
from typing import Any, cast

from paho.mqtt.exception import MalformedPacket
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from cpsverify.client import mqtt_packets
from cpsverify.client.mqtt_packets import PacketType

log = logging.getLogger(__name__)

KEEPALIVE_SECONDS = 5
_MAX_PACKET_BYTES = 2**28 - 1
_READ_SLICE_SECONDS = 0.001
_CLOSE_TIMEOUT_SECONDS = 0.5
_CONNACK_ID = 0

type MessageHandler = Callable[[str, bytes, bytes], None]
"""Gets a message's topic, its payload and its unparsed MQTT 5 properties."""


class MqttConnection(asyncio.Protocol):
    """on_message gets each message that is not retained.

    A coroutine raises OSError if the connection ends while it waits.
    """

    def __init__(self, mqtt5: bool, on_message: MessageHandler) -> None:
        self.mqtt5, self._on_message = mqtt5, on_message
        self.max_packet_bytes, self._max_qos, self._keepalive_seconds = (
            _MAX_PACKET_BYTES,
            1,
            KEEPALIVE_SECONDS,
        )
        self._loop = asyncio.get_running_loop()
        self._input = bytearray()
        self._output: list[bytes] = []
        self._acknowledgements: dict[int, asyncio.Future[bytes]] = {}
        self._packet_ids = (number % 0xFFFF + 1 for number in itertools.count())
        self._has_received = self._is_paused = False
        self._closed: asyncio.Future[OSError] = self._loop.create_future()

    async def log_in(self, connect_packet: bytes) -> int:
        """Send connect_packet and return the reason code of the CONNACK, which is 0 on success."""
        body = await self._send_and_await_ack(_CONNACK_ID, connect_packet)
        try:
            reason_code, properties = body[1], Properties(PacketTypes.CONNACK)  # type: ignore[no-untyped-call]
            if self.mqtt5 and not reason_code:
                properties.unpack(body[2:])  # type: ignore[no-untyped-call]
        except IndexError, ValueError, MalformedPacket:
            raise ConnectionError("the broker's CONNACK packet is malformed") from None
        self.max_packet_bytes = getattr(properties, "MaximumPacketSize", _MAX_PACKET_BYTES)
        self._max_qos = getattr(properties, "MaximumQoS", 1)
        self._keepalive_seconds = getattr(properties, "ServerKeepAlive", 0) or KEEPALIVE_SECONDS
        return reason_code

    async def subscribe(self, patterns: Sequence[str]) -> bytes:
        """Return the reason code of each pattern."""
        packet_id = next(self._packet_ids)
        body = await self._send_and_await_ack(packet_id, mqtt_packets.encode_subscribe(packet_id, patterns, self.mqtt5))
        return mqtt_packets.decode_suback(body, self.mqtt5)

    def publish(self, topic: str, payload: bytes, correlation: bytes | None = None) -> bool:
        """Publish at QoS 0. Return False instead if the broker would disconnect for the packet's size."""
        packet = mqtt_packets.encode_publish(topic, payload, self.mqtt5, 0, correlation)
        if fits := len(packet) <= self.max_packet_bytes:
            self._queue_packet(packet)
        return fits

    async def publish_with_ack(self, topic: str, payload: bytes) -> int:
        """Publish at QoS 1 and return the reason code. Return 0 at once if the broker cannot give one."""
        if not (self.mqtt5 and self._max_qos):
            return 0
        packet_id = next(self._packet_ids)
        body = await self._send_and_await_ack(packet_id, mqtt_packets.encode_publish(topic, payload, True, packet_id))
        return int.from_bytes(body[2:3])

    async def keep_alive(self) -> None:
        """Ping the broker until the connection ends or a ping gets no response."""
        self._has_received = True
        while not (await asyncio.wait([self._closed], timeout=self._keepalive_seconds))[0]:
            if not self._has_received:
                raise ConnectionError(f"the broker sent nothing for {self._keepalive_seconds} s after a ping")
            self._has_received = False
            self._queue_packet(mqtt_packets.PINGREQ_PACKET)
        raise self._closed.result()

    async def disconnect(self) -> None:
        """Send the buffered packets and a DISCONNECT, which cancels the will."""
        self._queue_packet(mqtt_packets.DISCONNECT_PACKET)
        await asyncio.wait([self._closed], timeout=_CLOSE_TIMEOUT_SECONDS)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)  # asyncio has set TCP_NODELAY.

    def connection_lost(self, exc: Exception | None) -> None:
        self._set_error(exc if isinstance(exc, OSError) else ConnectionError("the connection was lost"))

    def data_received(self, data: bytes) -> None:
        self._has_received = True
        self._input += data
        if not self._is_paused:
            self._read_packets()

    def _read_packets(self) -> None:
        """Handle buffered packets for one time slice, so that a flood does not delay the loop's timers."""
        slice_end = monotonic() + _READ_SLICE_SECONDS
        try:
            while not self._closed.done() and (packet := mqtt_packets.split_packet(self._input)):
                self._handle_packet(*packet)
                if self._input and monotonic() > slice_end:
                    self._set_paused(True)
                    self._loop.call_soon(self._read_packets)
                    return
        except IndexError, ValueError:
            self._set_error(ConnectionError("the broker sent a malformed packet"))
        self._set_paused(False)

    def _set_paused(self, is_paused: bool) -> None:
        if is_paused != self._is_paused and not self._transport.is_closing():
            (self._transport.pause_reading if is_paused else self._transport.resume_reading)()
        self._is_paused = is_paused

    def _handle_packet(self, first_byte: int, body: bytes) -> None:
        match first_byte & 0xF0:
            case PacketType.PUBLISH if not first_byte & mqtt_packets.RETAIN_FLAG:
                topic, payload, properties = mqtt_packets.decode_publish(first_byte, body, self.mqtt5)
                try:
                    self._on_message(topic.decode(), payload, properties)
                except Exception:
                    log.exception("a message could not be handled")
            case PacketType.CONNACK:
                self._resolve_acknowledgement(_CONNACK_ID, body)
            case PacketType.SUBACK | PacketType.PUBACK:
                self._resolve_acknowledgement(int.from_bytes(body[:2]), body)
            case PacketType.DISCONNECT:
                self._set_error(ConnectionError(f"the broker disconnected with reason code 0x{body[:1].hex()}"))

    def _resolve_acknowledgement(self, packet_id: int, body: bytes) -> None:
        if (future := self._acknowledgements.pop(packet_id, None)) is not None:
            future.set_result(body)

    async def _send_and_await_ack(self, packet_id: int, packet: bytes) -> bytes:
        response: asyncio.Future[bytes] = self._loop.create_future()
        self._acknowledgements[packet_id] = response
        self._queue_packet(packet)
        futures: list[asyncio.Future[Any]] = [response, self._closed]
        await asyncio.wait(futures, return_when=asyncio.FIRST_COMPLETED)
        if not response.done():
            raise self._closed.result()
        return response.result()

    def _queue_packet(self, packet: bytes) -> None:
        if not self._output:
            self._loop.call_soon(self._flush_output)
        self._output.append(packet)

    def _flush_output(self) -> None:
        if not self._transport.is_closing():
            self._transport.write(b"".join(self._output))
        self._output.clear()

    def _set_error(self, error: OSError) -> None:
        if not self._closed.done():
            self._closed.set_result(error)
