"""Turns Lustre text into a syntax tree."""
