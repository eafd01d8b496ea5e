"""Floating-point arithmetic with bounded rounding errors: intervals, matrices and Taylor models."""
