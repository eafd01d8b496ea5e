"""Decides one request about a model with differential equations, by validated enclosures in machine code.

`tabulation` turns a hybrid system into the tables of `tables`. Every other module is in the subset of Python
that `cpsverify.native` compiles, and interprets those tables, so one compilation serves all models.
Tolerances, step sizes, pivots and frames affect only precision and time: each enclosure holds whatever they are.
"""
