"""Readers for the supported file formats. Each returns a type from cpsverify.model."""
