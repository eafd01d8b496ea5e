"""Searches for arguments over views: a hub and a few instances of a family. Nothing here is trusted."""
