"""Construction of concrete runs from paths."""
