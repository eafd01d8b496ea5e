"""Solver-independent frozen data: expressions, automata, transition systems, verdicts and errors."""
