"""Child processes with deadlines and memory limits."""
