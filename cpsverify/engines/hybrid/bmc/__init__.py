"""Bounded model checking of networks: path enumeration, local-time unrolling and fixed paths."""
