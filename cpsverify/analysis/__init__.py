"""Analyses of a model beyond one verdict: sweeps, compilation, synthesis and lint."""
