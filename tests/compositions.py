"""Composed networks, each with a NumPy transcription of the queries that it explains."""

from collections.abc import Callable
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
import reference as ref

import foamjax as fj


def sparse(*terms, preset=fj.SparseResonator, **options):
    model = preset()
    return fj.Network(terms, model.dynamics, model.module, search=model.search, **options)


@dataclass
class Example:
    model: fj.Network
    books: list | dict
    compose: Callable
    """From a batch of words for each module to a query, or a dict of them."""

    def pose(self, count, seed=0):
        books = self.books.values() if isinstance(self.books, dict) else self.books
        rng = np.random.default_rng(seed)
        truth = np.stack([rng.integers(len(book), size=count) for book in books], -1)
        return self.compose(*(book[picks] for book, picks in zip(books, truth.T))), truth

    def unrelated(self, count, seed=1):
        """Queries composed in the same way, from other words."""
        books = self.books.values() if isinstance(self.books, dict) else self.books
        return self.compose(
            *(ref.words(1000 * seed + i, count, book.shape[1]) for i, book in enumerate(books))
        )


def permuted(dim, size):
    maps = {1: fj.Permutation(1), 2: fj.Permutation(2)}
    return Example(
        sparse(fj.Binding(maps=maps)),
        [ref.words(0, size, dim)] * 3,
        lambda x, y, z: x * np.roll(y, 1, -1) * np.roll(z, 2, -1),
    )


def chained(dim, size):
    return Example(
        sparse(*(fj.Binding(list(pair), query) for pair, query in zip(("ab", "bc", "cd"), "pqr"))),
        {name: ref.words(seed, size, dim) for seed, name in enumerate("abcd")},
        lambda a, b, c, d: {"p": a * b, "q": b * c, "r": c * d},
    )


def rectangular(dim, size):
    matrix = ref.words(9, dim, dim // 2, "gaussian")
    return Example(
        sparse(fj.Binding(maps={1: matrix})),
        [ref.words(0, size, dim), ref.words(1, size, dim // 2)],
        lambda x, y: x * (y @ matrix.T),
    )


def nested(dim, size):
    matrix = ref.words(9, dim, 3 * dim // 4)
    return Example(
        sparse(fj.Binding([0, fj.Group([1, 2], matrix)])),
        [ref.words(0, size, dim), *(ref.words(seed, size, 3 * dim // 4) for seed in (1, 2))],
        lambda x, y, z: x * ((y * z) @ matrix.T),
    )


class MatrixBinding(fj.AbstractCoupling):
    """Each vector is a row of 4×4 matrices, and binding multiplies them in order."""

    def compose(self, words):
        first, second = (word.array().reshape(-1, 4, 4) for word in words)
        return (first @ second).ravel() / jnp.sqrt(4)


def noncommutative(dim, size):
    def compose(*words):
        first, second = (each.reshape(len(each), -1, 4, 4) for each in words)
        return (first @ second).reshape(len(first), -1)

    return Example(sparse(MatrixBinding()), [ref.words(0, size, dim)] * 2, compose)


EXAMPLES = {
    make.__name__: make for make in (permuted, chained, rectangular, nested, noncommutative)
}
