"""Rewrites of a network that keep its reachable states, and that the flowpipes enclose more tightly."""
