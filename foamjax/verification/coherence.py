"""How similar the products of some codebooks are, beyond what their codewords explain.

If codebooks are independent, the similarity of two products is the product of their codewords'
similarities, plus an *excess similarity* that is normal with variance 1/N. A candidate's close
competitors are then single-factor substitutions. Block codes, images and codebooks that share an
encoder violate this, so it is measured.
"""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from ..algebra.packing import Words
from ..support.hyper import Scalar
from ..support.named import pytree
from ..support.staging import cond, get_namespace
from .pairs import (
    RANDOM_PRODUCT_COUNT,
    Compose,
    Pairs,
    Rows,
    compute_cosines,
    find_closest_compositions,
    find_closest_products,
    sample_random_pairs,
)
from .substitutions import MIN_DISTANCE

_HASHED_PER_ROOT, _MIN_HASHED, _MAX_HASHED = 300, 2**12, 2**19
"""Hashing n products tests n²/2 pairs. With n = 300 √S, that detects near misses that affect about
one product in 10⁴."""
_MAX_COMPOSED = 2**11
"""How many vectors of another composition are formed, to compare all their pairs."""
_MAX_EXTRA_FACTORS = 4
"""How many factors may be added to the products, where there are too few of those to hash."""
_OUTLIER_Z_SCORE = 4.5
"""A cumulant is abnormal this many standard errors out, as for few independent codes in 10⁴."""
_OUTLIER_RATE = 1e-4
"""The probability that the closest pair of an independent code is classed as an outlier."""
_MAX_EXTRA_VARIANCE = 0.2
"""The significance threshold has enough margin for this much extra variance."""
_SPACING_SAMPLE_SIZE = 64
_NEIGHBOUR_DISTANCE = 1 - 0.6**2
"""Codewords at a smaller 1 − similarity² are neighbours, as in a smooth code."""
_MAX_SPACING_RATIO = 1.4
"""On a grid, the typical distance between neighbours is within this ratio of the smallest."""
_CONTINUOUS_SIMILARITY = 0.85
"""An unexplained similarity above this indicates that other pairs are arbitrarily close."""


@pytree
class Coherence:
    """The statistics of a code that verification needs.

    Attributes:
        jump_size: the size, in standard deviations, of the terms that add up to an excess
            similarity, such as the matching blocks of a block code, or 0 if the excess is normal.
        sampled_similarity: the greatest similarity among random pairs of distinct products.
        max_similarity: the greatest that a search for close pairs found.
        is_bounded: False if products seem to be arbitrarily close, so that no inexact candidate can
            be verified.
        spacings: for each codebook, the least 1 − similarity² between codewords, or 1 if none are
            more similar than by chance.
    """

    jump_size: Scalar
    sampled_similarity: Scalar
    max_similarity: Scalar
    is_bounded: Bool[Array, ""]
    spacings: Float[Array, " factors"]

    @staticmethod
    def make_independent(factor_count: int, dim: int) -> "Coherence":
        """That of codebooks that are known to be drawn independently."""
        similarity = min(_OUTLIER_Z_SCORE / dim**0.5, 1)
        return _make_coherence(np, 0, similarity, 0, True, [1] * factor_count)

    @property
    def is_independent(self) -> bool:
        """Whether nothing distinguishes the code from a random one. It needs concrete values."""
        return bool(self.is_bounded and self.jump_size == 0 and np.all(self.spacings == 1))

    def exceeds_false_positive_threshold(
        self, z_score: Scalar, residual: Scalar, threshold: Scalar
    ) -> Bool[Array, ""]:
        """Whether a match that is significant for independent elements is so for this code: its
        p-value is small enough, or it is within half the angle between the closest products."""
        is_within_half = 2 * residual < 1 - self.max_similarity
        is_unlikely = _compute_negative_log_p(z_score, self.jump_size) > threshold
        return self.is_bounded & ((self.jump_size == 0) | is_unlikely | is_within_half)


def _make_coherence(xp: Any, *fields: Any) -> Coherence:
    real = jax.dtypes.canonicalize_dtype(float)
    return Coherence(*map(xp.asarray, fields, (real, real, real, bool, real)))


def _compute_negative_log_p(z_score: Any, jump_size: Any) -> Any:
    """By Bennett's bound for the excess similarity. Without jumps, it is z²/2."""
    xp = get_namespace(z_score, jump_size)
    x = xp.maximum(jump_size * z_score, 0.01)
    return z_score**2 * ((1 + x) * xp.log1p(x) - x) / x**2


def _measure_spacing(codebook: Rows, rng: np.random.Generator) -> tuple[Any, Any, Any]:
    """A codebook's spacing, whether a quarter of its codewords have neighbours, and whether it is
    uneven: some are unusually close, so they lie on no grid and a missing one could be closer."""
    xp, sample = get_namespace(codebook), _sample_rows(codebook, _SPACING_SAMPLE_SIZE, rng)
    distances = 1 - abs(compute_cosines(sample, codebook)) ** 2
    nearest = xp.sort(xp.where(distances > MIN_DISTANCE, distances, 1).min(1))
    smallest, typical = nearest[0], nearest[len(nearest) // 4]
    statistic = (1 - smallest) * codebook.shape[1] / (1 if xp.iscomplexobj(codebook) else 2)
    spacing = xp.where(statistic > math.log(distances.size / _OUTLIER_RATE), smallest, 1)
    is_uneven = (spacing < _NEIGHBOUR_DISTANCE) & (typical > _MAX_SPACING_RATIO * spacing)
    return spacing, typical < _NEIGHBOUR_DISTANCE, is_uneven


def measure_coherence(
    codebooks: Sequence[Words], sizes: Sequence[int], compose: Compose | None = None
) -> Coherence:
    """Of the elementwise products, or else of what `compose` gives.

    Args:
        codebooks: with NumPy or JAX arrays. Factors that share a codebook pass the same object.
        sizes: their numbers of codewords, without padding.
    """
    xp, rng = get_namespace(codebooks[0].power), np.random.default_rng(0)
    distinct = {id(each): (each, size) for each, size in zip(codebooks, sizes)}
    rows = {key: _get_rows(*value) for key, value in distinct.items()}
    measured = {key: _measure_spacing(each, rng) for key, each in rows.items()}
    spacings, _, is_uneven = map(xp.stack, zip(*(measured[id(each)] for each in codebooks)))
    factors = [rows[id(each)] for each in codebooks]

    def measure(extra_factors: Sequence[Rows]) -> Coherence:
        limit = _MAX_COMPOSED if compose else _MAX_HASHED
        samples = _sample_codebooks(factors, extra_factors, limit, rng)
        return _summarize_samples(samples, compose, rng, spacings, is_uneven.any())

    # Longer products belong to the same code, and show what a missing codeword could resemble. That
    # is false for smooth codebooks, whose codewords would cancel, and for moduli other than 1.
    keys = [key for key in rows if xp.iscomplexobj(rows[key])]
    if compose or not keys or _has_enough_products(factors, factors, _MAX_HASHED):
        return measure([])
    is_repeatable = xp.stack([distinct[key][0].unit_modulus & ~measured[key][1] for key in keys])
    return cond(
        is_repeatable.any(),
        lambda: measure(_select_extra_factors([rows[key] for key in keys], is_repeatable, rng)),
        lambda: measure([]),
    )


def _select_extra_factors(
    codebooks: Sequence[Rows], is_repeatable: Bool[Any, " codebooks"], rng: np.random.Generator
) -> list[Rows]:
    """A sample of each repeatable codebook, and of the first of those in place of any other."""
    xp, size = get_namespace(is_repeatable), min(max(map(len, codebooks)), _SPACING_SAMPLE_SIZE)
    samples = xp.stack([each[np.resize(rng.permutation(len(each)), size)] for each in codebooks])
    return list(samples[xp.where(is_repeatable, np.arange(len(codebooks)), is_repeatable.argmax())])


def _summarize_samples(
    samples: Sequence[Rows],
    compose: Compose | None,
    rng: np.random.Generator,
    spacings: Float[Any, " factors"],
    is_uneven: Bool[Any, ""],
) -> Coherence:
    xp, typical = get_namespace(spacings), sample_random_pairs(samples, rng, compose)
    jump_size, is_correlated = _measure_cumulants(typical)
    closest = (
        find_closest_compositions(samples, compose)
        if compose
        else find_closest_products(samples, rng)
    )
    similarity = xp.concatenate([typical.similarity, closest.similarity])
    z_score = abs(xp.concatenate([typical.z_score, closest.z_score]))
    threshold = 2 * math.log(math.prod(map(len, samples))) - math.log(_OUTLIER_RATE)
    is_continuous = ((z_score**2 / 2 > threshold) & (similarity > _CONTINUOUS_SIMILARITY)).any()
    has_outlier = _compute_negative_log_p(z_score.max(), jump_size) > threshold
    is_bounded = ~(is_correlated | is_uneven | is_continuous | has_outlier)
    similarities = typical.similarity.max(), similarity.max()
    return _make_coherence(xp, jump_size, *similarities, is_bounded, spacings)


def _get_rows(codebook: Words, size: int) -> Rows:
    re, im = codebook.vectors.re[:size], codebook.vectors.im
    if im is None:
        return re
    planes = get_namespace(re).stack([re, im[:size]], -1)
    return planes.view(jnp.complex128 if re.dtype == np.float64 else jnp.complex64)[..., 0]


def _sample_rows(rows: Rows, count: int, rng: np.random.Generator) -> Rows:
    return rows[rng.permutation(len(rows))[:count]]


def _get_product_count(factors: Sequence[Rows], limit: int) -> int:
    """How many products to sample."""
    root = math.isqrt(math.prod(map(len, factors)))
    return min(max(_HASHED_PER_ROOT * root, _MIN_HASHED), limit)


def _has_enough_products(codebooks: Sequence[Rows], factors: Sequence[Rows], limit: int) -> bool:
    return math.prod(map(len, codebooks)) >= _get_product_count(factors, limit)


def _sample_codebooks(
    factors: Sequence[Rows], extra_factors: Sequence[Rows], limit: int, rng: np.random.Generator
) -> list[Rows]:
    """Some codewords of each codebook, with at most `limit` products between them."""
    codebooks = list(factors)
    for extra in (list(extra_factors) * _MAX_EXTRA_FACTORS)[:_MAX_EXTRA_FACTORS]:
        if not _has_enough_products(codebooks, factors, limit):
            codebooks.append(extra)
    sizes = [min(len(each), math.isqrt(_MAX_HASHED)) for each in codebooks]
    while math.prod(sizes) > _get_product_count(factors, limit):
        sizes[sizes.index(max(sizes))] = max(sizes) * 15 // 16
    return [_sample_rows(each, size, rng) for each, size in zip(codebooks, sizes)]


def _measure_cumulants(pairs: Pairs) -> tuple[Any, Any]:
    """The jump size, from those cumulants of the excess similarity that are abnormal, and whether
    its variance is too large. That indicates correlated elements, as in samples of an image."""
    xp, pair_count = get_namespace(pairs.z_score), math.comb(RANDOM_PRODUCT_COUNT, 2)
    count, square = pairs.is_distinct.sum().astype(pairs.z_score.dtype), pairs.z_score**2
    second, third, fourth = (
        x.sum() / xp.maximum(count, 1) for x in (square, square * pairs.z_score, square**2)
    )
    # Where many pairs are equivalent, the code is small and the distinct pairs repeat too.
    effective_count = pair_count / (pair_count - count + 1)

    def keep_if_abnormal(cumulant: Any, sampling_variance: float) -> Any:
        error = xp.sqrt(sampling_variance / effective_count)
        return xp.where(cumulant > _OUTLIER_Z_SCORE * error, cumulant + error, 0)

    variance = xp.maximum(second, 1)
    skewness = keep_if_abnormal(third / variance**1.5, 15)
    kurtosis = keep_if_abnormal(fourth / variance**2 - 3, 96)
    is_correlated = keep_if_abnormal(second - 1, 2) > _MAX_EXTRA_VARIANCE
    return xp.maximum(skewness, xp.sqrt(kurtosis)), is_correlated
