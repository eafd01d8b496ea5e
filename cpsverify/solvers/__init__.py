"""Adapters for external solvers: the only code that imports z3 or OxiDD."""
