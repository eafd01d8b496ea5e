"""Detects a plant that leaves its model: a set-membership estimator, derived from the automata that have `measured`.

`compiler` turns a model into the `tables` that `estimation`, `prediction` and `interpreter` evaluate. Those three and
`intervals` allocate nothing, and keep to the subset of Python that both `native` and the C export translate.
Nothing here is trusted for a go: the check can only add the no-go `mismatch`.
"""
