"""Invariant generation for networks: syntactic bounds, Houdini, template polyhedra and induction."""
