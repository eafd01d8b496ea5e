"""Engines for finite-state systems: BDDs, explicit search, CTL, LTL."""
