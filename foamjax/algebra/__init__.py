"""Vectors, codebooks and their packed products."""
