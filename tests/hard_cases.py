"""Codebooks and queries as users bring them. Each case gives (queries, truth, codebooks)."""

import numpy as np
import reference as ref


def _from(books, count, seed):
    return *ref.products(books, count, seed), books


def _altered(change, *arguments):
    def case(count, seed):
        queries, truth, books = ref.problem(*arguments[:2], count, arguments[2], seed)
        return change(queries, np.random.default_rng([seed, 99])), truth, books

    return case


def _residues(count, seed):
    rng = np.random.default_rng(seed)
    turns = [np.outer(np.arange(n), rng.integers(n, size=512)) / n for n in (101, 103, 107)]
    return _from([np.exp(2j * np.pi * each) for each in turns], count, seed)


def _duplicates(count, seed):
    queries, truth, books = ref.problem((30,) * 3, 512, count, "bipolar", seed)
    flipped = np.where(np.random.default_rng(seed).random(queries.shape) < 0.1, -queries, queries)
    return flipped, truth, [np.concatenate([book, -book[:15], book[15:]]) for book in books]


def _turned(queries, rng):
    return queries * np.exp(2j * np.pi * rng.random((len(queries), 1)))


CASES = {
    "ragged (7, 26, 56, 56)": lambda n, seed: ref.problem(
        (7, 26, 56, 56), 1024, n, "bipolar", seed
    ),
    "twenty two-word factors": lambda n, seed: ref.problem((2,) * 20, 512, n, "bipolar", seed),
    "one shared codebook": lambda n, seed: _from([ref.words(seed, 60, 512)] * 3, n, seed),
    "smooth, neighbours 0.9 alike": lambda n, seed: _from(
        [ref.smooth_words([seed, r], 300, 256, 0.9) for r in range(3)], n, seed
    ),
    "common mean, 0.5 alike": lambda n, seed: _from(
        [ref.words_with_a_mean([seed, r], 40, 512, 0.5) for r in range(3)], n, seed
    ),
    "residues 101, 103, 107": _residues,
    "duplicate and antipodal words": _duplicates,
    "normal codewords": lambda n, seed: ref.problem((30,) * 3, 1024, n, "gaussian", seed),
    "negated": _altered(lambda q, rng: -q, (60,) * 3, 512, "bipolar"),
    "globally rotated": _altered(_turned, (60,) * 3, 256, "phasor"),
    "30% of signs flipped": _altered(
        lambda q, rng: np.where(rng.random(q.shape) < 0.3, -q, q), (30,) * 3, 1024, "bipolar"
    ),
}


def right(result, truth, books):
    """Whether each answer rebinds to the true product, up to a sign or an order of equal books."""
    found, true = (
        np.prod([book[column] for book, column in zip(books, indices.T)], 0)
        for indices in (result.indices, truth)
    )
    lengths = np.linalg.norm(found, axis=1) * np.linalg.norm(true, axis=1)
    return abs((found * true.conj()).sum(1)) / lengths > 1 - 1e-6
