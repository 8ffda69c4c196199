"""What every picture needs."""

from typing import Any

import matplotlib.pyplot as plt
from matplotlib.axes import Axes


def new_or(ax: Axes | None) -> Axes:
    return plt.subplots(layout="constrained")[1] if ax is None else ax


def literal(label: Any) -> str:
    """Text that matplotlib will neither typeset as mathematics nor hide from a legend."""
    text = f"{label:g}" if isinstance(label, float) else str(label)
    return " " * text.startswith("_") + text.replace("$", r"\$")
