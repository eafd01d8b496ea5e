"""The decision log: its records, its writer, rotation and replay."""
