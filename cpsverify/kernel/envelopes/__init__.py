"""Stored proofs for differential equations: closed-form bounds on every run, as expressions in the parameters.

They apply to automata that do not interact and have no cycle of jumps, and whose rates depend on each other
in no cycle but a variable on itself. The bounds follow from the comparison theorem for differential inequalities.
"""
