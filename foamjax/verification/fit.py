"""How well one combination of codewords explains a query. Both are at unit RMS.

The factors are stacked wherever they can be, since compile time follows the number of kernels.
"""

from collections.abc import Sequence
from enum import IntEnum
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from ..algebra.packing import Words
from ..algebra.planar import TINY, Planar, total
from ..support.hyper import Scalar
from ..support.loops import select
from ..support.named import pytree
from .codes import Code, Indices

EXACT_RESIDUAL = 1e-10
"""Rounding leaves the residual of an exact float32 product of many factors under this."""
MIN_NOISE = 3e-6
"""The resolution of a residual that is computed from a float32 similarity."""
_EMPTY_RESIDUAL = 2.0
"""The residual of an empty candidate, which is worse than any real one."""
_CLOSE_RESIDUAL = 2e-4
"""A smaller residual is significant even where D is too small for the significance test."""
_GOOD_RESIDUAL = 0.25
"""A smaller residual is a best match, if it would be significant for elements of equal modulus."""
_FALSE_POSITIVE_RATE = 1e-6
"""The probability that any combination at all is significant for an unrelated query."""
_MIN_LOG_ODDS = 12.0
"""A solution must be e¹², or 160,000, times as likely as its best competitor."""
_ABSOLUTE_TOLERANCE, _RELATIVE_TOLERANCE = 2e-5, 1e-2
"""The residuals of equivalent candidates differ by rounding, which is within both."""


class VerificationStatus(IntEnum):
    NOT_SIGNIFICANT = 0
    SIGNIFICANT = 1
    VERIFIED = 2


@pytree
class Candidate:
    """A combination of codewords with its fit, or a batch of those along a first axis.

    Attributes:
        indices: a codeword for each factor, or −1 for an empty candidate.
        residual: the fraction of the query's power that it leaves unexplained, 1 − similarity².
        competitor_residual: the residual of the best other combination known, or 1.
        status: a `VerificationStatus`.
    """

    indices: Indices
    residual: Scalar
    competitor_residual: Scalar
    status: Int[Array, ""]

    @staticmethod
    def make_empty(count: int, factor_count: int) -> "Candidate":
        dtype: Any = jax.dtypes.canonicalize_dtype(float)
        fields: Any = (
            np.full((count, factor_count), -1, np.int32),
            np.full(count, _EMPTY_RESIDUAL, dtype),
            np.ones(count, dtype),
            np.zeros(count, np.int32),
        )
        return Candidate(*fields)

    @property
    def is_empty(self) -> Bool[Array, ""]:
        return self.residual == _EMPTY_RESIDUAL

    @property
    def is_exact(self) -> Bool[Array, ""]:
        return self.residual < EXACT_RESIDUAL

    @property
    def is_significant(self) -> Bool[Array, ""]:
        return self.status >= VerificationStatus.SIGNIFICANT.value

    @property
    def is_verified(self) -> Bool[Array, ""]:
        return self.status == VerificationStatus.VERIFIED.value

    def has_same_residual(self, other: "Candidate") -> Bool[Array, ""]:
        """Whether they fit equally well, as the two orders of a shared codebook do."""
        difference = abs(self.residual - other.residual)
        return (difference <= _ABSOLUTE_TOLERANCE) & (
            difference <= _RELATIVE_TOLERANCE * self.residual
        )

    def outweighs_competitor(self, dim: int) -> Bool[Array, ""]:
        """Whether its log odds reach `_MIN_LOG_ODDS`, if the residual is normal noise."""
        noise = jnp.maximum(self.residual, MIN_NOISE)
        return dim * (self.competitor_residual - self.residual) / (2 * noise) > _MIN_LOG_ODDS

    def add_competitor(self, residual: Scalar, dim: int) -> "Candidate":
        """Accounts for another combination, which can revoke the verification."""
        residual = jnp.minimum(self.competitor_residual, residual)
        updated = Candidate(self.indices, self.residual, residual, self.status)
        is_refuted = self.is_verified & ~self.is_exact & ~updated.outweighs_competitor(dim)
        status = jnp.where(is_refuted, VerificationStatus.SIGNIFICANT.value, self.status)
        return Candidate(self.indices, self.residual, residual, status)


def select_better(old: Candidate, new: Candidate, dim: int) -> Candidate:
    """The one that fits better, with the other as its competitor unless they fit equally well."""
    is_same = old.has_same_residual(new)
    is_better = jnp.where(is_same, new.status > old.status, new.residual < old.residual)
    competitor_residual = jnp.where(
        is_same,
        jnp.minimum(old.competitor_residual, new.competitor_residual),
        jnp.maximum(old.residual, new.residual),
    )
    return select(is_better, new, old).add_competitor(competitor_residual, dim)


@pytree
class Fit:
    """The least-squares fit of one composed vector to a query.

    Attributes:
        candidate: with no competitor considered, so verified only if it is exact.
        product: the composed vector, at unit RMS.
        weight: the query's coefficient on that vector.
        is_significant: whether no combination would fit so well by chance, given independent
            elements.
        z_score: the similarity in standard deviations, given independent elements.
    """

    candidate: Candidate
    product: Planar
    weight: Planar
    is_significant: Bool[Array, ""]
    z_score: Scalar


def compute_significance_threshold(codebooks: Sequence[Words]) -> Scalar:
    """The negative log p-value that a match needs, corrected for the number of combinations."""
    return sum(jnp.log(each.count) for each in codebooks) - jnp.log(_FALSE_POSITIVE_RATE)


def compute_fit(code: Code, query: Planar, indices: Indices) -> Fit:
    composed, dim = code.compose(indices), len(query.re)
    w = query * composed.conj()
    terms = [query.power(), composed.power(), w.re, w.re**2]
    if w.im is not None:
        terms += [w.im, w.im**2, w.re * w.im]
    means = [*(total(term) / dim for term in terms), 0, 0, 0]
    query_power, product_power, re, re_square, im, im_square, cross = means[:7]
    scale = lax.rsqrt(product_power + TINY)
    unit, weight = composed * scale, Planar(re, None if w.im is None else im) * scale
    # Summed directly, the residual resolves errors that 1 − similarity² would round away. Rounding
    # in the weight leaves a component along the product, which is subtracted.
    error = query - unit * weight
    rounding = (error * unit.conj()).map(lambda plane: total(plane) / dim).power()
    residual = (jnp.abs(total(error.power()) / dim - rounding) + TINY) / (query_power + TINY)
    # (Σw)² / Σw², with the similarity's phase removed from w. For symmetric, independent terms of
    # any distribution, it exceeds x with a probability of at most exp(−x / 2).
    variance = re**2 * re_square + 2 * re * im * cross + im**2 * im_square
    statistic = dim * (re**2 + im**2) ** 2 / (variance + TINY)
    threshold = compute_significance_threshold(code.codebooks)
    real_dim = dim if composed.im is None else 2 * dim
    is_significant = (statistic / 2 > threshold) | (residual < _CLOSE_RESIDUAL)
    # Where a few large elements dominate, even a close fit can be chance, but it is a best match.
    is_good = (residual < _GOOD_RESIDUAL) & (real_dim * (1 - residual) / 2 > threshold)
    status = jnp.where(
        residual < EXACT_RESIDUAL,
        VerificationStatus.VERIFIED.value,
        (is_significant | is_good).astype(jnp.int32),
    )
    z_score = jnp.sqrt(real_dim * (re**2 + im**2) / (re_square + im_square + TINY))
    candidate = Candidate(indices, residual, jnp.ones_like(residual), status)
    return Fit(candidate, unit, weight, is_significant, z_score)


def are_equivalent(first: Planar, second: Planar) -> Bool[Array, "..."]:
    """Whether products at unit RMS are the same, up to a sign or phase."""
    second = second.map(lambda plane: jnp.broadcast_to(plane, first.re.shape))
    similarity = (first * second.conj()).map(lambda plane: total(plane) / plane.shape[-1])
    distance: Float[Array, "..."] = total((first - second * similarity[..., None]).power())
    return distance < EXACT_RESIDUAL * first.re.shape[-1]
