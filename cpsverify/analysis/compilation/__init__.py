"""Proves a model over the declared ranges of its live parameters, before the plant starts."""
