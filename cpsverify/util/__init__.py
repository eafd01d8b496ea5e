"""Graph algorithms, budgets, and the rule for output files."""
