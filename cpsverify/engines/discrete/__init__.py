"""Checks a discrete controller by choosing among the SMT and finite-state engines."""
