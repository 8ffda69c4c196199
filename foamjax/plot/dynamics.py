"""Pictures of one trial over time."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import ArrayLike
from matplotlib.axes import Axes

from ..api.diagnostics import Diagnostics
from ..problems.subsets import Subset
from ..support.concrete import run_on_host
from ..support.named import Name, Named
from .axes import literal, new_or

_MOST_LINES = 40


def overlaps(trial: Diagnostics, module: Name = 0, *, ax: Axes | None = None) -> Axes:
    """A module's overlaps with its strongest codewords, the final leader in colour.

    Args:
        trial: what `diagnose` returned.
        module: the module's name or position.
        ax: where to draw; by default, a new figure.

    Returns:
        The axes.
    """
    ax, values = new_or(ax), trial.overlaps[module]
    leader = int(values[-1].argmax())
    ax.plot(trial.t, values[:, values.max(0).argsort()[-_MOST_LINES:]], color="0.7", linewidth=0.6)
    ax.plot(trial.t, values[:, leader], color="C3", label=f"codeword {leader}")
    ax.set(xlabel="time", ylabel="|overlap|", ylim=(0, 1.02))
    ax.legend(fontsize="small")
    return ax


def _per_module(t: Any, values: Named[Any], title: str, ax: Axes | None) -> Axes:
    ax = new_or(ax)
    for name, line in values.items():
        ax.plot(t, line, label=literal(name if isinstance(name, str) else f"module {name}"))
    ax.set(xlabel="time", ylabel=title)
    ax.legend(fontsize="small")
    return ax


def energy(trial: Diagnostics, *, ax: Axes | None = None) -> Axes:
    """Each module's energy.

    Args:
        trial: what `diagnose` returned.
        ax: where to draw; by default, a new figure.

    Returns:
        The axes.
    """
    return _per_module(trial.t, trial.energy, "energy / D²", ax)


def phase_difference(trial: Diagnostics, *, ax: Axes | None = None) -> Axes:
    """How far each module's phases move between recordings.

    Args:
        trial: what `diagnose` returned.
        ax: where to draw; by default, a new figure.

    Returns:
        The axes.
    """
    ax = _per_module(trial.t[1:], trial.phase_difference, "mean |Δφ|, rad", ax)
    ax.set_ylim(bottom=0)
    return ax


def correlation(trial: Diagnostics, module: Name = 0, *, ax: Axes | None = None) -> Axes:
    """A module's likeness to itself at every other time.

    Args:
        trial: what `diagnose` returned.
        module: the module's name or position.
        ax: where to draw; by default, a new figure.

    Returns:
        The axes.
    """
    ax = new_or(ax)
    image = ax.pcolormesh(trial.t, trial.t, trial.correlation[module], vmin=0, vmax=1)
    ax.set(xlabel="time", ylabel="time")
    ax.figure.colorbar(image, ax=ax, label="correlation")
    return ax


@run_on_host
def phases(t: ArrayLike, recorded: Named[Any], count: int = 20, *, ax: Axes | None = None) -> Axes:
    """The first `count` oscillators of each module, from `solve(record=("t", "phases"))`.

    Args:
        t: the recorded times.
        recorded: the recorded phases.
        count: how many to draw.
        ax: where to draw; by default, a new figure.

    Returns:
        The axes.
    """
    ax = new_or(ax)
    for place, angles in enumerate(recorded):
        ax.plot(t, np.asarray(angles)[:, :count] / math.pi, color=f"C{place % 10}", linewidth=0.7)
    ax.set(xlabel="time", ylabel="phase / π")
    return ax


def confidence(subset: Subset, labels: Sequence[Any] = (), *, ax: Axes | None = None) -> Axes:
    """Each item's lean toward being included, from `subset_sum(form="paper")`.

    Args:
        subset: its result.
        labels: the items' names.
        ax: where to draw; by default, a new figure.

    Returns:
        The axes.
    """
    if subset.confidence is None:
        raise ValueError("subset has no confidence trace. Call subset_sum with form='paper'.")
    ax = new_or(ax)
    for label, line in zip(labels or range(subset.confidence.shape[1]), subset.confidence.T):
        ax.plot(line, label=literal(label))
    ax.set(xlabel="step", ylabel="confidence: omit −1, include +1", ylim=(-1.05, 1.05))
    ax.legend(fontsize="small", title="item", loc="center right")
    return ax
