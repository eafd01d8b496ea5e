"""The plant-side client of the MQTT protocol."""

from cpsverify.client.endpoint import Endpoint
from cpsverify.client.fallback_runner import FallbackError
from cpsverify.client.guard import Guard
from cpsverify.client.lease import Fallback, Outcome

__all__ = ["Endpoint", "Fallback", "FallbackError", "Guard", "Outcome"]
