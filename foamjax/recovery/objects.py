"""Objects as vectors on the host, and what the user knows about those in a sum."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, Float, Inexact, Int

from ..algebra.planar import Planar
from ..dynamics.composition import Composition

Indices = Int[np.ndarray, "objects factors"]
Vectors = Inexact[np.ndarray, "objects dim"]
_LEAST = 1e-300
Weights = Literal["any", "positive", "equal"]


@dataclass(frozen=True)
class Knowledge:
    """Attributes:
    objects: how many there are, if that is known.
    one_per: a factor, each of whose words is in exactly one object.
    most: how many may be reported.
    min_weight: the least that may be.
    """

    objects: int | None
    one_per: int | None
    weights: Weights
    most: float
    min_weight: float

    def choose(self, ranked: Indices) -> Indices:
        """The first distinct objects that can be in one sum."""
        keys = ranked if self.one_per is None else ranked[:, [self.one_per]]
        firsts = np.sort(np.unique(keys, axis=0, return_index=True)[1])
        return ranked[firsts[: int(min(self.most, len(firsts)))]]


@dataclass(frozen=True)
class Composer:
    """Forms objects in double precision, so that a faint one shows beside strong ones."""

    composition: Composition
    books: list[np.ndarray]
    kind: type

    @property
    def log_space(self) -> float:
        """ln S."""
        return sum(math.log(len(book)) for book in self.books)

    def __call__(self, indices: Indices) -> tuple[Vectors, Float[np.ndarray, " objects"]]:
        """Each object at unit RMS, and the RMS that it had."""
        if self.composition.is_plain:
            vectors = self.books[0][indices[:, 0]].astype(self.kind)
            for book, column in zip(self.books[1:], indices.T[1:]):
                vectors *= book[column]
        else:
            padded = np.resize(indices, (1 << len(indices).bit_length(), len(self.books)))
            words = [book[column] for book, column in zip(self.books, padded.T)]
            composed = np.asarray(_on_device(self.composition, words))
            vectors = composed[: len(indices)].astype(self.kind)
        reals = vectors.view(float)
        peaks = np.maximum(reals.max(1, initial=_LEAST), -reals.min(1, initial=0))
        reals *= 1 / peaks[:, None]  # Squares could overflow or vanish.
        sizes = np.sqrt(np.vecdot(reals, reals) / vectors.shape[1])
        reals *= 1 / np.where(sizes > 0, sizes, 1)[:, None]
        return vectors, sizes * peaks


@eqx.filter_jit
def _on_device(composition: Composition, words: list[Any]) -> Array:
    def compose(row: list[Planar]) -> Array:
        (vector,) = composition.compose(row).values()
        return vector.array()

    return jax.vmap(compose)(list(map(Planar.of, words)))
