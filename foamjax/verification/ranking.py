"""Ranking candidates by their residuals, with equivalent ones counted once."""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from ..algebra.planar import Planar
from ..support.loops import fori_loop, scan
from .codes import Indices
from .fit import are_equivalent
from .substitutions import apply_substitution
from .verifier import ProblemInstance, Verifier

Shortlist = Int[Array, "candidates factors"]
"""Combinations of codewords. A row of −1 is empty."""
Residuals = Float[Array, " candidates"]
SUBSTITUTIONS_PER_RANK = 4
"""The substitutions that are tried for each rank, of which some are duplicates or negations."""
_MAX_SUBSTITUTIONS = 3
"""In how many factors a ranked candidate may differ from those that the ranking starts from."""


def _compute_residuals(
    verifier: Verifier, instance: ProblemInstance, shortlist: Shortlist
) -> tuple[Residuals, list[Planar]]:
    """Each candidate's residual, which is infinite for an empty row, and its composed vectors."""
    fits = jax.vmap(lambda indices: verifier.compute_fits(instance, indices))(shortlist)
    residuals = sum(fit.candidate.residual for fit in fits) / len(fits)
    return jnp.where(shortlist[:, 0] < 0, jnp.inf, residuals), [fit.product for fit in fits]


def _find_equivalents(products: list[Planar], row: Int[Array, ""] | int) -> Bool[Array, " rows"]:
    return jnp.stack([are_equivalent(each, each[row]) for each in products]).all(0)


def rank_candidates(
    verifier: Verifier, instance: ProblemInstance, shortlist: Shortlist, count: int
) -> tuple[Shortlist, Residuals]:
    """The best `count` candidates whose products differ, and their residuals. If there are too
    few, empty rows follow. Of equivalent candidates, the earliest is kept."""
    residuals, products = _compute_residuals(verifier, instance, shortlist)

    def pop_best(residuals: Residuals) -> tuple[Residuals, tuple[Array, Array]]:
        is_best = _find_equivalents(products, residuals.argmin())
        is_best |= jnp.arange(len(residuals)) == residuals.argmin()
        is_best &= jnp.isfinite(residuals)
        best = jnp.where(is_best.any(), shortlist[is_best.argmax()], -1)
        return jnp.where(is_best, jnp.inf, residuals), (best, jnp.minimum(residuals.min(), 1))

    return scan(pop_best, residuals, count)[1]


def find_best_pair(
    verifier: Verifier, instance: ProblemInstance, shortlist: Shortlist, choice_count: int
) -> tuple[Indices, Float[Array, ""]]:
    """The best of the first `choice_count` candidates, and the least residual among all those
    that are not equivalent to it."""
    residuals, products = _compute_residuals(verifier, instance, shortlist)
    best = residuals[:choice_count].argmin()
    return shortlist[best], jnp.where(_find_equivalents(products, best), 1, residuals).min()


def find_best_competitor(
    verifier: Verifier, instance: ProblemInstance, indices: Indices, shortlist: Shortlist
) -> tuple[Indices, Float[Array, ""]]:
    """The best candidate that is not equivalent to `indices`, and its residual, or ∞ for none."""
    shortlist = jnp.concatenate([indices[None], shortlist])
    residuals, products = _compute_residuals(verifier, instance, shortlist)
    residuals = jnp.where(_find_equivalents(products, 0), jnp.inf, residuals)
    return shortlist[residuals.argmin()], residuals.min()


def rank_neighbours(
    verifier: Verifier, instance: ProblemInstance, shortlist: Shortlist, count: int
) -> tuple[Shortlist, Residuals]:
    """`rank_candidates` among the shortlist and a few substitutions in the best of it."""

    def find_substitutions(indices: Array) -> Shortlist:
        gains = verifier.compute_gains(instance, indices)
        best, flat = lax.top_k(gains.ravel(), min(SUBSTITUTIONS_PER_RANK * count, gains.size))
        substituted = jax.vmap(apply_substitution, (None, None, 0))(indices, gains, flat)
        return jnp.where((best[:, None] > -jnp.inf) & (indices[0] >= 0), substituted, -1)

    def expand(_: Array, ranking: tuple[Shortlist, Residuals]) -> tuple[Shortlist, Residuals]:
        neighbours = jax.vmap(find_substitutions)(ranking[0]).reshape(-1, len(verifier.sizes))
        return rank_candidates(verifier, instance, jnp.concatenate([ranking[0], neighbours]), count)

    ranking = rank_candidates(verifier, instance, shortlist, count)
    return fori_loop(_MAX_SUBSTITUTIONS, expand, ranking)
