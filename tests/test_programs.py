"""How many compiled programs a process needs, and keeps."""

from pathlib import Path

import families
import numpy as np
import psutil
import pytest
import reference as ref
from hypothesis import given
from hypothesis import strategies as st

import foamjax as fj
from foamjax.api.batching import round_up_codebook_sizes
from foamjax.support import compiling


def count_memory_maps():
    return len(Path("/proc/self/maps").read_text().splitlines())


@pytest.mark.parametrize(
    "model", [None, fj.SparseResonator(), fj.MeetInTheMiddle()], ids=["default", "dynamics", "hash"]
)
def test_similar_codebook_sizes_share_a_program(model, compilations):
    for size in range(113, 124):
        x, y = (ref.words(seed, size, 72, "bipolar") for seed in range(2))
        result = fj.factorize(x[-1] * y[2], [x, y], model=model)
        assert result.solved and result.indices.tolist() == [size - 1, 2]
        if size == 113:
            compilations.clear()
    assert not compilations


@given(st.lists(st.integers(1, 3000), min_size=1, max_size=6), st.integers(1, 5000))
def test_padding_adds_little_to_the_search_space(sizes, query_count):
    shape = fj.ProblemShape(tuple(sizes), 16, False, False)
    padded = round_up_codebook_sizes(shape, query_count)
    assert all(new >= old for new, old in zip(padded.sizes, sizes))
    assert padded.combination_count <= 1.7001 * shape.combination_count


@pytest.mark.parametrize("model", [fj.MeetInTheMiddle(), fj.Exhaustive()], ids=lambda m: m.name)
def test_padding_is_never_an_answer_and_hides_no_identity(model):
    codebooks = list(families.positions(0, np.outer([1e2, 1e4], np.arange(26.0)), 64))
    queries = np.concatenate([codebooks[0][:8], ref.words(9, 8, 64)])
    result = fj.factorize(queries, codebooks, model=model, top_k=32)
    assert result.indices[:8].tolist() == [[i, 0] for i in range(8)] and result.steps[:8].max() <= 4
    assert result.top_indices.min() >= 0 and result.top_indices.max() < 26


@pytest.mark.skipif(not psutil.LINUX, reason="only Linux limits memory maps")
def test_memory_maps_stay_bounded(monkeypatch):
    def factorize(dim):
        x, y = (ref.words(seed, 5, dim, "bipolar") for seed in range(2))
        assert fj.factorize(x[1] * y[2], [x, y]).solved
        return count_memory_maps()

    monkeypatch.setattr(compiling, "MAX_MEMORY_MAPS", 0)
    factorize(201)
    start = factorize(202)
    monkeypatch.setattr(compiling, "MAX_MEMORY_MAPS", 10**9)
    growth = factorize(203) - start
    monkeypatch.setattr(compiling, "MAX_MEMORY_MAPS", start + growth)
    assert growth > 0 and max(map(factorize, range(204, 212))) < start + 4 * growth


@pytest.mark.parametrize(
    "model", [None, fj.SparseResonator(), fj.MeetInTheMiddle()], ids=["default", "dynamics", "hash"]
)
def test_a_noisy_query_whose_dimension_squared_exceeds_int32(model):
    x, y = (ref.words(seed, 4, 70_000, "bipolar") for seed in range(2))
    result = fj.factorize(x[1] * y[2] + 0.1 * x[3], [x, y], model=model)
    assert result.solved and result.indices.tolist() == [1, 2]
