"""Sweeps over grids of models and problems, their store, and capacity."""
