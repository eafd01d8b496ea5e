"""Symbolic model checking with BDDs, and localization abstraction on top of it."""
