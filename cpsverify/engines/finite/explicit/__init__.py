"""Explicit-state model checking, with explicit or symbolic inputs."""
