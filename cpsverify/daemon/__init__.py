"""The monitor as a service: MQTT, log, metrics."""
