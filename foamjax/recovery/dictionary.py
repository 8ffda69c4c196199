"""All the products of some codebooks, which are scored and summed without being formed.

The codebooks are split into two sides. Each product is then a row's vector times a column's, so
the scores of all of them are one matrix product, and so is any weighted sum of them.
"""

import functools
import math
from collections.abc import Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from ..algebra.chains import product
from ..algebra.layout import Layout, Precision
from ..algebra.packing import Operand, Words
from ..algebra.planar import TINY, Planar
from ..algebra.products import unrounded
from ..support.device import profile
from ..support.loops import take
from ..support.named import pytree

_MOST_COLUMN_ELEMENTS = 2**22
_BLOCK_ELEMENTS = 2**20
_FINGERPRINTS, _FINGERPRINT_STEPS = 5, 2**10
"""Products are taken for twins if they agree on this many random scores, rounded this finely."""


def _combinations(books: Sequence[Words], numbers: Int[Array, " count"], dim: int) -> Planar:
    if not books:
        return Planar(jnp.ones((len(numbers), dim)))
    picks = jnp.unravel_index(numbers, [len(words.power) for words in books])
    return product([take(words.vectors, pick) for words, pick in zip(books, picks)])


def _sides(sizes: Sequence[int], dim: int) -> tuple[list[int], list[int]]:
    """The factors of the rows and of the columns. A row costs elementwise work, so rows are few."""
    *rows, largest = sorted(range(len(sizes)), key=sizes.__getitem__)
    columns, count = [largest], sizes[largest]
    for factor in reversed(rows):
        if count**2 < math.prod(sizes) and count * sizes[factor] * dim <= _MOST_COLUMN_ELEMENTS:
            columns.append(factor)
            count *= sizes[factor]
    return [factor for factor in rows if factor not in columns], columns


@pytree
class Dictionary:
    """Products are numbered row by row.

    Attributes:
        books: the rows' codebooks.
        column_power: each element's squared modulus, or None if those of all products are 1.
        order, shape: the factors from slowest to fastest in that numbering, and their sizes.
    """

    books: tuple[Words, ...]
    columns: Operand
    column_power: Float[Array, "columns dim"] | None
    order: tuple[int, ...] = eqx.field(static=True)
    shape: tuple[int, ...] = eqx.field(static=True)

    @staticmethod
    @functools.partial(jax.jit, static_argnums=(1, 2, 3))
    def of(
        books: tuple[Words, ...], unit_modulus: bool, precision: Precision, stride: int = 1
    ) -> "Dictionary":
        """Of one element in each `stride`."""
        books = tuple(Words(words.vectors[:, ::stride]) for words in books) if stride > 1 else books
        sizes, dim = [len(words.power) for words in books], books[0].vectors.re.shape[1]
        rows, columns = _sides(sizes, dim)
        numbers = jnp.arange(math.prod(sizes[factor] for factor in columns))
        vectors = _combinations([books[factor] for factor in columns], numbers, dim)
        return Dictionary(
            tuple(books[factor] for factor in rows),
            Operand.pack(vectors, Layout(precision), complex_weights=True),
            None if unit_modulus else vectors.power(),
            (*rows, *columns),
            tuple(sizes[factor] for factor in (*rows, *columns)),
        )

    @property
    def dim(self) -> int:
        return self.columns.matrix.re.shape[1]

    @property
    def table(self) -> tuple[int, int]:
        """How many rows and columns there are."""
        return math.prod(self.shape[: len(self.books)]), len(self.columns.matrix.re)

    def indices(self, numbers: Int[np.ndarray, "*batch"]) -> Int[np.ndarray, "*batch factors"]:
        return np.stack(np.unravel_index(numbers, self.shape), -1)[..., np.argsort(self.order)]

    def block(self, first: int | Array = 0, rows: int | None = None) -> "Block":
        """Some rows, or all. Any past the last score zero."""
        numbers = first + jnp.arange(rows or self.table[0])
        vectors = _combinations(self.books, numbers, self.dim)
        scale = (numbers < self.table[0])[:, None] * jnp.ones(())
        if self.column_power is not None:
            power = jnp.dot(vectors.power(), self.column_power.T, precision=unrounded()) / self.dim
            scale = jnp.where(power > TINY, scale * lax.rsqrt(power + TINY), 0)
        return Block(vectors, self.columns, scale)

    def strongest(
        self, vector: Planar, count: int
    ) -> tuple[Float[Array, " count"], Int[Array, " count"]]:
        """The largest squared scores, and their products' numbers, in bounded memory."""
        rows, columns = self.table
        room = max(1, profile().breadth * _BLOCK_ELEMENTS // (self.dim + columns))
        blocks = -(-rows // room)
        height = -(-rows // blocks)

        def improve(block: Array, best: tuple[Array, Array]) -> tuple[Array, Array]:
            powers = self.block(block * height, height).score(vector).power().ravel()
            powers, places = lax.top_k(jnp.concatenate([best[0], powers]), count)
            fresh = (block * height * columns + places - count).astype(jnp.int32)
            return powers, jnp.where(places < count, take(best[1], places), fresh)

        nothing = jnp.zeros(count, vector.re.dtype), jnp.zeros(count, jnp.int32)
        return lax.fori_loop(0, blocks, improve, nothing)

    def without_twins(self) -> Bool[np.ndarray, "rows columns"]:
        """Marks one of each set of equivalent products, such as a shared codebook's two orders.
        It needs full precision."""
        probes = np.random.default_rng(0).standard_normal((_FINGERPRINTS, self.dim), np.float32)
        steps = np.asarray(_moduli(self, probes)) * (_FINGERPRINT_STEPS / self.dim**0.5)
        keys = np.ravel_multi_index(steps.astype(int), (2**12,) * _FINGERPRINTS, mode="wrap")
        firsts = np.zeros(self.table, bool)
        firsts.flat[np.unique(keys, return_index=True)[1]] = True
        return firsts


@jax.jit
def _moduli(dictionary: Dictionary, probes: Float[Array, "probes dim"]) -> Array:
    block = dictionary.block()
    return lax.map(lambda probe: block.score(Planar(probe)).modulus(), probes)


@pytree
class Block:
    """Some rows of a dictionary. `scale` brings each product to unit RMS, or to zero."""

    rows: Planar
    columns: Operand
    scale: Float[Array, "rows columns"]

    def score(self, vector: Planar) -> Planar:
        """⟨product, vector⟩, as `[rows, columns]`."""
        return self.columns.score(self.rows.conj() * vector) * self.scale

    def sum(self, weights: Planar) -> Planar:
        return (self.rows * self.columns.recombine(weights * self.scale)).bundle()
