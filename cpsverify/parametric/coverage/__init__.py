"""Finds the values that no stored proof covers, and proves them. Nothing here can cause a go."""
