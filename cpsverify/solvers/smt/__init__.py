"""The z3 adapter, and SMT-LIB printers for linear formulas and transition systems."""
