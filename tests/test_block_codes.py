"""Sparse block codes, and codes of indices."""

import numpy as np
import pytest
import reference as ref
from families import block_words, is_right

import foamjax as fj


def test_the_published_rule_matches_its_transcription():
    """Where some word passes the threshold in every sweep, nothing is random."""
    offsets = np.random.default_rng(0).integers(16, size=(2, 20, 3))
    books, query = np.eye(16)[offsets], np.eye(16)[(offsets[0, 4] + offsets[1, 9]) % 16]
    states = list(books.mean(1))
    for _ in range(2):
        for r in range(2):
            u = np.stack([(query * np.roll(states[1 - r], k, 1)).sum(1) for k in range(16)], 1)
            scores = 1 - abs(u - books[r]).max((1, 2))
            weights = np.where(scores >= (scores.max() if scores.max() >= 0.9 else 0.03), scores, 0)
            states[r] = np.tensordot(weights, books[r], 1) / weights.sum()
    model = fj.BlockResonator(16, threshold=0.03, sampled=5)
    spectra = [
        fj.from_block_code(each.reshape(*each.shape[:-2], -1), 16) for each in (query, *books)
    ]
    solution = fj.solve(model, spectra[0], spectra[1:], max_steps=2)
    for state, vector in zip(states, solution.vectors):
        np.testing.assert_allclose(fj.to_block_code(vector, 16), state.ravel(), atol=1e-5)


def test_hersches_measured_row():
    books = [block_words(r, 1155, 4, 128) for r in range(2)]
    queries = ref.products(books, 128)[0]
    ours, default = (fj.factorize(queries, books, model=m) for m in (fj.BlockResonator(128), None))
    for result in (ours, default):
        assert result.solved.all() and is_right(result, books, queries).all()
    assert ours.steps.mean() <= 18


@pytest.mark.parametrize("modulus", [2, 7, 64])
def test_modular_indices(modulus):
    rng = np.random.default_rng(0)
    (x, y), (i, j) = rng.integers(modulus, size=(2, 20, 896)), rng.integers(20, size=(2, 16))
    books = [fj.Codebook.from_modular(each.astype(np.int8), modulus) for each in (x, y)]
    result = fj.factorize(fj.from_modular(x[i] + y[j], modulus), books)
    assert result.solved.all() and np.array_equal(result.indices, np.c_[i, j])
    assert np.array_equal(fj.to_modular(books[0].vectors, modulus), x)
    with pytest.raises(ValueError, match="from_modular"):
        fj.from_block_code(x, modulus)


def test_raw_indices_are_not_silently_misread():
    x, y = np.random.default_rng(0).integers(64, size=(2, 20, 256))
    with pytest.warns(UserWarning, match="from_modular"):
        assert not fj.factorize((x[0] + y[1]) % 64, [x, y]).solved


@pytest.mark.parametrize("summands", [1, 3, 40])
def test_sums_of_block_codes_are_not_taken_for_indices(summands):
    blocks = np.eye(8, dtype=int)[np.random.default_rng(0).integers(8, size=(summands, 6))].sum(0)
    spectra = np.fft.rfft(blocks)[:, 1:].ravel()
    np.testing.assert_allclose(fj.from_block_code(blocks.ravel(), 8), spectra, atol=1e-4)


@pytest.mark.parametrize("kind", ["BSBC", "MCR", "CGR"])
def test_torch_hd(kind):
    torchhd = pytest.importorskip("torchhd")
    x, y = (torchhd.random(20, 512, kind, block_size=64) for _ in range(2))
    query = x[3].bind(y[11])
    with pytest.raises(ValueError, match="from_modular"):
        fj.factorize(query, [x, y])
    with pytest.raises(ValueError, match="block_size is 64"):
        fj.from_modular(x, 32)
    result = fj.factorize(fj.from_modular(query, 64), [fj.from_modular(v, 64) for v in (x, y)])
    assert result.solved and result.indices.tolist() == [3, 11]
