"""Products of many vectors, arranged for XLA.

It fuses a written-out chain into every kernel that uses it, so compile time grows as the square
of the chain's length, and run time can grow exponentially.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import lax

from .planar import Planar

_MOST_WRITTEN_OUT = 12


def product(parts: Sequence[Planar]) -> Planar:
    half = len(parts) // 2
    return product(parts[:half]) * product(parts[half:]) if half else parts[0]


def times_all_but(first: Planar, parts: Sequence[Planar], place: int) -> Planar:
    """`first` times every part but one. Among many parts, all places share one loop."""
    if len(parts) > _MOST_WRITTEN_OUT:
        return first * _leave_each_out(tuple(parts))[place]
    return product([first, *parts[:place], *parts[place + 1 :]])


@jax.jit
def _leave_each_out(parts: tuple[Planar, ...]) -> Planar:
    rows = Planar.stack(parts)
    both_ways = rows.map(lambda plane: jnp.stack([plane, plane[::-1]], 1))
    one = both_ways[0].map(jnp.zeros_like) + Planar(jnp.ones(()))
    running = lax.scan(lambda so_far, row: (so_far * row, so_far), one, both_ways)[1]
    return running[:, 0] * running[::-1, 1]
