"""Pictures of results. Each function draws on `ax`, or on a new figure, and returns the axes."""

from .dynamics import confidence, correlation, energy, overlaps, phase_difference, phases
from .scenes import accuracy_by_margin, overlap_maps, reconstruction
from .sweeps import accuracy, capacity, heat_map, steps, time_to_solution, tuning

__all__ = [
    "accuracy",
    "accuracy_by_margin",
    "capacity",
    "confidence",
    "correlation",
    "energy",
    "heat_map",
    "overlap_maps",
    "overlaps",
    "phase_difference",
    "phases",
    "reconstruction",
    "steps",
    "time_to_solution",
    "tuning",
]
