"""The trusted checker for models with differential equations.

Every enclosure here is valid whatever the untrusted `Advisor` proposes: bad advice costs precision or
time, never soundness. `proofs` derives `safe`, and `witnesses` derives `unsafe` and `blocked`.
"""
