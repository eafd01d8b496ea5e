"""A guard that needs no code: it samples sensors from their own MQTT topics and publishes an enable signal."""
