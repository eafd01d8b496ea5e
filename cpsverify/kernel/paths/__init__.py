"""Decides a property of a linear subnetwork at one request, by searching its paths.

Each path is a system of linear inequalities. A floating-point simplex proposes why it is infeasible, or a solution.
A check with bounded rounding errors, or else exact arithmetic, decides.

`graphs`, `refutation`, `float_simplex` and `traversal` are in the subset of Python that `native` compiles.
"""
