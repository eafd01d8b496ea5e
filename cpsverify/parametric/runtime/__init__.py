"""Request validation, and evaluation of cached proofs at the request's values."""
