"""The monitor: cached proofs, evaluated at live values within a deadline."""
