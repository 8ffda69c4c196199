"""Pairs of products, sampled to measure how similar a code's products are.

Codebooks here are `[codewords, D]` arrays at unit RMS, from NumPy or JAX. All shapes and random
draws depend on their shapes alone, so that the same code can be traced.
"""

import functools
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jax import lax
from jaxtyping import Bool, Float, Inexact, Int

from ..algebra.hashing import HASH_BITS, as_column, bits_for, coding_for, mix_hash
from ..algebra.planar import TINY
from ..support.staging import get_namespace
from .substitutions import MIN_DISTANCE

Rows = Inexact[Any, "rows dim"]
Compose = Callable[[Sequence[Rows]], Rows]
"""From a row of codewords for each factor to a row of composed vectors."""
RANDOM_PRODUCT_COUNT = 160
"""How many random products are compared with each other."""
_CLOSEST_PAIR_COUNT = 64
_MIN_VARIANCE = 0.25
"""Sparse products may barely overlap, which must not make their z-score large."""


@dataclass(frozen=True)
class Pairs:
    """Statistics of pairs of products. Both are 0 for a pair of equivalent products.

    Attributes:
        similarity: the modulus of each pair's cosine.
        z_score: the real part of its excess similarity, in standard deviations for independent
            elements.
        is_distinct: False for equivalent products.
    """

    similarity: Float[Any, " pairs"]
    z_score: Float[Any, " pairs"]
    is_distinct: Bool[Any, " pairs"]


def _make_pairs(cosine: Any, expected: Any, variance: Any, dim: int) -> Pairs:
    """`variance` is the mean square of the terms whose mean is `cosine`."""
    xp, similarity = get_namespace(cosine), abs(cosine)
    z_score = (cosine - expected).real * xp.sqrt(dim / xp.maximum(variance, _MIN_VARIANCE))
    is_distinct = 1 - similarity**2 > MIN_DISTANCE
    return Pairs(
        xp.where(is_distinct, similarity, 0), xp.where(is_distinct, z_score, 0), is_distinct
    )


def _multiply(parts: Iterable[Any]) -> Any:
    return functools.reduce(operator.mul, parts)


def _compute_norms(rows: Rows) -> Float[Any, " rows"]:
    xp = get_namespace(rows)
    return xp.sqrt(xp.vecdot(rows, rows).real + TINY)


def _normalize_rows(rows: Rows) -> Rows:
    return rows * (rows.shape[1] ** 0.5 / _compute_norms(rows)[:, None]).astype(rows.dtype)


def _compute_real_gram(rows: Rows) -> Float[Any, "rows rows"]:
    planes = rows.view(rows.real.dtype)
    return planes @ planes.T / rows.shape[1]


def compute_cosines(first: Rows, second: Rows) -> Inexact[Any, "first second"]:
    """With the rows' own norms, since unit RMS holds only to rounding."""
    products = (first.conj() @ second.T).conj()
    norms = _compute_norms(first)[:, None] * _compute_norms(second)[None]
    return products * (1 / norms).astype(products.dtype)


def _find_smallest(values: Any, count: int) -> Int[Any, " count"]:
    """The indices of the `count` smallest values, or of all if there are fewer."""
    count = min(count, len(values))
    if get_namespace(values) is np:
        return np.argpartition(values, count - 1)[:count] if count else np.zeros(0, int)
    return lax.top_k(-values, count)[1]


def sample_random_pairs(
    codebooks: Sequence[Rows], rng: np.random.Generator, compose: Compose | None
) -> Pairs:
    """All pairs of some random products."""
    codebooks = [each[:RANDOM_PRODUCT_COUNT] for each in codebooks]
    samples = [(each, rng.permutation(RANDOM_PRODUCT_COUNT) % len(each)) for each in codebooks]
    products = _normalize_rows((compose or _multiply)([each[rows] for each, rows in samples]))
    first, second = np.triu_indices(RANDOM_PRODUCT_COUNT, 1)
    expected = _multiply(
        compute_cosines(each, each)[rows[first], rows[second]] for each, rows in samples
    )
    # (Re w)² = (|w|² + Re w²) / 2, where w is one product times another's conjugate.
    variance = (_compute_real_gram(abs(products) ** 2) + _compute_real_gram(products**2)) / 2
    cosine = compute_cosines(products, products)[first, second]
    return _make_pairs(cosine, expected, variance[first, second], products.shape[1])


def find_closest_products(codebooks: Sequence[Rows], rng: np.random.Generator) -> Pairs:
    """The most similar pairs that hashing finds among all the products."""
    xp, dim = get_namespace(*codebooks), codebooks[0].shape[1]
    count = math.prod(map(len, codebooks))
    coding = coding_for(any(map(xp.iscomplexobj, codebooks)))
    coordinates = np.resize(rng.permutation(dim), 1 + HASH_BITS + coding.sketch_length)
    phases = (xp.angle(each[:, coordinates].T) * (256 / math.tau) for each in codebooks)
    codes = [coding.code(xp.round(each).astype(np.int32).astype(np.uint8)) for each in phases]
    heads, tails = coding.all_products(codes[:-1]), codes[-1]
    hashed = HASH_BITS // coding.per_integer
    hashes = coding.hash(coding.bind(as_column(heads[:hashed]), tails[:hashed]), np.uint32(0))
    bucket_count = 2 << bits_for(count)
    pair = _pair_collisions(hashes.ravel() & np.uint32(bucket_count - 1), bucket_count)

    def get_sketches(numbers: Any) -> Any:
        parts = zip((heads, tails), xp.divmod(numbers, len(codebooks[-1])))
        return coding.bind(
            *(tuple(xp.take(each, rows) for each in coding.sketch(code)) for code, rows in parts)
        )

    difference = coding.unbind(*map(get_sketches, pair))
    mismatches = sum(map(xp.bitwise_count, coding.opposed(difference)))
    # Equivalent products collide far more often than near misses do, so they are ranked last.
    differs = functools.reduce(operator.or_, coding.nonzero(difference)) != 0
    mismatches = xp.where(differs, mismatches, coding.sketch_length).astype(np.float32)
    tie_breaks = mix_hash(np.uint32(0), pair[0]).astype(np.float32) / 2.0**32
    closest, codewords = pair[:, _find_smallest(mismatches + tie_breaks, _CLOSEST_PAIR_COUNT)], []
    for codebook in reversed(codebooks):
        closest, rows = xp.divmod(closest, len(codebook))
        codewords.append(codebook[rows])
    return _compare_pairs(codewords, _multiply(codewords))


def _pair_collisions(buckets: Any, bucket_count: int) -> Int[Any, "2 pairs"]:
    """Pairs each item with one in its bucket. NumPy omits the items that get themselves."""
    xp = get_namespace(buckets)
    numbers, table = xp.arange(len(buckets), dtype=np.int32), xp.zeros(bucket_count, np.int32)
    if xp is not np:
        return xp.stack([numbers, table.at[buckets].max(numbers)[buckets]])
    table[buckets] = numbers
    partners = table.take(buckets)
    colliding = np.flatnonzero(partners != numbers)
    return np.stack([colliding, partners[colliding]])


def find_closest_compositions(codebooks: Sequence[Rows], compose: Compose) -> Pairs:
    """The most similar pairs among all the composed vectors, which must be formed in full."""
    xp = get_namespace(*codebooks)
    indices = np.indices(list(map(len, codebooks))).reshape(len(codebooks), -1)
    codewords = [each[rows] for each, rows in zip(codebooks, indices)]
    vectors = compose(codewords)
    similarity = xp.triu(abs(compute_cosines(vectors, vectors)), 1)
    similarity = xp.where(1 - similarity**2 > MIN_DISTANCE, similarity, 0)
    first = _find_smallest(-similarity.max(1), _CLOSEST_PAIR_COUNT)
    pair = xp.stack([first, similarity.argmax(1)[first].astype(first.dtype)])
    return _compare_pairs([each[pair] for each in codewords], vectors[pair])


def _compare_pairs(codewords: Sequence[Inexact[Any, "2 pairs dim"]], composed: Any) -> Pairs:
    xp, (first, second) = get_namespace(composed), map(_normalize_rows, composed)
    terms = first * second.conj()
    expected = _multiply(xp.vecdot(other, one) / one.shape[1] for one, other in codewords)
    # The hash ignores a global phase, so each pair is rotated to match.
    rotation = xp.sign(terms.mean(1)).conj()
    terms = terms * rotation[:, None]
    return _make_pairs(terms.mean(1), expected * rotation, (terms.real**2).mean(1), first.shape[1])
