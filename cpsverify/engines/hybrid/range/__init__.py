"""The reachable range of a linear expression."""
