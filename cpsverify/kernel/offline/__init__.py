"""Checkers for concrete models: trace replay, LTL lassos and inductive invariants."""
