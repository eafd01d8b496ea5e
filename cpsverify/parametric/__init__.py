"""Proofs that hold for a whole region of parameter values: how they are found, stored and evaluated."""
