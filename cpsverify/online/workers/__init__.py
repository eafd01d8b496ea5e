"""The monitor's worker processes: entry point, messages and supervision."""
