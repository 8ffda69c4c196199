"""Every single-factor substitution in a candidate, and how it would fit."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from ..algebra.planar import TINY, Planar, total
from ..support.named import pytree
from .codes import Code, Indices, stack_padded
from .fit import Fit

MIN_DISTANCE = 1e-5
"""The resolution of 1 − similarity² in float32."""
_DUPLICATE_DISTANCE = 1e-10
"""The squared distance under which two codewords are duplicates."""


@pytree
class Substitutions:
    """Each array has an entry for each factor and each codeword that could replace its own.

    Attributes:
        similarity: the cosine between the substituted product and the candidate's.
        residual_weight: the residual's coefficient on the substituted product.
        residual_variance: the expected power of that coefficient, if the residual is noise.
        weight: the query's coefficient on the substituted product.
        scale: brings the substituted product to unit RMS.
        is_competitor: False for the candidate's codewords, their duplicates and negations, and
            padding.
        gains: how much more of the query a competitor explains than the candidate, and −∞ for
            the other entries.
    """

    similarity: Planar
    residual_weight: Planar
    residual_variance: Float[Array, "factors codewords"]
    weight: Planar
    scale: Float[Array, "factors codewords"]
    is_competitor: Bool[Array, "factors codewords"]
    gains: Float[Array, "factors codewords"]

    @property
    def distance(self) -> Float[Array, "factors codewords"]:
        """1 − similarity²."""
        return 1 - self.similarity.power()


def compute_substitutions(code: Code, query: Planar, fit: Fit) -> Substitutions:
    dim, indices = float(len(query.re)), fit.candidate.indices
    residual = query - fit.product * fit.weight
    targets = Planar.stack([fit.product, residual])
    weights = jnp.stack([jnp.ones_like(query.re), residual.power()])
    scores, powers = code.score_substitutions(indices, range(len(indices)), targets, weights)
    scale = lax.rsqrt(dim * powers[:, 0] + TINY)
    similarity, residual_weight = scores[:, 0] * scale, scores[:, 1] * scale
    # Rounding hides a tiny difference in similarity, but not in the residual's coefficient, which
    # only a duplicate or a negation shares with the candidate's codeword.
    own = residual_weight.map(lambda plane: jnp.take_along_axis(plane, indices[:, None], 1))
    difference = dim**2 * (residual_weight - similarity * own).power()
    differs = 1 - similarity.power() > MIN_DISTANCE
    differs |= difference > _DUPLICATE_DISTANCE * total(residual.power())
    differs &= lax.broadcasted_iota(indices.dtype, differs.shape, 1) != indices[:, None]
    weight = similarity * fit.weight + residual_weight
    is_competitor = stack_padded([each.valid for each in code.codebooks]) & differs
    gains = jnp.where(is_competitor, weight.power() - fit.weight.power(), -jnp.inf)
    variance = powers[:, 1] * scale**2
    return Substitutions(
        similarity, residual_weight, variance, weight, dim * scale, is_competitor, gains
    )


def apply_substitution(
    indices: Indices, gains: Float[Array, "factors codewords"], flat_index: Int[Array, ""]
) -> Indices:
    """The indices after the substitution at `flat_index` in the flattened `gains`."""
    factor, codeword = jnp.divmod(flat_index.astype(jnp.int32), gains.shape[1])
    return jnp.where(jnp.arange(len(indices), dtype=jnp.int32) == factor, codeword, indices)
