"""Margins and runners-up, against brute force."""

import numpy as np
import pytest
import reference as ref
from families import positions

import foamjax as fj


def similarities(query, books):
    """Of every combination, in an array with an axis for each factor."""
    products = books[0]
    for book in books[1:]:
        products = products[..., None, :] * book
    return abs(products.conj() @ query) / np.linalg.norm(products, axis=-1) / np.linalg.norm(query)


VALUES = np.random.default_rng(0).uniform(0, 40, (2, 12))
CODES = {
    "independent": [ref.words(r, size, 512, "uneven") for r, size in enumerate((6, 9, 12))],
    "rivals in two words": list(positions(0, VALUES, 512)),
}


@pytest.mark.parametrize("name", CODES)
def test_the_best_answers_and_the_margin(name):
    books = CODES[name]
    queries = ref.products(books, 8)[0] + ref.words(9, 8, 512)
    result = fj.factorize(queries.reshape(2, 4, -1), books, top_k=5)
    assert result.top_indices.shape == (2, 4, 5, len(books)) == result.top_labels.shape
    assert np.array_equal(result.top_indices[:, :, 0], result.indices)
    for query, place in zip(queries, np.ndindex(2, 4)):
        every = similarities(query, books)
        best = np.sort(every, None)[::-1][:5]
        np.testing.assert_allclose(result.top_similarity[place], best, atol=1e-5)
        np.testing.assert_allclose(every[tuple(result.top_indices[place].T)], best, atol=1e-5)
        margin = 1 - (1 - best[0] ** 2) / (1 - best[1] ** 2)
        np.testing.assert_allclose(result.margin[place], margin, atol=1e-4)


def test_equivalent_answers_are_listed_once_and_short_lists_end_in_blanks():
    x = ref.words(0, 2, 64)
    result = fj.factorize(x[0] * x[1], [x, x], top_k=4)
    assert sorted(map(sorted, result.top_indices.tolist())) == [[-1, -1], [0, 0], [0, 1], [1, 1]]
    assert result.margin == 1 and result.top_similarity[-1] == 0
    assert len(result.table().splitlines()) == 2 + 3


def test_antipodal_words_take_no_places():
    words = ref.words(0, 20, 256, "bipolar")
    query = np.linspace(1, 0.5, 12) @ words[:12]
    result = fj.factorize(query, [np.concatenate([words, -words])], top_k=8)
    best = np.sort(similarities(query, [words]))[::-1][:8]
    np.testing.assert_allclose(result.top_similarity, best, atol=1e-5)


def test_a_named_model_lists_the_answers_neighbours():
    books = [ref.smooth_words(r, 40, 256, 0.9) for r in range(2)]
    query = books[0][20] * books[1][7]
    result = fj.factorize(query, books, model=fj.SparseResonator(), top_k=9)
    best = np.sort(similarities(query, books), None)[::-1][:9]
    np.testing.assert_allclose(result.top_similarity, best, atol=1e-5)


def test_the_margin_ranks_unverified_answers():
    books = list(positions(1, np.random.default_rng(1).uniform(0, 300, (2, 30))))
    clean, truth = ref.products(books, 400)
    result = fj.factorize(clean + 1.5 * ref.words(9, 400, 256), books)
    right = (result.indices == truth).all(1)[np.argsort(-result.margin)]
    assert not result.solved.any() and right[:200].all() and right[-40:].mean() < 0.8


@pytest.mark.parametrize("kind", ["phasor", "bipolar"])
def test_the_weaker_of_two_summands_is_never_solved(kind):
    books = [ref.words(r, 100, 256, kind) for r in range(3)]
    (first, truth), (second, _) = (ref.products(books, 64, seed) for seed in range(2))
    unequal, equal = (fj.factorize(first + weight * second, books) for weight in (0.85, 1))
    assert np.array_equal(unequal.indices, truth)
    assert not equal.solved.any() and equal.margin.max() < 0.01
