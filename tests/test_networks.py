"""Any network is verified, searched, swept and tuned by what it composes."""

import itertools

import compositions
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference as ref
from compositions import EXAMPLES, sparse
from scipy import sparse as scipy_sparse

import foamjax as fj

each_example = pytest.mark.parametrize("name", EXAMPLES)
SWEEP = {"trials": 16, "queries_per_codebook": 16, "devices": 1}


def with_noise(queries, noise):
    def noisy(seed, clean):
        return clean + noise * clean.std() * ref.words(50 + seed, *clean.shape)

    leaves, layout = jax.tree.flatten(queries)
    return layout.unflatten(itertools.starmap(noisy, enumerate(leaves)))


@each_example
def test_exact_and_noisy_queries_are_solved_and_unrelated_ones_are_not(name):
    example = EXAMPLES[name](256, 18)
    queries, truth = example.pose(16)
    solver = fj.Factorizer(example.books, model=example.model, max_steps=400, reuse=False)
    for noise, least in ((0, 16), (0.4, 14)):
        result = solver(with_noise(queries, noise))
        assert np.array_equal(result.indices, truth) and result.solved.sum() >= least
    assert not solver(example.unrelated(16)).solved.any()
    composed = fj.compose(example.model, example.books, truth)
    for ours, theirs in zip(jax.tree.leaves(composed), jax.tree.leaves(queries)):
        np.testing.assert_allclose(fj.similarity(ours, theirs), 1, atol=1e-5)


@each_example
def test_exhaustive_ranks_as_brute_force_does(name):
    example = EXAMPLES[name](32, 4)
    queries = with_noise(example.pose(3)[0], 1.5)
    books = list(example.books.values() if name == "chained" else example.books)
    every = np.array(list(itertools.product(range(4), repeat=len(books))))
    composed = example.compose(*(book[picks] for book, picks in zip(books, every.T)))
    unit = lambda rows: rows / np.linalg.norm(rows, axis=1, keepdims=True)  # noqa: E731
    pairs = zip(jax.tree.leaves(queries), jax.tree.leaves(composed))
    explained = np.mean([abs(unit(q).conj() @ unit(c).T) ** 2 for q, c in pairs], 0)
    result = fj.factorize(queries, example.books, model=fj.Exhaustive(example.model), top_k=3)
    assert np.array_equal(result.indices, every[explained.argmax(1)])
    np.testing.assert_allclose(result.top_similarity**2, -np.sort(-explained)[:, :3], atol=1e-4)


def test_one_query_cannot_vouch_for_another():
    example = compositions.chained(256, 18)
    queries, _ = example.pose(16)
    missing = ref.words(7, 16, 256) * example.books["c"][example.pose(16)[1][:, 2]]
    result = fj.factorize(
        queries | {"r": missing}, example.books, model=example.model, max_steps=400
    )
    assert not result.solved.any()


def test_close_rivals_in_two_words_are_noticed_through_a_nested_binding():
    rng, z = np.random.default_rng(0), fj.FractionalPower(0, dim=256)
    values = np.arange(40) * 9 + 8 * rng.random((2, 40))
    books = [ref.words(0, 2, 256), *(np.asarray(z(each)) for each in values)]
    model = fj.Exhaustive(sparse(fj.Binding([0, fj.Group([1, 2], fj.Permutation(1))])))
    absent = books[0][0] * np.roll(z(150 + 60 * rng.random(16)), 1, -1)
    result = fj.factorize(absent, books, model=model)
    assert not result.solved.any() and result.similarity.max() > 0.99


@pytest.mark.parametrize("method", [lambda network: network, fj.MeetInTheMiddle])
def test_small_permuted_codebooks_are_merged_or_hashed_as_their_copies_are(method):
    book = ref.words(0, 5, 128)
    copies = [np.roll(book, shift, 1) for shift in range(5)]
    queries, truth = ref.products(copies, 8)
    mapped = sparse(fj.Binding(maps={shift: fj.Permutation(shift) for shift in range(5)}))
    ours = fj.factorize(queries, [book] * 5, model=method(mapped))
    theirs = fj.factorize(queries, copies, model=method(fj.SparseResonator()))
    assert np.array_equal(ours.indices, truth) and ours.solved.all()
    assert np.array_equal(ours.steps, theirs.steps)


@pytest.mark.parametrize("method", [lambda network: network, fj.Exhaustive])
def test_a_clamped_module_takes_a_value_for_each_query(method):
    books = {name: ref.words(seed, 18, 128) for seed, name in enumerate("abc")}
    (_, truth), keys = ref.products(list(books.values()), 8), ref.words(5, 8, 128)
    known = books["b"][truth[:, 1]] + 0.7 * keys
    queries = books["a"][truth[:, 0]] * np.roll(known, 1, 1) * books["c"][truth[:, 2]]
    clamped = {"b": fj.PhasorModule(clamped=True)}
    model = method(sparse(fj.Binding(maps={"b": fj.Permutation(1)}), modules=clamped))
    result = fj.factorize(queries, books, model=model, start={"b": known})
    assert np.array_equal(result.indices, truth) and np.all(result.margin == 1)
    assert not fj.factorize(
        queries, books, model=model, start={"b": keys[::-1]}, max_steps=60
    ).solved.any()
    with pytest.raises(ValueError, match="clamped module needs a value"):
        fj.factorize(queries, books, model=model)


def test_a_start_is_where_the_first_attempt_begins():
    queries, truth, books = ref.problem((40, 40, 40), 128, 4)
    start = {factor: books[factor][truth[:, factor]] for factor in (1, 2)}
    options = {"model": fj.SparseResonator(), "max_steps": 4}
    assert fj.factorize(queries, books, start=start, **options).solved.all()
    assert not fj.factorize(queries, books, **options).solved.any()


@pytest.mark.parametrize("dynamics", [fj.Oscillate(0.1), fj.Integrate(fj.Oscillate(0.1))])
@pytest.mark.parametrize("form", ["dense", "sparse", "function", "own way back"])
def test_a_nested_step_matches_dense_algebra(form, dynamics):
    matrix = ref.words(3, 24, 16, "uneven") / 4
    back = np.linalg.pinv(matrix) if form == "own way back" else matrix.conj().T
    given = {
        "dense": matrix,
        "sparse": scipy_sparse.csr_array(matrix),
        "function": fj.FunctionMap(lambda x: jnp.asarray(matrix) @ x, 16),
        "own way back": fj.LinearMap(matrix, back),
    }[form]
    books = [ref.words(seed, 5, dim) for seed, dim in enumerate((24, 16, 16))]
    s, x, y, z = (ref.words(5 + seed, 1, dim)[0] for seed, dim in enumerate((24, 24, 16, 16)))
    model = fj.Network(
        [fj.Binding([0, fj.Group([1, 2], given, maps={2: fj.Permutation()})])], dynamics
    )
    inner = back @ (s * x.conj())
    inputs = (
        s * (matrix @ (y * np.roll(z, 1))).conj(),
        inner * np.roll(z, 1).conj(),
        np.roll(inner * y.conj(), -1),
    )
    phases = fj.solve(model, s, books, 0, 1, start=[x, y, z]).phases
    for phase, book, u, start in zip(phases, books, inputs, (x, y, z)):
        rate = (ref.weights(book) @ u / start).imag / len(u)
        np.testing.assert_allclose(phase, np.angle(start) + 0.1 * rate, atol=1e-5)


@pytest.mark.parametrize("scale", [1e-3, 30])
def test_a_search_ignores_a_maps_scale(scale):
    example = compositions.rectangular(128, 8)
    queries, truth = example.pose(8)
    model = fj.Network([fj.Binding(maps={1: scale * ref.words(9, 128, 64, "gaussian")})])
    result = fj.factorize(queries, example.books, model=model)
    assert np.array_equal(result.indices, truth) and result.solved.all()


def test_size_rules_follow_each_bindings_own_factors():
    queries, _, books = ref.problem((30, 30), 64, 1)
    alone = fj.solve(fj.SparseResonator(), queries[0], books, max_steps=2)
    twice = sparse(fj.Binding([0, 1], "p"), fj.Binding([2, 3], "q"))
    beside = fj.solve(twice, dict.fromkeys("pq", queries[0]), books * 2, max_steps=2)
    np.testing.assert_allclose(beside.vectors[3], alone.vectors[1], atol=1e-4)


class Rolled(fj.AbstractCoupling):
    def input(self, t, module, states, queries):
        s, x, y = queries[0].array(), states[0].array(), states[1].array()
        return fj.Planar.of(
            s * jnp.roll(y, 1).conj() if module == 0 else jnp.roll(s * x.conj(), -1)
        )


class Explained(Rolled):
    shift: int = 1

    def compose(self, words):
        return words[0].array() * jnp.roll(words[1].array(), self.shift)


class Helper(fj.AbstractCoupling):
    def input(self, t, module, states, queries):
        return states[module] * 0.01


def test_a_coupling_that_reads_a_query_is_searched_only_once_it_explains_it():
    x, y = ref.words(0, 8, 128), ref.words(1, 8, 128)
    query = x[3] * np.roll(y[5], 1)
    for terms in ([Rolled()], [fj.Binding(), Rolled()]):
        with pytest.raises(ValueError, match=r"Rolled reads a query.*compose\(self, words\)"):
            fj.factorize(query, [x, y], model=fj.Network(terms, fj.Resonate()))
    for terms, posed in (([Explained()], query), ([fj.Binding(), Helper()], x[3] * y[5])):
        result = fj.factorize(posed, [x, y], model=fj.Network(terms, fj.Resonate()))
        assert result.solved and result.indices.tolist() == [3, 5]


def test_the_input_derived_from_compose_is_the_one_written_by_hand():
    class Derived(fj.AbstractCoupling):
        compose = lambda self, words: words[0] * fj.Permutation(1).forward(words[1])  # noqa: E731

    (query,), _, books = ref.problem((5, 7), 32, 1)
    ours, theirs = (
        fj.solve(fj.Network([term]), query, books, 0, 3).phases for term in (Derived(), Rolled())
    )
    np.testing.assert_allclose(list(ours), list(theirs), atol=1e-4)


@pytest.mark.parametrize(
    ("model", "query", "cause"),
    [
        (sparse(fj.Binding([0])), np.ones(8), "module 1 is a factor of no query"),
        (sparse(fj.Binding()), {"p": np.ones(8), "q": np.ones(8)}, "explains the query 'q'"),
        (sparse(fj.Binding(query="p")), {"q": np.ones(8)}, "nothing named 'p'"),
        (sparse(fj.Binding(maps={1: np.ones((8, 4))})), np.ones(8), "for dimension 4"),
        (sparse(fj.Binding(maps={1: np.ones((4, 8))})), np.ones(8), r"dimensions \[4, 8\]"),
        (sparse(fj.Binding(maps={1: np.eye(8)})), np.ones(6), "composes one of length 8"),
        (fj.MeetInTheMiddle(sparse(fj.Binding([0, fj.Group(1)]))), np.ones(8), "needs one query"),
        (None, {"p": np.ones((2, 8)), "q": np.ones((3, 8))}, "do not match"),
    ],
)
def test_what_cannot_be_verified_is_refused(model, query, cause):
    with pytest.raises(ValueError, match=cause):
        fj.factorize(query, [np.eye(8), np.eye(8) + 1], model=model)


def test_factors_may_swap_only_where_the_composition_says_so():
    def labels(term):
        return fj.Network([term]).composition((0, 1, 2), (16,) * 3).interchangeable((0, 0, 0))

    shift = fj.Permutation
    assert labels(fj.Binding()) == (0, 0, 0)
    assert labels(fj.Binding(maps={1: shift(1), 2: shift(2)})) == (0, 1, 2)
    assert labels(fj.Binding(maps={0: shift(1), 2: shift(1)})) == (0, 1, 0)
    assert labels(fj.Binding([0, fj.Group([1, 2], ref.words(0, 16, 16))])) == (0, 1, 1)
    assert labels(fj.Binding([1, 2])) == (0, 1, 1)


def test_a_sweep_marks_a_model_with_its_permutations_swapped_wrong():
    example = compositions.permuted(256, 10)

    def problem(key, dim, size, factors, queries):
        posed, truth = example.pose(queries)
        return fj.Problem(posed, example.books, truth)

    swapped = sparse(fj.Binding(maps={1: fj.Permutation(2), 2: fj.Permutation(1)}))
    models = {"right": example.model, "swapped": swapped, "all": fj.Exhaustive(example.model)}
    table = fj.sweep(models, 256, 10, 3, problem=problem, scoring="verified", **SWEEP).table
    truth = example.pose(16)[1]
    assert table["solved"].all()
    assert table["correct"].tolist() == [True] * 16 + list(truth[:, 1] == truth[:, 2]) + [True] * 16


@pytest.mark.parametrize(
    ("name", "scoring"),
    [("chained", "verified"), ("nested", "verified"), ("rectangular", "last_state")],
)
def test_default_problems_are_composed_as_the_model_says(name, scoring, tmp_path):
    example = EXAMPLES[name](256, 6)
    options = SWEEP | {"noise": 0.2, "scoring": scoring, "out": tmp_path}
    table = fj.sweep(example.model, 256, 6, len(example.books), **options).table
    assert table["correct"].all() and (scoring == "last_state" or table["solved"].all())
    problem = fj.random_problem(0, 256, 6, len(example.books), queries=2, model=example.model)
    words = (book[picks] for book, picks in zip(problem.codebooks.values(), problem.indices.T))
    for ours, theirs in zip(*map(jax.tree.leaves, (problem.queries, example.compose(*words)))):
        np.testing.assert_allclose(ours, theirs, atol=1e-3)


def test_problems_carry_clamped_values_to_sweep_capacity_and_tune():
    model = fj.Network(dynamics=fj.Oscillate(0.05), modules={1: fj.PhasorModule(clamped=True)})
    assert fj.sweep(model, 64, 60, **SWEEP).table["correct"].all()
    found = fj.capacity(model, 64, scoring="verified", max_size=40, **SWEEP)
    assert found.table["capacity"].item() == np.inf
    options = {"max_steps": 2, "trials": 8, "validation_trials": 16, "devices": 1}
    run = fj.tune(model, 64, 16, train="step_size", updates=25, **options)
    assert run.test.loc["loss", "high"] < 0 and run.values["step_size"] > 0.15


@pytest.mark.parametrize("name", ["permuted", "noncommutative"])
def test_sums_are_decomposed_into_what_the_model_composes(name):
    example = EXAMPLES[name](256, 8)
    objects, truth = example.pose(3)
    found = fj.decompose([3, 2, 1] @ objects, example.books, model=fj.Exhaustive(example.model))
    assert found.solved and np.array_equal(found.indices, truth)
    np.testing.assert_allclose(found.weights / found.weights[2], [3, 2, 1], atol=1e-4)


@each_example
def test_they_are_saved_whole(name, tmp_path):
    example = EXAMPLES[name](32, 4)
    fj.save(fj.Exhaustive(example.model), tmp_path / "model")
    queries, truth = example.pose(1)
    query = jax.tree.map(lambda rows: rows[0], queries)
    assert np.array_equal(
        fj.solve(fj.load(tmp_path / "model"), query, example.books).indices, truth[0]
    )
