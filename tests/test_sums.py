"""`decompose`, its parts, and sweeps over the number of summands."""

import itertools

import families
import numpy as np
import pandas as pd
import pytest
import reference as ref
import sums
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import quad
from scipy.stats import norm

import foamjax as fj
from foamjax.algebra.packing import Words
from foamjax.algebra.planar import Planar
from foamjax.recovery.channel import Channel
from foamjax.recovery.dictionary import Dictionary

PAIRS = {kind: [ref.words(r, 100, 1024, kind) for r in range(2)] for kind in ("phasor", "bipolar")}
BOOKS = [ref.words(r, 20, 1024) for r in range(3)]


def test_decompose_counts_objects_and_weighs_them():
    products, truth = ref.products(BOOKS, 4)
    weights, noise = np.array([3.0, -2.0, 1.5j, 1.0]), ref.words(9, 1, 1024)[0]
    queries = [weights @ products, products[0] * 1e24, weights @ products + noise, noise]
    queries += [0 * noise, np.nan * noise]
    exact, single, noisy, *empty = fj.decompose(queries, BOOKS, max_steps=1500)
    assert exact.solved and single.solved and noisy.solved
    assert exact.indices.tolist() == noisy.indices.tolist() == truth.tolist()
    np.testing.assert_allclose([*exact.weights, single.weights[0] / 1e24], [*weights, 1], atol=1e-5)
    assert [each.status for each in empty] == ["not found", "all-zero query", "non-finite query"]
    assert all(each.indices.shape == (0, 3) and "No objects" in str(each) for each in empty)


def test_decompose_parts_objects_that_share_factors():
    books = [ref.words(r, 20, 1024, "bipolar") for r in range(2)]
    objects = [[1, 2], [1, 3], [4, 3]]
    query = sum(books[0][i] * books[1][j] for i, j in objects)
    result = fj.decompose(query, books)
    assert result.solved and sorted(result.indices.tolist()) == objects
    assert not fj.decompose(query, books, max_objects=2).solved


@pytest.mark.parametrize("sizes", [(7,), (3, 5), (4, 2, 3), (2, 3, 2, 2)])
def test_the_dictionary_is_the_explicit_one(sizes):
    books = [ref.words(r, size, 32, "uneven") for r, size in enumerate(sizes)]
    dictionary = Dictionary.of(tuple(Words(Planar.of(book)) for book in books), False, "full")
    indices = dictionary.indices(np.arange(np.prod(sizes)))
    assert {*map(tuple, indices)} == {*itertools.product(*map(range, sizes))}
    explicit = sums.products(books, indices)
    explicit /= np.sqrt(np.mean(abs(explicit) ** 2, 1, keepdims=True))
    vector, block = ref.words(9, 1, 32)[0], dictionary.block()
    scores = explicit.conj() @ vector
    np.testing.assert_allclose(block.score(Planar.of(vector)).array().ravel(), scores, atol=1e-4)
    total = block.sum(Planar.of(scores.reshape(dictionary.table))).array()
    np.testing.assert_allclose(total, scores @ explicit, atol=1e-3)
    best = dictionary.strongest(Planar.of(vector), 5)[1]
    assert best.tolist() == np.argsort(-abs(scores))[:5].tolist()


@pytest.mark.parametrize("level", [0.0, 1.0])
def test_a_saturated_phasors_likelihood_is_the_integral_along_its_ray(level):
    ray, means, spread = np.exp(0.4j), (0.9 + 0.2j, 0.3 + 0.6j), 0.7
    channel = Channel(Planar.of([ray]), 1.0, level, "modulus")

    def chance(mean):
        return quad(lambda r: r * norm.pdf(abs(r * ray - mean), scale=spread), level, np.inf)[0]

    first, second = (channel.log_likelihood(Planar.of([mean]), spread**2) for mean in means)
    assert first - second == pytest.approx(np.log(chance(means[0]) / chance(means[1])), abs=0.01)


@pytest.mark.parametrize(
    ("kind", "count", "weights", "through"),
    [
        ("phasor", 600, "equal", "nothing"),
        ("phasor", 600, "unequal", "nothing"),
        ("phasor", 300, "complex", "nothing"),
        ("phasor", 150, "unequal", "sign"),
        ("phasor", 100, "equal", "modulus"),
        ("phasor", 100, "equal", "clip"),
        ("bipolar", 220, "unequal", "nothing"),
        ("bipolar", 150, "signed", "nothing"),
        ("bipolar", 80, "equal", "clip"),
        *(("bipolar", n, "equal", "sign") for n in (3, 40, 41, 70)),
        *(("bipolar", 40, "equal", f"sign with {ties}") for ties in ("zeros", "ties up")),
    ],
)
def test_dense_sums_are_recovered_by_default(kind, count, weights, through):
    queries, truths = sums.pose(PAIRS[kind], [count] * 2, weights, through)
    for result, truth in zip(fj.decompose(queries, PAIRS[kind]), truths):
        assert result.solved and sums.is_right(result, truth)


def test_a_global_phase_repeats_and_a_shared_codebook_cost_nothing():
    x = PAIRS["phasor"][0]
    pairs = np.sort(np.random.default_rng(0).integers(100, size=(500, 2)))
    distinct, repeats = np.unique(pairs, axis=0, return_counts=True)
    result = fj.decompose(2j * sums.products([x, x], pairs).sum(0), [x, x])
    found = dict(zip(map(tuple, np.sort(result.indices)), result.weights))
    assert result.solved and len(found) == len(distinct) and repeats.max() > 1
    np.testing.assert_allclose([found[tuple(pair)] for pair in distinct], 2j * repeats, atol=1e-6)


@given(st.integers(0, 2**16), st.integers(1, 12), st.floats(-5, 0))
def test_a_faint_object_in_an_exact_sum_is_found(seed, count, exponent):
    books = [book.astype(np.complex64) for book in BOOKS[:2]]
    (truth,) = sums.pose(books, [count + 1], seed=seed)[1]
    weights = np.r_[np.ones(count), 10**exponent]
    result = fj.decompose((weights @ sums.products(books, truth)).astype(np.complex64), books)
    assert result.solved and sums.is_right(result, truth)
    np.testing.assert_allclose(result.weights, weights, rtol=0.01)


@pytest.mark.parametrize("through", ["nothing", "sign", "flips"])
def test_nothing_incomplete_is_solved(through):
    books = [ref.words(r, 30, 256, "bipolar") for r in range(2)]
    counts, noise = np.geomspace(1, 300, 40).astype(int), np.resize([0, 0.1, 0.5, 1, 2], 40)
    queries, truths = sums.pose(books, counts, through=through, noise=noise)
    results = fj.decompose(queries, books)
    right = np.array(list(map(sums.is_right, results, truths)))
    solved = np.array([result.solved for result in results])
    assert solved.sum() >= 4 and (~right).sum() >= 4 and not np.any(solved & ~right)


@pytest.mark.parametrize("family", families.FAMILIES)
def test_nothing_wrong_is_solved_on_structured_codes(family):
    books = [words[: len(words) // 3] for words in families.FAMILIES[family](1)]
    counts, noise = [1, 2, 3, 5, 8, 12] * 3, np.r_[np.zeros(12), np.geomspace(0.01, 1, 6)]
    queries, truths = sums.pose(books, counts, noise=noise, seed=1)
    results = fj.decompose(queries, books)
    assert results[0].solved
    assert all(sums.is_equivalent(r, t, books) for r, t in zip(results, truths) if r.solved)


@pytest.mark.parametrize(
    ("model", "finds_all"),
    [(fj.Exhaustive(), True), (fj.SparseResonator(), False)],
    ids=["Exhaustive", "SparseResonator"],
)
def test_a_sum_of_forty_is_solved_only_when_complete(model, finds_all):
    queries, truths = sums.pose(PAIRS["bipolar"], [40] * 4)
    results = fj.decompose(queries, PAIRS["bipolar"], model=model, max_steps=50)
    assert all(result.solved == sums.is_right(result, t) for result, t in zip(results, truths))
    assert all(result.solved for result in results) == finds_all
    assert all(len(result) > 0 for result in results)


@pytest.mark.parametrize("others", [[], [[7, 8], [9, 10]]])
def test_saturation_leaves_no_ghost(others):
    """The sign of these three holds x[4] y[2], which is their product."""
    truth = np.array([[1, 2], [1, 3], [4, 3], *others])
    signs = np.sign(sums.products(PAIRS["bipolar"], truth).sum(0))
    flipped = signs * np.where(np.arange(1024) % 50, 1, -1)
    exact, noisy = fj.decompose([signs, flipped], PAIRS["bipolar"])
    assert exact.solved and sums.is_right(exact, truth)
    assert len(noisy) == len(truth) and (sums.is_right(noisy, truth) or not noisy.solved)


def test_votes_of_objects_that_share_words():
    books = [ref.words(r, 4, 512, "bipolar") for r in range(2)]
    corners = [[[0, 0], [0, j], [i, j]] for i in (1, 2, 3) for j in (1, 2, 3)]
    truths = np.array([[*each, [3 - each[2][0] // 3, 0]] for each in corners])
    for weights in ([1, 1, 1, 0], [-1, -1, -1, 0], [1, 1, 1, 2]):
        queries = [np.sign(weights @ sums.products(books, truth)) for truth in truths]
        for result, truth in zip(fj.decompose(queries, books), truths):
            assert not result.solved or sums.is_right(result, truth[np.flatnonzero(weights)])
            assert result.solved or weights[3]


@pytest.mark.parametrize("weights", [[1, 3e-5], [1, 1, 1, 1e-4], [1, 1e-9]])
def test_a_faint_object_is_not_taken_for_clipping(weights):
    truth = np.c_[range(len(weights)), range(len(weights))]
    result = fj.decompose(weights @ sums.products(PAIRS["bipolar"], truth), PAIRS["bipolar"])
    assert result.solved and sums.is_right(result, truth)


def test_rounding_layout_and_scale_change_nothing():
    books, truth = PAIRS["bipolar"], np.array([[0, 0], [0, 1], [1, 0]])
    query = [1.3, 0.7, 0.9] @ sums.products(books, truth)
    results = [
        fj.decompose(query.astype(np.float16), books),
        fj.decompose(query, books, min_weight=0.7),
        *fj.decompose(np.asfortranarray([1j * query] * 2), books),
        *(fj.decompose(query, [scale * book for book in books]) for scale in (1e-100, 1e100)),
    ]
    assert all(result.solved and sums.is_right(result, truth) for result in results)
    assert not fj.decompose(query, books, objects=5).solved


def test_what_is_known_holds_in_the_answer():
    books = PAIRS["phasor"]
    (query,), (truth,) = sums.pose(books, [60], noise=1.2)
    told = fj.decompose(query, books, objects=60, weights="positive")
    assert len(told) == 60 and not told.solved and np.all(told.weights.real > 0)
    assert len({*map(tuple, told.indices)} & {*map(tuple, truth)}) >= 54
    exact = [3, 2, 1] @ sums.products(books, truth[:3])
    for options in ({"objects": 2}, {"min_weight": 1.5}):
        fewer = fj.decompose(exact, books, **options)
        assert sums.is_right(fewer, truth[:2]) and not fewer.solved


def test_a_sequence_has_one_symbol_for_each_position():
    books = {"symbol": ref.words(0, 26, 512, "bipolar"), "place": ref.words(1, 170, 512, "bipolar")}
    text = np.random.default_rng(0).integers(26, size=170)
    query = (books["symbol"][text] * books["place"]).sum(0)
    noisy = query + sums.noise_like(np.random.default_rng(1), query)
    clear, faint = fj.decompose([query, noisy], books, one_per="place", weights="equal")
    assert clear.solved and sums.is_right(clear, np.c_[text, np.arange(170)])
    assert sorted(faint.indices[:, 1]) == list(range(170)) and not faint.solved


@pytest.mark.parametrize("kind", ["phasor", "bipolar"])
def test_a_glance_saves_scans_and_changes_no_answer(monkeypatch, kind):
    books = [np.asarray(fj.Codebook.random(seed, 12, 2048, kind).vectors) for seed in (0, 1)]
    rng = np.random.default_rng(0)
    truth = rng.permutation(list(itertools.product(range(12), repeat=2)))
    objects = books[0][truth[:, 0]] * books[1][truth[:, 1]]
    few, faint, many = (w @ objects[: len(w)] for w in ([3, 2, 1], [1, 1, 1e-3], np.ones(60)))
    queries = np.stack([few, faint, many, few + rng.normal(size=2048)]).astype(objects.dtype)
    plain = fj.decompose(queries, books)
    monkeypatch.setattr("foamjax.recovery.sources._WORTH_A_GLANCE", 0)
    for glanced, scanned, count in zip(fj.decompose(queries, books), plain, (3, 3, 60, 3)):
        assert glanced.solved and sorted(glanced.indices.tolist()) == sorted(truth[:count].tolist())
        assert glanced.steps <= scanned.steps
    monkeypatch.setattr("foamjax.recovery.sources.Sources.scan", None)
    assert fj.decompose(queries[0], books).solved


def test_a_search_finds_what_is_too_dear_to_score():
    books = [ref.words(r, 200, 1024) for r in range(3)]
    queries, truths = sums.pose(books, [2, 2], noise=[0, 0.2])
    for result, truth in zip(fj.decompose(queries, books, max_steps=3000), truths):
        assert result.solved and sums.is_right(result, truth)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"objects": 0}, "objects must be a whole number"),
        ({"objects": 10**4}, "have 8000 products"),
        ({"weights": "same"}, "weights must be one of"),
        ({"one_per": "place"}, "nothing named 'place'"),
        ({"one_per": 0, "objects": 3}, "one_per gives 20"),
    ],
)
def test_bad_knowledge(options, cause):
    with pytest.raises(ValueError, match=cause):
        fj.decompose(BOOKS[0][0], BOOKS, **options)


def test_a_sweep_over_summands_resumes_and_plots(tmp_path):
    grid = {"dim": 256, "size": 30, "kind": "bipolar", "queries_per_codebook": 4}
    whole = fj.sweep_summands(summands=[10, 400], trials=6, **grid)
    assert whole.summary["accuracy"].tolist() == [1, 0]
    fj.sweep_summands(summands=10, trials=3, out=tmp_path, **grid)
    resumed = fj.sweep_summands(summands=[10, 400], trials=6, out=tmp_path, **grid)
    pd.testing.assert_frame_equal(resumed.table, whole.table)
    assert fj.plot.accuracy(fj.Sweep.read(tmp_path)).get_xlabel() == "summands"
    with pytest.raises(ValueError, match="another sweep"):
        fj.sweep_summands(summands=10, seed=1, out=tmp_path, **grid)
