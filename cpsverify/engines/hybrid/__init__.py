"""Engines for networks of linear hybrid automata."""
