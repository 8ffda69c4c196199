"""Pictures of what a network sees in an image, and of how far its answers can be trusted."""

from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from jaxtyping import ArrayLike
from matplotlib.axes import Axes

from ..support.concrete import run_on_host
from ..support.named import Named
from .axes import literal, new_or


@run_on_host
def reconstruction(image: ArrayLike, rebuilt: ArrayLike, *, ax: Axes | None = None) -> Axes:
    """An image on the left and its reconstruction on the right, both on the image's scale.

    Args:
        image: `[height, width]`, or with channels.
        rebuilt: of the same shape, as from `ImageEncoder.decode`.
        ax: where to draw; by default, a new figure.

    Returns:
        The axes.
    """
    ax, image, rebuilt = new_or(ax), np.asarray(image, float), np.asarray(rebuilt, float)
    if image.shape != rebuilt.shape:
        raise ValueError(f"The images differ in shape: {image.shape} and {rebuilt.shape}.")
    peak = image.max() or 1
    divider = np.full_like(image[:, :1], peak)
    ax.imshow(np.clip(np.hstack([image, divider, rebuilt]) / peak, 0, 1), "gray", vmin=0, vmax=1)
    ax.set_axis_off()
    return ax


@run_on_host
def overlap_maps(recorded: Named[Any], *, axes: Sequence[Axes] | None = None) -> Sequence[Axes]:
    """Each factor's overlap with each word over time, from `solve(record="overlaps")`.

    Args:
        recorded: the solution's `recording`.
        axes: one for each factor; by default, those of a new figure.

    Returns:
        The axes.
    """
    size = (2 * len(recorded), 3)
    if axes is None:
        axes = list(
            plt.subplots(1, len(recorded), figsize=size, squeeze=False, layout="constrained")[1][0]
        )
    for ax, (name, overlaps) in zip(axes, recorded.items(), strict=True):
        ax.imshow(np.asarray(overlaps).T, aspect="auto", origin="lower", interpolation="nearest")
        ax.set(xlabel="step", title=literal(name if isinstance(name, str) else f"module {name}"))
    axes[0].set_ylabel("codeword")
    return axes


@run_on_host
def accuracy_by_margin(
    margin: ArrayLike, correct: ArrayLike, label: str | None = None, *, ax: Axes | None = None
) -> Axes:
    """The accuracy of the answers of highest `margin`, against the share that is kept.

    Args:
        margin: each answer's, from `Result.margin`.
        correct: whether each is right.
        label: the curve's name in the legend.
        ax: where to draw; by default, a new figure.

    Returns:
        The axes.
    """
    ax, margin, correct = new_or(ax), np.ravel(margin), np.ravel(correct)
    if margin.shape != correct.shape:
        raise ValueError(f"There are {len(margin)} margins, but {len(correct)} outcomes.")
    kept = np.arange(1, len(margin) + 1)
    accuracy = np.cumsum(correct[np.argsort(-margin, kind="stable")]) / kept
    ax.plot(kept / len(kept), accuracy, label=label and literal(label))
    ax.set(xlabel="share of answers kept", ylabel="accuracy of those")
    if label:
        ax.legend(fontsize="small")
    return ax
