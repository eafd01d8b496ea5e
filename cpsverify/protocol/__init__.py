"""The messages between a plant and a daemon, their topics and their encoding."""
