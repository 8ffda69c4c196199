"""`MeetInTheMiddle`, the default's use of each method, and prepared codebooks."""

import collections

import jax
import numpy as np
import pytest
import reference as ref
from families import is_right
from hypothesis import given
from hypothesis import strategies as st

import foamjax as fj
from foamjax.algebra.hashing import Phases, Signs, count_bits, phase_bytes
from foamjax.solvers import hash_plan

MIDDLE = fj.MeetInTheMiddle()


@given(st.integers(0, 2**31))
def test_phase_bytes_are_the_angles(seed):
    vectors = ref.words(seed, 1, 500, "uneven")[0]
    steps = np.asarray(phase_bytes(fj.Planar.of(vectors)))
    assert abs(np.angle(vectors * np.exp(-2j * np.pi * steps / 256))).max() < 0.7 * 2 * np.pi / 256


@pytest.mark.parametrize("coding, kind", [(Signs(), "bipolar"), (Phases(), "phasor")])
def test_codes_bind_as_vectors_do_whatever_their_global_phase(coding, kind):
    x, y, other = (ref.words(r, 33 + coding.sketch_length, 200, kind) for r in range(3))
    turn = ref.words(9, 1, 200, kind)

    def code(vectors):
        return coding.code(np.asarray(phase_bytes(fj.Planar.of(vectors))))

    bound = coding.bind(code(x), code(y))
    assert not np.any(coding.nonzero(coding.unbind(code(turn * x * y), bound)))
    hashes = (coding.hash(each, np.uint32(5)) for each in (code(turn * x * y), bound))
    assert np.bitwise_count(np.bitwise_xor(*hashes)).mean() < 0.5
    misses = count_bits(coding.opposed(coding.sketch(coding.unbind(code(other), bound))))
    assert abs(misses.mean() / coding.sketch_length - 0.5) < 0.03


@pytest.mark.parametrize(
    "sizes, kind, count",
    [
        ((300,), "phasor", 16),
        ((3, 400), "bipolar", 16),
        ((7, 26, 56, 56), "bipolar", 1),
        ((20, 30, 40), "uneven", 16),
        ((17,) * 6, "phasor", 2),
    ],
)
def test_exact_noisy_and_turned_queries(sizes, kind, count):
    clean, truth, books = ref.problem(sizes, 1024, count, kind)
    turns = -1 if count == 1 else np.exp(2j * np.pi * np.arange(count) / count)[:, None]
    noise = 0.3 * ref.words(7, count, 1024, kind)
    for queries in (clean * turns, (clean + noise) * turns):
        result = fj.factorize(queries, books, model=MIDDLE)
        assert result.solved.all() and np.array_equal(result.indices, truth)
        assert set(result.method) == {"MeetInTheMiddle"}


def test_a_close_fit_on_a_few_large_elements_is_a_best_match():
    clean, truth, books = ref.problem((30,) * 3, 256, 16, "gaussian")
    result = fj.factorize(clean + 0.1 * ref.words(7, 16, 256, "gaussian"), books, model=MIDDLE)
    assert np.array_equal(result.indices, truth) and (result.margin > 0.8).all()
    assert (result.status == fj.Status.UNVERIFIED).all()


def test_sparse_and_shared_codebooks():
    words = ref.words(0, 40, 1024, "gaussian") * (ref.words(1, 40, 1024, "gaussian") > 0)
    queries = ref.products([words] * 3, 16)[0]
    result = fj.factorize(queries, [words] * 3, model=MIDDLE)
    assert result.solved.all() and is_right(result, [words] * 3, queries).all()


def test_a_space_of_a_million_million():
    (query,), (truth,), books = ref.problem((100,) * 6, 256, 1, "bipolar")
    result = fj.factorize(query, books)
    assert result.solved and np.array_equal(result.indices, truth) and result.steps <= 4


@given(st.lists(st.integers(1, 5000), min_size=1, max_size=7), st.integers(1, 4096))
def test_the_split_holds_each_factor_once_in_a_bounded_table(sizes, queries):
    shape = fj.ProblemShape(tuple(sizes), 64, False, False)
    split, table_size, lookup_count = hash_plan.split_factors(shape, queries)
    assert sorted(split.table_factors + split.lookup_factors) == list(range(len(sizes)))
    assert (
        table_size == np.prod([sizes[f] for f in split.table_factors]) <= hash_plan.MAX_TABLE_SIZE
    )
    assert table_size * lookup_count == np.prod(sizes, dtype=object)


def test_it_gives_up_by_itself():
    books = ref.problem((30,) * 3, 256, 1)[2]
    result = fj.factorize(ref.words(9, 4, 256), books, model=MIDDLE)
    assert set(result.status) == {"not found"} and (result.indices >= 0).all()
    assert result.steps.min() >= 64


@pytest.mark.parametrize("scoring", ["last_state", "verified"])
def test_in_a_sweep(scoring):
    options = {"trials": 20, "queries_per_codebook": 10, "max_steps": 60, "scoring": scoring}
    table = fj.sweep("meet-in-the-middle", 256, 20, 3, noise=[0.2, 30], **options).table
    light, heavy = (rows for _, rows in table.groupby("noise"))
    assert light["correct"].all() and not heavy["correct"].any()
    assert light["steps"].max() < 60 == heavy["steps"].min()
    assert scoring == "last_state" or (table["solved"] == table["correct"]).all()


@pytest.mark.parametrize("model", [MIDDLE, fj.Exhaustive()], ids=lambda m: m.name)
def test_under_solve_and_saved(model, tmp_path):
    queries, truth, books = ref.problem((9, 12), 64, 3)
    fj.save(model, tmp_path / "model.npz")
    loaded = fj.load(tmp_path / "model.npz")
    assert np.array_equal(jax.vmap(lambda q: fj.solve(loaded, q, books).indices)(queries), truth)


def test_each_query_says_which_method_answered():
    clean, truth, books = ref.problem((40,) * 3, 512, 32)
    queries = np.concatenate([clean[:30], ref.words(9, 2, 512)])
    result = fj.factorize(queries, books)
    assert np.array_equal(result.indices[:30], truth[:30]) and result.solved.sum() == 30
    assert result.method.tolist() == ["MeetInTheMiddle"] * 30 + ["Exhaustive"] * 2
    assert result.model == "MeetInTheMiddle + Exhaustive" and result.steps[30:].tolist() == [1, 1]


def test_the_dynamics_join_in_under_heavy_noise():
    clean, truth, books = ref.problem((50,) * 3, 512, 32)
    result = fj.factorize(clean + 2 * ref.words(9, 32, 512), books)
    assert np.array_equal(result.indices, truth) and result.solved.all()
    assert "SparseResonator" in result.method


def test_a_method_is_compiled_only_when_its_turn_comes(compilations):
    queries, _, books = ref.problem((41, 42, 43), 200, 16)
    result = fj.factorize(queries, books)
    assert result.solved.all() and set(result.method) == {"MeetInTheMiddle"}
    default_programs = collections.Counter(compilations)
    jax.clear_caches()
    compilations.clear()
    fj.factorize(queries, books, model=MIDDLE)
    assert default_programs and not default_programs - collections.Counter(compilations)


def test_a_factorizer_neither_prepares_nor_compiles_again(compilations, monkeypatch):
    clean, truth, books = ref.problem((40,) * 3, 512, 4, "bipolar")
    solver, noise = fj.Factorizer(books), ref.words(9, 4, 512, "gaussian")
    assert solver(clean[0]).solved
    for book in books:
        book *= 0
    compilations.clear()
    monkeypatch.setattr("foamjax.verification.verifier.measure_coherence", None)
    monkeypatch.setattr(fj.MeetInTheMiddle, "prepare_codebooks", None)
    for query, true in zip(clean + np.array([[0], [0.3], [1], [2]]) * noise, truth):
        assert np.array_equal(solver(query).indices, true)
    assert solver(noise[0]).status == "not found"
    assert not compilations


def test_equal_codebooks_are_one_however_they_come():
    x = ref.words(0, 10, 1024)
    queries = ref.products([x] * 7, 32)[0]
    labelled = [fj.Codebook(x.copy(), range(r, r + 10)) for r in range(7)]
    shared, *others = (
        fj.factorize(queries, books, model=fj.SparseResonator(), max_steps=1000)
        for books in ([x] * 7, np.stack([x] * 7), labelled)
    )
    assert all(np.array_equal(other.steps, shared.steps) for other in others)
    assert shared.solved.all() and (others[1].labels == shared.indices + np.arange(7)).all()
