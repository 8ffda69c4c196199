"""Choosing a dimension for a problem whose codebooks we get to draw."""

import math
from collections.abc import Sequence

from ..algebra.packing import BYTES_PER_ELEMENT
from ..dynamics.rules import expected_sweeps
from ..solvers.models import Model, as_solver
from ..solvers.shape import estimate_iteration_work

_ROOMY_ELEMENTS = 2**25
"""A sparse model's codebooks stay under this many phasors, and take more sweeps instead."""
_SWEEPS_TO_PREPARE = 150
"""Encoding and packing codebooks costs about as much as this many sweeps of them."""


def is_sparse(model: Model) -> bool:
    """Whether a model trades time for capacity, as those that clean up and restart do."""
    method = as_solver(model)
    network = method.network if method.has_dynamics else None
    return network is not None and None not in (network.module.cleanup, network.search)


def search_cost(sizes: Sequence[int], dim: int, queries: int = 1) -> float:
    """The multiplications that a sparse model is expected to need, preparation included."""
    return (
        _SWEEPS_TO_PREPARE + queries * expected_sweeps(sizes, 2 * dim)
    ) * estimate_iteration_work(sizes, 2 * dim)


def choose_dim(model: Model, sizes: Sequence[int], words: int, queries: int = 1) -> int:
    """The quickest D for a sparse model; for any other, a D within its capacity, which is a
    search space of about D² / 6. `words` counts a shared codebook once."""
    if not is_sparse(model):
        return max(256, math.isqrt(6 * min(math.prod(sizes), 10**200)))
    dims = [2**n for n in range(8, 16) if n == 8 or 2**n * words <= _ROOMY_ELEMENTS]
    return min(dims, key=lambda dim: search_cost(sizes, dim, queries))


def codebook_bytes(words: float, dim: int) -> float:
    return 2 * BYTES_PER_ELEMENT * words * dim
