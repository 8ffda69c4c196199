"""Sums with known objects, made and marked in NumPy."""

import numpy as np

WEIGHTS = {
    "equal": lambda rng, count: np.ones(count),
    "unequal": lambda rng, count: rng.uniform(0.5, 1.5, count),
    "signed": lambda rng, count: rng.choice([-1.0, 1.0], count),
    "complex": lambda rng, count: np.exp(2j * np.pi * rng.random(count)),
}


def products(books, indices):
    return np.prod([book[column] for book, column in zip(books, np.transpose(indices))], 0)


def noise_like(rng, vector):
    noise = rng.normal(size=vector.view(float).shape).view(vector.dtype)
    return noise * np.linalg.norm(vector) / np.linalg.norm(noise)


DISTORTIONS = {
    "nothing": lambda rng, total: total,
    "sign": lambda rng, total: np.sign(total + 1e-9 * noise_like(rng, total)),
    "sign with zeros": lambda rng, total: np.sign(total),
    "sign with ties up": lambda rng, total: np.sign(total + 1e-9),
    "clip": lambda rng, total: total.view(float).clip(-3, 3).view(total.dtype),
    "modulus": lambda rng, total: total / np.maximum(abs(total), 3),
    "flips": lambda rng, total: (
        DISTORTIONS["sign"](rng, total) * np.where(rng.random(len(total)) < 0.03, -1, 1)
    ),
}


def pose(books, counts, weights="equal", through="nothing", noise=0.0, seed=0):
    """A query for each count, and its objects."""
    rng, sizes, queries, truths = np.random.default_rng(seed), list(map(len, books)), [], []
    for count, level in np.broadcast(counts, noise):
        numbers = rng.choice(np.prod(sizes), count, replace=False)
        truths.append(np.stack(np.unravel_index(numbers, sizes), 1))
        total = WEIGHTS[weights](rng, count) @ products(books, truths[-1])
        queries.append(DISTORTIONS[through](rng, total + level * noise_like(rng, total)))
    return np.array(queries), truths


def is_right(result, truth):
    return {*map(tuple, result.indices.tolist())} == {*map(tuple, truth.tolist())}


def is_equivalent(result, truth, books):
    """Whether the objects are the true ones, up to products that have the same vector."""
    found, true = (products(books, each) for each in (result.indices, truth))
    true = true[true.any(1)]
    lengths = np.outer(*(np.linalg.norm(each, axis=1) for each in (found, true)))
    twins = abs(found.conj() @ true.T) > (1 - 1e-7) * lengths
    return twins.any(0).all() and twins.any(1).all()
