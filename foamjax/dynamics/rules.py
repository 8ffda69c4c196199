"""The defaults that depend on a problem's size. docs/models.md says how they were fitted."""

import math
from collections.abc import Sequence

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float


def _crosstalk_limit(real_dim: int, factors: int) -> float:
    """The most words whose superpositions, unbound together, leave a signal above crosstalk."""
    return min(0.3 * real_dim, 1.25 * real_dim ** (1 / max(factors - 1, 1)))


def active_words(size: ArrayLike, real_dim: int, factors: int) -> Float[Array, ""]:
    """K."""
    return jnp.minimum(0.35 * size, _crosstalk_limit(real_dim, factors))


def echo_removed(size: ArrayLike, real_dim: int, factors: int) -> Float[Array, ""]:
    """κ. The more crowded the search, the more it pays to let good candidates linger."""
    active = active_words(size, real_dim, factors)
    crowding = 0.06 * (active / _crosstalk_limit(real_dim, factors)) ** 2 + 0.75 * active / real_dim
    return 1 - jnp.minimum(crowding, 0.03 if factors < 3 else 0.12)


def mean_removed(factors: int) -> float:
    """Positive weights add the codebook's sum to every state. It hints at the answer once, and then
    only favours the same wrong words in every attempt."""
    return 0.9 if factors < 3 else 0.25


def state_kept(factors: int) -> float:
    """With three factors or more, a candidate must outlast a sweep to meet its partners."""
    return 0.03 if factors < 3 else 0.2


def expected_sweeps(sizes: Sequence[int], real_dim: int) -> float:
    """A rough mean of `SparseResonator`'s sweeps on independent codebooks, for planning."""
    log_space, factors = sum(math.log(size) for size in sizes), len(sizes)
    if factors < 3:
        log_search = log_space - 2 * math.log(real_dim)
    else:
        log_search = 0.87 * log_space - 1.15 * math.log(real_dim) + 1.46 * min(factors, 6) - 5.43
    search = math.exp(min(log_search, 100))
    return 1 + search + min(5 * search, 20)


def block_words_active(size: int, blocks: int, length: int, factors: int) -> float:
    """K for a block code: twice the number that sustains itself, where the products of
    the other modules' words fill enough positions to let as many words through by chance."""
    active = 1.0
    for _ in range(30):
        filled = min(active / size, 0.5) ** (1 / blocks)
        active = (-length * math.log1p(-filled)) ** (1 / max(factors - 1, 1))
    return 2 * min(active, size / 2)


def step_scale(factors: int) -> float:
    """Each module reacts to all the others at once, so many factors need shorter steps."""
    return 1.0 if factors < 5 else 0.5
