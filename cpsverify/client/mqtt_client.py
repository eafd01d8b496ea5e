"""An MQTT client that keeps one subscription across reconnections.

Each connection has a new client id and a clean session. A message published while disconnected is dropped, never
queued.
"""

import asyncio
import contextlib
import logging
import os
import random
import re
import ssl
from collections.abc import Callable
from dataclasses import dataclass

from cpsverify.client.endpoint import Endpoint
from cpsverify.client.mqtt_connection import KEEPALIVE_SECONDS, MessageHandler, MqttConnection
from cpsverify.client.mqtt_packets import encode_connect
from cpsverify.model.errors import InputError

log = logging.getLogger(__name__)

HANDSHAKE_TIMEOUT_SECONDS = 3
MIN_BACKOFF_SECONDS, MAX_BACKOFF_SECONDS = 0.05, 0.5

# CONNACK reason codes, of MQTT 3.1.1 and of MQTT 5.
_UNSUPPORTED_VERSION_CODES = (1, 0x84)
_UNAUTHORIZED_CODES = (4, 5, 0x86, 0x87)
_FIRST_FAILURE_CODE = 0x80

# OpenSSL's X509_V_ERR_ codes: not yet valid or expired; and a host name or an IP address that does not match.
_VALIDITY_PERIOD_CODES, _NAME_MISMATCH_CODES = (9, 10), (62, 64)
_CLIENT_CERTIFICATE_ALERT = re.compile("ALERT_.*(CERTIFICATE|UNKNOWN_CA|HANDSHAKE_FAILURE|DECRYPT_ERROR)")


@dataclass(frozen=True, slots=True)
class Subscription:
    """With `mqtt5` the client tries MQTT 5 first, which a `group` needs, and falls back to 3.1.1.

    `patterns` is one topic filter or several. The group shares them, but not `unshared_patterns`.
    """

    patterns: str | tuple[str, ...]
    mqtt5: bool = False
    group: str | None = None
    will: tuple[str, bytes] | None = None
    unshared_patterns: tuple[str, ...] = ()


class MqttClient:
    """`on_message` gets each message that is not retained. `on_change` gets the new connection state."""

    def __init__(
        self,
        endpoint: Endpoint,
        subscription: Subscription,
        on_message: MessageHandler,
        on_change: Callable[[bool], None],
    ) -> None:
        self.endpoint = endpoint
        self._subscription = subscription
        self._on_message = on_message
        self._on_change = on_change
        patterns = subscription.patterns
        self._patterns = (patterns,) if isinstance(patterns, str) else patterns
        alternatives = "|".join(map(re.escape, self._patterns + subscription.unshared_patterns))
        self._match_topic = re.compile(alternatives.replace(r"\+", "[^/]*")).fullmatch
        self._connection: MqttConnection | None = None
        self._connection_count = 0
        self._has_used_mqtt5 = False
        self.connected = False

    def publish(self, topic: str, payload: bytes, correlation: bytes | None = None) -> None:
        if self._connection and not self._connection.publish(topic, payload, correlation):
            limit = self._connection.max_packet_bytes
            log.warning("a message for %s was dropped: the broker's packet limit is %d bytes", topic, limit)

    async def may_publish(self, topic: str, payload: bytes) -> bool:
        """Publish payload, and return False if the broker rejects it. Only MQTT 5 reports a rejection.

        Raises OSError if there is no connection or no acknowledgement.
        """
        if not self._connection:
            raise ConnectionError("there is no connection")
        async with asyncio.timeout(HANDSHAKE_TIMEOUT_SECONDS):
            return await self._connection.publish_with_ack(topic, payload) < _FIRST_FAILURE_CODE

    async def run(self) -> None:
        """Stay connected until cancelled. Raise InputError if the broker refuses before the first connection
        succeeds.
        """
        backoff, last_error = MIN_BACKOFF_SECONDS, ""
        while True:
            previous_count = self._connection_count
            try:
                await self._connect()
            except OSError as error:
                if not self._connection_count and (hint := _get_error_hint(error)):
                    raise InputError(f"{self.endpoint}: {error}; {hint}") from None
                if self._connection_count > previous_count:
                    backoff, last_error = MIN_BACKOFF_SECONDS, ""
                if last_error != (last_error := str(error) or "the handshake timed out"):
                    log.warning("no connection to %s (%s); trying again", self.endpoint, last_error)
            self._on_change(False)
            await asyncio.sleep(backoff * random.uniform(0.5, 1))
            backoff = min(2 * backoff, MAX_BACKOFF_SECONDS)

    async def _connect(self) -> None:
        if self._subscription.mqtt5:
            with contextlib.suppress(_Mqtt5UnsupportedError):
                return await self._run_session(mqtt5=True)
        return await self._run_session(mqtt5=False)

    async def _run_session(self, mqtt5: bool) -> None:
        connection, endpoint = MqttConnection(mqtt5, self._deliver_message), self.endpoint
        async with asyncio.timeout(HANDSHAKE_TIMEOUT_SECONDS):
            transport, _ = await asyncio.get_running_loop().create_connection(
                lambda: connection, endpoint.host, endpoint.port, ssl=endpoint.tls
            )
        try:
            await self._log_in(connection)
            self._connection = connection
            await self._subscribe(connection)
            self._has_used_mqtt5 |= mqtt5
            self._connection_count += 1
            self.connected = True
            self._on_change(True)
            await connection.keep_alive()
        except asyncio.CancelledError:
            if self._connection:
                self._connection, self.connected = None, False
                await connection.disconnect()
            raise
        finally:
            self._connection, self.connected = None, False
            transport.abort()

    async def _log_in(self, connection: MqttConnection) -> None:
        client_id, will = f"cpsverify{os.urandom(7).hex()}", self._subscription.will
        packet = encode_connect(self.endpoint, client_id, KEEPALIVE_SECONDS, will, connection.mqtt5)
        try:
            async with asyncio.timeout(HANDSHAKE_TIMEOUT_SECONDS):
                reason_code = await connection.log_in(packet)
        except ConnectionError, TimeoutError:
            # Some 3.1.1 brokers close the connection on version 5. A broker that has accepted it before is only slow.
            if connection.mqtt5 and not self._has_used_mqtt5:
                raise _Mqtt5UnsupportedError from None
            raise ConnectionError("no response to the login; check the port and TLS settings") from None
        if connection.mqtt5 and reason_code in _UNSUPPORTED_VERSION_CODES:
            raise _Mqtt5UnsupportedError
        if reason_code:
            error_type = _LoginDeniedError if reason_code in _UNAUTHORIZED_CODES else ConnectionError
            raise error_type(f"the login was refused with reason code {reason_code:#04x}")

    def _deliver_message(self, topic: str, payload: bytes, properties: bytes) -> None:
        # The embedded broker also delivers retained messages of topics that match no subscription.
        if self._connection and self._match_topic(topic):
            self._on_message(topic, payload, properties)

    async def _subscribe(self, connection: MqttConnection) -> None:
        group = self._subscription.group
        if group and not connection.mqtt5:
            log.warning("%s has no MQTT 5, so this daemon answers every request of its group", self.endpoint)
        prefix = f"$share/{group}/" if group and connection.mqtt5 else ""
        patterns = [*(prefix + pattern for pattern in self._patterns), *self._subscription.unshared_patterns]
        async with asyncio.timeout(HANDSHAKE_TIMEOUT_SECONDS):
            reason_codes = await connection.subscribe(patterns)
        for pattern, code in zip(patterns, reason_codes, strict=False):
            if code >= _FIRST_FAILURE_CODE:
                raise _SubscriptionDeniedError(
                    f"the subscription to {pattern} was refused with reason code {code:#04x}"
                )


class _Mqtt5UnsupportedError(Exception):
    pass


class _SubscriptionDeniedError(ConnectionError):
    pass


class _LoginDeniedError(ConnectionError):
    pass


def _get_error_hint(error: OSError) -> str:
    """Return a hint for a permanent `error`, or "" if a retry may succeed."""
    match error:
        case _SubscriptionDeniedError():
            return "check the broker's access control list"
        case _LoginDeniedError():
            return "check the username, the password and the client certificate"
        case ssl.SSLCertVerificationError() if error.verify_code in _NAME_MISMATCH_CODES:
            return "use a host name that the broker's certificate lists, or add this one to its subjectAltName"
        case ssl.SSLCertVerificationError() if error.verify_code in _VALIDITY_PERIOD_CODES:
            return "check this machine's clock, and renew the broker's certificate or its authority's"
        case ssl.SSLCertVerificationError():
            return (
                "give the certificate of the authority that signed the broker's as the CA file; "
                "the two certificates must have different subjects"
            )
        case ssl.SSLError() if _CLIENT_CERTIFICATE_ALERT.search(str(error)):
            return "give a client certificate that the broker's authority has signed, and its key"
    return ""
