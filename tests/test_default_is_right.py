"""`factorize` with the default and each named solver, and what `solved` guarantees."""

import math

import families
import jax
import numpy as np
import pytest
import reference as ref
from hard_cases import CASES, right

import foamjax as fj
from foamjax.algebra.packing import Words
from foamjax.verification.coherence import measure_coherence

SOLVERS = {
    "default": None,
    "SparseResonator": fj.SparseResonator(),
    "MeetInTheMiddle": fj.MeetInTheMiddle(),
    "Exhaustive": fj.Exhaustive(),
}


def assert_method(result, solver):
    """Checks that `result.method` names `solver`, or any named solver for the default."""
    expected = SOLVERS.keys() - {"default"} if solver == "default" else {solver}
    methods = set(result.method[result.status != "all-zero query"].tolist())
    assert methods and methods <= expected


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("name", CASES)
def test_hard_case(name, solver):
    queries, truth, books = CASES[name](16, 0)
    if solver == "Exhaustive" and math.prod(map(len, books)) * queries.shape[1] > 2e8:
        queries, truth = queries[:2], truth[:2]
    result = fj.factorize(queries, books, model=SOLVERS[solver])
    assert right(result, truth, books).all()
    assert result.solved.all()
    assert_method(result, solver)


@pytest.mark.parametrize(
    "make",
    [
        lambda r: ref.words(r, 24, 512),
        lambda r: ref.smooth_words(r, 24, 512, 0.9),
        lambda r: ref.smooth_words(r, 24, 512, 0.999),
        lambda r: ref.words_with_a_mean(r, 24, 512, 0.5),
        lambda r: ref.words_with_a_mean(r, 24, 512, 0.2),
    ],
)
def test_a_missing_word_is_never_solved(make):
    books = [make(0), make(1)]
    kept = np.arange(24) % 4 != 3
    queries, _ = ref.products([books[0][~kept], books[1]], 256)
    codebooks = [books[0][kept], books[1]]
    assert not fj.factorize(queries, codebooks).solved.any()
    assert fj.factorize(ref.products(codebooks, 256)[0], codebooks).solved.all()


def test_noisy_neighbours_are_best_matches_and_never_wrongly_solved():
    books = [ref.smooth_words(r, 100, 256, 0.99) for r in range(2)]
    queries, truth = ref.products(books, 256)
    scale = np.geomspace(0.05, 3, 256)[:, None]
    result = fj.factorize(queries + scale * ref.words(5, 256, 256), books)
    correct = (result.indices == truth).all(1)
    assert not correct.all() and correct[result.solved].all()
    assert result.solved[:32].all()
    assert (result.status == fj.Status.UNVERIFIED).sum() > 32


def test_a_noisy_value_just_past_a_smooth_codebook_is_never_solved():
    books = [ref.smooth_words(r, 100, 256, 0.99) for r in range(2)]
    beyond = ref.smooth_words(0, 101, 256, 0.99)[-1:]
    queries = ref.products([beyond, books[1]], 256)[0]
    queries += np.geomspace(0.05, 2, 256)[:, None] * ref.words(5, 256, 256)
    assert not fj.factorize(queries, books).solved.any()


@pytest.mark.parametrize("model", [fj.SparseResonator(), fj.Exhaustive()], ids=lambda m: m.name)
@pytest.mark.parametrize(
    "make",
    [
        lambda r: ref.smooth_words(r, 40, 256, 1 - 1e-6),
        lambda r: ref.smooth_words(r, 40, 256, 1 - 1e-8),
        lambda r: ref.words(r, 40, 256, "bipolar") + 1000,
    ],
)
def test_words_that_float32_similarities_cannot_part_are_never_wrongly_solved(model, make):
    books = [make(0), make(1)]
    queries, truth = ref.products(books, 32)
    result = fj.factorize(queries, books, model=model, max_steps=300)
    assert result.solved.any() and (result.indices == truth)[result.solved].all()
    assert (result.similarity > 0.9999).all()


@pytest.mark.parametrize("noise", [1e-4, 0.5])
def test_duplicates_do_not_block_inexact_answers(noise):
    first, second = (ref.words(r, 20, 256) for r in range(2))
    books = [np.concatenate([first, np.exp(0.7j) * first]), np.concatenate([second, -second])]
    queries, truth = ref.products(books, 32)
    result = fj.factorize(queries + noise * ref.words(5, 32, 256), books)
    assert result.solved.all() and (result.indices % 20 == truth % 20).all()


@pytest.mark.parametrize("order", ["aaaaaaaaaaaa", "abaabab"])
def test_many_factors_on_few_codebooks_take_few_sweeps(order):
    words = {"a": ref.words(0, 5, 512), "b": ref.words(1, 3, 512)}
    books = [words[name] for name in order]
    queries, truth = ref.products(books, 16)
    default, dynamics = (
        fj.factorize(queries, books, model=model, max_steps=200)
        for model in (None, fj.SparseResonator())
    )
    for result in (default, dynamics):
        assert result.solved.all() and right(result, truth, books).all()
    assert dynamics.steps.mean() <= 6 and dynamics.steps.max() <= 32


FAMILY_CASES = [
    *((family, 2, seed) for family in families.FAMILIES for seed in (0, 2, 8)),
    *((family, 3, seed) for family in families.FAMILIES for seed in (1, 2)),
    ("image", 3, 0),
    ("image", 3, 8),
]
NEAR_MISS = "The search stops at an unverified near miss of an exact query."
NONNEGATIVE = "Exact queries on nonnegative sparse codewords are not all solved within max_steps."
# These cases must still have no false positives.
KNOWN_UNSOLVED = {
    ("shared FractionalPower", 3, 1, "SparseResonator"): NEAR_MISS,
    ("shared FractionalPower", 3, 1, "MeetInTheMiddle"): NEAR_MISS,
    ("image", 3, 0, "SparseResonator"): NEAR_MISS,
    ("sparse real", 2, 2, "MeetInTheMiddle"): NONNEGATIVE,
    ("sparse real", 3, 2, "MeetInTheMiddle"): NONNEGATIVE,
    ("sparse real", 3, 2, "SparseResonator"): NONNEGATIVE,
}


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(("family", "factor_count", "seed"), FAMILY_CASES)
def test_no_family_is_wrongly_solved(family, factor_count, seed, solver):
    # A named solver spends its whole budget on each query that has no solution.
    query_count, max_steps = (100, None) if solver == "default" else (12, 200)
    if (family, factor_count, seed) == ("shared FractionalPower", 3, 1):
        query_count = 12  # The default is very slow on this code, whose products nearly coincide.
    books, queries, clean = families.pose(family, seed, query_count, factor_count)
    assert len(books) == factor_count
    result = fj.factorize(queries, books, model=SOLVERS[solver], max_steps=max_steps)
    correct = families.is_right(result, books, clean)
    assert correct[result.solved].all()
    assert_method(result, solver)
    if result.solved[0].all():
        return
    assert solver != "default"
    if reason := KNOWN_UNSOLVED.get((family, factor_count, seed, solver)):
        pytest.xfail(reason)
    # Exact queries that need more than `max_steps` must be solved within the default budget.
    exact = fj.factorize(queries[0], books, model=SOLVERS[solver])
    assert exact.solved.all() and families.is_right(exact, books, clean[0]).all()


@pytest.mark.parametrize(
    "model", [None, fj.SparseResonator(), fj.MeetInTheMiddle()], ids=["default", "dynamics", "hash"]
)
def test_unrelated_block_codes_are_never_solved(model):
    *books, queries = (families.block_words(r, 30 + 98 * (r == 3), 4, 128) for r in range(4))
    result = fj.factorize(queries, books, model=model, max_steps=300)
    assert not result.solved.any() and (result.similarity > 0.45).any()


def test_a_sweep_measures_the_code_too():
    def problem(key, dim, size, factors, queries):
        *books, unrelated = (families.block_words(r, size, 4, 128) for r in range(4))
        return fj.Problem(unrelated, books, np.zeros((queries, 3), int))

    options = {"trials": 30, "queries_per_codebook": 30, "scoring": "verified", "devices": 1}
    assert not fj.sweep("exhaustive", 256, 30, 3, problem=problem, **options).table["solved"].any()


@pytest.mark.parametrize("model", [None, fj.Exhaustive()], ids=["default", "Exhaustive"])
def test_an_exact_product_gets_its_exact_answer_among_near_misses(model):
    values = np.arange(200) * 50 + 40 * np.random.default_rng(0).random((2, 200))
    values[1, 1] = values[0, 1] + values[1, 0] - values[0, 0] + 1e-4
    books = list(families.positions(0, values, 512))
    truth = np.r_[[[0, 1], [1, 0]], ref.products(books, 126)[1]]
    result = fj.factorize(books[0][truth[:, 0]] * books[1][truth[:, 1]], books, model=model)
    assert result.solved.all() and np.array_equal(result.indices, truth)


def test_noisy_block_codes_are_solved_when_no_near_miss_could_fit_as_well():
    books = [families.block_words(r, 30, 4, 128) for r in range(2)]
    queries, truth = ref.products(books, 32)
    result = fj.factorize(queries + 0.2 * ref.words(9, 32, 256), books)
    assert result.solved.all() and np.array_equal(result.indices, truth)


@pytest.mark.parametrize("kind", ["phasor", "bipolar", "gaussian", "uneven"])
def test_independent_codebooks_are_measured_to_be_so(kind):
    for seed in range(10):
        books = ref.problem((3 + 9 * seed,) * 3, 256, 1, kind, seed)[2]
        codebooks = jax.device_get([Words(fj.Planar.of(each).unit_rms()) for each in books])
        coherence = measure_coherence(codebooks, list(map(len, books)))
        assert coherence.is_bounded and coherence.jump_size == 0 and (coherence.spacings == 1).all()
