"""Checks proofs about a hub and a family of repeated automata, which hold for any number of instances."""
