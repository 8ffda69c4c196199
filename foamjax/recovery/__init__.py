"""Recovering every product in a sum: what `decompose` is made of."""
