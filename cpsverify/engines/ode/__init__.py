"""The untrusted search for models with differential equations: steps, orders, splits and counterexamples."""
