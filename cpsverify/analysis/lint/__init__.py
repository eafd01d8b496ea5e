"""Lint checks: warnings about models that are valid but probably wrong."""
