"""Scenarios: nonlinear plants in closed loop."""
