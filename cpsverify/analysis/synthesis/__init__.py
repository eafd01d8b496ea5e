"""The set of parameter values at which a model is safe, as a formula."""
