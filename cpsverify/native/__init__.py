"""Compiles a statically typed subset of Python to machine code, through LLVM.

The compiled functions stay ordinary Python: mypy checks them, and tests run them in the interpreter too.
`translation` lists the subset, `data_layout` defines the memory model, and `library` loads and calls code.
"""
