"""Lowering with the open parameters left as symbols, for parametric proofs."""
