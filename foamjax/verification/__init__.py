"""The statistical tests that a candidate must pass to be `solved`."""
