"""The MQTT 3.1.1 and 5 packets of a client that has a clean session and subscribes at QoS 0.

paho's client is not used, for two reasons. It parses the properties of every PUBLISH and disconnects if it
rejects one, so one plant could disconnect the daemon from all others. And it makes three system calls for
each packet that it reads. Section numbers refer to the OASIS MQTT 5.0 standard.
"""

from collections.abc import Iterable
from enum import IntEnum

from cpsverify.client.endpoint import Endpoint

PINGREQ_PACKET, DISCONNECT_PACKET = b"\xc0\0", b"\xe0\0"
RETAIN_FLAG = 0x01
_QOS_FLAGS, _QOS_1 = 0x06, 0x02
_CLEAN_START, _HAS_WILL, _HAS_PASSWORD, _HAS_USERNAME = 0x02, 0x04, 0x40, 0x80
_RETAIN_AS_PUBLISHED = 0x08
_NO_PROPERTIES = b"\0"

# The properties of a PUBLISH (3.3.2.3), by identifier: the size of an integer, or the number of length-prefixed fields.
_RESPONSE_TOPIC, _CORRELATION_DATA = 0x08, 0x09
_INTEGER_PROPERTY_SIZES = {0x01: 1, 0x02: 4, 0x23: 2}
_PROPERTY_FIELD_COUNTS = {0x03: 1, _RESPONSE_TOPIC: 1, _CORRELATION_DATA: 1, 0x26: 2}
_MAX_PROPERTIES = 64


class PacketType(IntEnum):
    """The high four bits of a packet's first byte (2.1.2)."""

    CONNECT = 0x10
    CONNACK = 0x20
    PUBLISH = 0x30
    PUBACK = 0x40
    SUBSCRIBE = 0x80
    SUBACK = 0x90
    DISCONNECT = 0xE0


def encode_connect(
    endpoint: Endpoint, client_id: str, keepalive_seconds: int, will: tuple[str, bytes] | None, mqtt5: bool
) -> bytes:
    """Return a CONNECT packet (3.1). will is a topic and a payload."""
    properties, flags = _NO_PROPERTIES * mqtt5, _CLEAN_START
    payload = _encode_field(client_id.encode())
    if will:
        flags |= _HAS_WILL
        payload += properties + _encode_field(will[0].encode()) + _encode_field(will[1])
    for flag, credential in (_HAS_USERNAME, endpoint.username), (_HAS_PASSWORD, endpoint.password):
        if credential is not None:
            flags |= flag
            payload += _encode_field(credential.encode(errors="surrogateescape"))
    header = _encode_field(b"MQTT") + bytes([5 if mqtt5 else 4, flags]) + keepalive_seconds.to_bytes(2)
    return _encode_packet(PacketType.CONNECT, header + properties + payload)


def encode_subscribe(packet_id: int, patterns: Iterable[str], mqtt5: bool) -> bytes:
    """Return a SUBSCRIBE packet (3.8). With mqtt5, the broker is asked to preserve the retain flag."""
    options = bytes([_RETAIN_AS_PUBLISHED * mqtt5])
    payload = b"".join(_encode_field(pattern.encode()) + options for pattern in patterns)
    body = packet_id.to_bytes(2) + _NO_PROPERTIES * mqtt5 + payload
    return _encode_packet(PacketType.SUBSCRIBE | _QOS_1, body)


def encode_publish(
    topic: str, payload: bytes, mqtt5: bool, packet_id: int = 0, correlation: bytes | None = None
) -> bytes:
    """Return a PUBLISH packet (3.3), at QoS 1 if packet_id is not 0."""
    header = _encode_field(topic.encode())
    if packet_id:
        header += packet_id.to_bytes(2)
    if mqtt5 and correlation is not None:
        properties = bytes([_CORRELATION_DATA]) + _encode_field(correlation)
        header += _encode_length(len(properties)) + properties
    elif mqtt5:
        header += _NO_PROPERTIES
    return _encode_packet(PacketType.PUBLISH | (_QOS_1 if packet_id else 0), header + payload)


def split_packet(buffer: bytearray) -> tuple[int, bytes] | None:
    """Remove the first packet from buffer, and return its first byte and its body. None if incomplete."""
    try:
        length, start = _decode_length(buffer, 1)
    except IndexError:
        return None
    if len(buffer) < (end := start + length):
        return None
    packet = buffer[0], bytes(memoryview(buffer)[start:end])
    del buffer[:end]
    return packet


def decode_publish(first_byte: int, body: bytes, mqtt5: bool) -> tuple[bytes, bytes, bytes]:
    """Return the topic, the payload and the publisher's properties, which are left unparsed."""
    topic_end = 2 + int.from_bytes(body[:2])
    offset = topic_end + (2 if first_byte & _QOS_FLAGS else 0)
    length, start = _decode_length(body, offset) if mqtt5 else (0, offset)
    return body[2:topic_end], body[start + length :], body[start : start + length]


def decode_response_properties(properties: bytes) -> tuple[bytes | None, bytes | None]:
    """Return the response topic and the correlation data among the first properties of a PUBLISH. Never raises."""
    fields, offset = {}, 0
    for _ in range(_MAX_PROPERTIES):
        if offset >= len(properties):
            break
        identifier = properties[offset]
        offset += 1 + _INTEGER_PROPERTY_SIZES.get(identifier, 0)
        for _ in range(_PROPERTY_FIELD_COUNTS.get(identifier, 0)):
            start, offset = offset + 2, offset + 2 + int.from_bytes(properties[offset : offset + 2])
            if offset <= len(properties):
                fields[identifier] = properties[start:offset]
    return fields.get(_RESPONSE_TOPIC), fields.get(_CORRELATION_DATA)


def decode_suback(body: bytes, mqtt5: bool) -> bytes:
    """Return the reason code of each pattern (3.9)."""
    return body[_skip_properties(body, 2) if mqtt5 else 2 :]


def _skip_properties(body: bytes, offset: int) -> int:
    length, start = _decode_length(body, offset)
    return start + length


def _decode_length(data: bytes | bytearray, offset: int) -> tuple[int, int]:
    """Return the variable byte integer at offset (1.5.5), and the offset after it."""
    if (length := data[offset]) < 0x80:
        return length, offset + 1
    length &= 0x7F
    for index in (1, 2, 3):
        byte = data[offset + index]
        length |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return length, offset + index + 1
    raise ValueError("a packet length has more than 4 bytes")


def _encode_length(length: int) -> bytes:
    if length < 2**14:
        return bytes((length,) if length < 0x80 else (length & 0x7F | 0x80, length >> 7))
    return bytes((length & 0x7F | 0x80,)) + _encode_length(length >> 7)


def _encode_field(data: bytes) -> bytes:
    return len(data).to_bytes(2) + data


def _encode_packet(first_byte: int, body: bytes) -> bytes:
    return b"%c%b%b" % (first_byte, _encode_length(len(body)), body)
