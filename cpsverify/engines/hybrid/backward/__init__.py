"""Backward reachability on cubes, which constrain only the relevant automata and variables."""
