"""SMT engines over a transition system, for automata and controllers alike."""
