"""Code generation for the conditions of parametric proofs."""
