"""The monitor as C: a header, a source file and a self-test."""
