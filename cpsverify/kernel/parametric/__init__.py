"""Checkers that reduce parametric certificates to sign conditions on the parameters."""
