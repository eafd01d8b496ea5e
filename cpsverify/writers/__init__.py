"""Writes a network in another file format, or raises InputError if that format cannot express it."""
