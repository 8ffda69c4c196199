"""The choices that make matrix products fast, and change nothing but their rounding."""

from dataclasses import dataclass
from typing import Literal

import jax

from ..support.device import multiplies_bfloat16

Precision = Literal["full", "bfloat16"]
FEW_VECTORS = 8
"""With fewer vectors than this, a product's time goes on reading the matrix."""


@dataclass(frozen=True)
class Layout:
    """Attributes:
    precision: of the operands.
    few_vectors: read as few matrices as can be, rather than save arithmetic, and give up
        gradients. This pays in sweeps, where every core is busy; a lone query is faster without it.
    dense: multiply a linear module's two products out into its D×D weights, wherever those are no
        larger than the two matrices that they replace.
    """

    precision: Precision = "full"
    few_vectors: bool = False
    dense: bool = False


def fastest_precision() -> Precision:
    return "bfloat16" if multiplies_bfloat16() else "full"


def choose_precision(precision: str | None) -> Precision:
    if precision is None:
        return "full" if jax.dtypes.canonicalize_dtype(float) == "float64" else fastest_precision()
    if precision not in ("full", "bfloat16"):
        raise ValueError(f"precision must be 'full', 'bfloat16' or None, not {precision!r}.")
    return precision
