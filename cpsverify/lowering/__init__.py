"""Lowers a YAML model template and its parameter values to a network of hybrid automata."""
