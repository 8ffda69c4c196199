"""Sums of products as queries for `factorize`, and the float64 check of what it marks `solved`."""

import numpy as np


def compose_unit_products(codebooks, indices):
    products = np.prod([each[indices[..., factor]] for factor, each in enumerate(codebooks)], 0)
    return products / (np.sqrt(np.mean(abs(products) ** 2, -1, keepdims=True)) + 1e-30)


def draw_sums(codebooks, weights, count, seed=0):
    """`count` queries, and the indices `[count, summands, factors]` of their summands."""
    rng = np.random.default_rng([seed, 5])
    indices = rng.integers(list(map(len, codebooks)), size=(count, len(weights), len(codebooks)))
    return np.einsum("k,nkd->nd", weights, compose_unit_products(codebooks, indices)), indices


def count_beaten(result, codebooks, queries, summands):
    """How many solved answers fit no better than some summand that is not equivalent to them."""
    answers = compose_unit_products(codebooks, np.asarray(result.indices))
    products = compose_unit_products(codebooks, summands)
    differs = abs(np.vecdot(products, answers[:, None])) < (1 - 1e-9) * queries.shape[1]
    scores, own = abs(np.vecdot(products, queries[:, None])), abs(np.vecdot(answers, queries))
    is_beaten = (differs & (scores >= own[:, None] * (1 - 1e-9))).any(1)
    return int(np.sum(np.asarray(result.solved) & is_beaten))
