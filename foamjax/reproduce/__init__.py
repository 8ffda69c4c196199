"""The figures of both papers, redrawn through the public API."""
