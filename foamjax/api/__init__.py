"""The public entry points, which convert and validate their input, and their results."""
