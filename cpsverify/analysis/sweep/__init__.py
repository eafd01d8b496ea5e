"""Parameter sweeps: verdicts over a grid."""
