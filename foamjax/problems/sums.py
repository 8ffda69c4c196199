"""Random sums of products, with known objects."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from jaxtyping import Inexact, Int

from ..algebra.codebook import Codebook
from ..support.device import check_memory

WEIGHTS: dict[str, Callable[[np.random.Generator, int], np.ndarray]] = {
    "equal": lambda rng, count: np.ones(count),
    "positive": lambda rng, count: rng.uniform(0.5, 1.5, count),
    "any": lambda rng, count: rng.uniform(0.5, 1.5, count) * rng.choice([-1, 1], count),
}
MAX_SPACE = 2**62


@dataclass(frozen=True)
class Sums:
    queries: Inexact[np.ndarray, "count dim"]
    codebooks: list[np.ndarray]
    indices: Int[np.ndarray, "count summands factors"]


@dataclass(frozen=True)
class SumShape:
    """Attributes:
    weights: one of `WEIGHTS`.
    noise: the RMS of normal noise, against the sum's own.
    sign: whether each element is then brought to unit modulus. Ties fall at random.
    """

    dim: int
    size: int
    factors: int
    summands: int
    kind: str | int = "phasor"
    weights: str = "equal"
    noise: float = 0.0
    sign: bool = False

    def __post_init__(self) -> None:
        if self.factors * math.log(self.size) > math.log(MAX_SPACE):
            raise ValueError(f"size ** factors must be under {MAX_SPACE:.0e}. Use smaller sizes.")
        if self.summands > self.size**self.factors:
            raise ValueError(
                f"There are only {self.size**self.factors} products, so no sum has "
                f"{self.summands} summands."
            )
        check_memory(16 * self.dim * self.factors * (self.size + self.summands), "This sum")

    def draw(self, rng: np.random.Generator, count: int) -> Sums:
        """Independent codebooks, and `count` sums of distinct products of them."""
        check_memory(24 * self.dim * count, f"Drawing {count:,} sums")
        seeds = rng.integers(2**32, size=self.factors)
        books = [
            np.asarray(Codebook.random(int(s), self.size, self.dim, self.kind).vectors)
            for s in seeds
        ]
        queries, indices = [], []
        for _ in range(count):
            numbers = rng.choice(self.size**self.factors, self.summands, replace=False)
            columns = np.unravel_index(numbers, (self.size,) * self.factors)
            products = np.prod([book[column] for book, column in zip(books, columns)], 0)
            total = WEIGHTS[self.weights](rng, self.summands) @ products
            noise = rng.standard_normal(len(total.view(float))).view(total.dtype)
            level = max(self.noise, 1e-9 * self.sign)
            total += noise * (level * np.linalg.norm(total) / np.linalg.norm(noise))
            queries.append(np.sign(total) if self.sign else total)
            indices.append(np.stack(columns, -1))
        return Sums(np.array(queries, books[0].dtype), books, np.array(indices))
