"""Untrusted search engines and their scheduler. `interface` defines the resumable engine protocol."""
