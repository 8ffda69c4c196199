"""The tests that an inexact candidate must pass to be `solved`."""

import dataclasses
from collections.abc import Sequence

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from ..algebra.packing import Words
from ..algebra.planar import Planar, total
from ..support.hyper import Scalar
from ..support.loops import take
from .codes import Code, Indices
from .coherence import Coherence
from .fit import (
    MIN_NOISE,
    Candidate,
    VerificationStatus,
    compute_fit,
    compute_significance_threshold,
)
from .substitutions import MIN_DISTANCE, Substitutions, apply_substitution, compute_substitutions

_FALSE_NEGATIVE_RATE = 1e-3
"""The probability that pure noise resembles a substitution, and fails `is_residual_noise`."""
_MIN_MARGIN_Z_SCORE = 3.0
"""The margin over a competitor, in standard errors estimated from the query's elements."""
_MIN_DETECTION_STATISTIC = 56.0
"""The squared z-score that a missing codeword must give: 7.5², of which about 4 reach the threshold
of `is_residual_noise`, and the rest make a failure to reach it negligible."""


def apply_criteria(
    coherence: Coherence, code: Code, query: Planar, indices: Indices
) -> tuple[Candidate, Float[Array, "factors codewords"]]:
    """The candidate with its status for one query, and the gain of each substitution."""
    dim, fit = len(query.re), compute_fit(code, query, indices)
    substitutions, residual = compute_substitutions(code, query, fit), fit.candidate.residual
    best = substitutions.gains.argmax()
    competitor_residual = (residual - substitutions.gains.ravel()[best]).clip(0, 1)
    candidate = dataclasses.replace(fit.candidate, competitor_residual=competitor_residual)

    competitor = code.compose(apply_substitution(indices, substitutions.gains, best))
    competitor *= take(substitutions.scale.ravel(), best)
    phase = take(substitutions.weight.map(jnp.ravel), best).unit_modulus()
    difference = fit.product * fit.weight.unit_modulus() - competitor * phase
    beats_substitutions = (
        candidate.outweighs_competitor(dim)
        & has_robust_margin(query, difference)
        & can_detect_missing_codeword(substitutions, coherence, residual, dim)
    )
    threshold = compute_significance_threshold(code.codebooks)
    is_verified = (
        fit.is_significant
        & coherence.exceeds_false_positive_threshold(fit.z_score, residual, threshold)
        & is_residual_noise(code.codebooks, substitutions, residual, dim)
        & (beats_substitutions | ~substitutions.is_competitor.any())
    )
    status = jnp.where(is_verified, VerificationStatus.VERIFIED.value, candidate.status)
    return dataclasses.replace(candidate, status=status), substitutions.gains


def is_residual_noise(
    codebooks: Sequence[Words], substitutions: Substitutions, residual: Scalar, dim: int
) -> Bool[Array, ""]:
    """Whether the residual resembles no substitution. It does if a codeword is wrong or missing."""
    white_variance = jnp.maximum(residual, MIN_NOISE) / dim
    variance = jnp.maximum(substitutions.residual_variance, white_variance) * substitutions.distance
    # A circular variable's power has a lighter tail than a real one's.
    tail = 1 if all(each.vectors.im is not None for each in codebooks) else 2
    threshold = tail * jnp.log(sum(each.count for each in codebooks) / _FALSE_NEGATIVE_RATE)
    is_outlier = substitutions.residual_weight.power() > threshold * variance
    return ~jnp.any(substitutions.is_competitor & is_outlier)


def has_robust_margin(query: Planar, difference: Planar) -> Bool[Array, ""]:
    """Whether the margin over a competitor, whose product differs by `difference`, comes from many
    elements. Odds that assume normal noise would be misled by a few flipped signs."""
    terms = (query * difference.conj()).re
    margin, variance = total(jnp.stack([terms, terms**2]))
    return margin > _MIN_MARGIN_Z_SCORE * jnp.sqrt(variance)


def can_detect_missing_codeword(
    substitutions: Substitutions, coherence: Coherence, residual: Scalar, dim: int
) -> Bool[Array, ""]:
    """Whether a missing codeword, as close as any two in its codebook, would have been detected.

    Either it would leave a larger residual than this, or the noise is low enough for the
    candidate's nearest neighbour to reveal it in `is_residual_noise`.
    """
    nearest = jnp.where(substitutions.is_competitor, substitutions.distance, 1).min(1)
    distance, is_smooth = jnp.minimum(nearest, coherence.spacings), coherence.spacings < 1
    signal = dim * distance * jnp.where(is_smooth, 1 - nearest, 1) * (1 - residual)
    is_detectable = signal > _MIN_DETECTION_STATISTIC * jnp.maximum(residual, MIN_NOISE)
    is_within_half = is_smooth & (4 * residual < distance)
    return jnp.all((is_detectable | is_within_half) & (nearest > MIN_DISTANCE))
