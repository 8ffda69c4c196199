import re

import chex
import diffrax as dfx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference as ref

import foamjax as fj

QUERIES, TRUTH, BOOKS = ref.problem((6, 5), 64, 4)


@pytest.mark.parametrize(
    "model",
    [
        fj.FOAM(0.3, states=4, tau=50.0, terms=[fj.PhaseNoise(fj.Linear(0.3, 0.0, 5))]),
        fj.FOAM(np.linspace(0.2, 1, 15), solver=dfx.Heun(), terms=[fj.PhaseNoise(0.1)]),
        fj.FOAM(controller=dfx.PIDController(1e-3, 1e-3)),
        fj.StochasticResonator(noise=1.0),
    ],
)
def test_ten_and_ten_steps_equal_twenty(x64, model):
    half = fj.solve(model, QUERIES[0], BOOKS, key=3, max_steps=10)
    resumed = fj.solve(model, QUERIES[0], BOOKS, max_steps=10, start=half)
    whole = fj.solve(model, QUERIES[0], BOOKS, key=3, max_steps=20)
    assert resumed.steps == 20
    chex.assert_trees_all_close((resumed.t, resumed.vectors), (whole.t, whole.vectors), atol=1e-6)


def test_jit_and_vmap_keep_a_mappings_order():
    books = {"z": BOOKS[0], "a": BOOKS[1]}
    solution = jax.jit(jax.vmap(lambda query: fj.solve(fj.FOAM(), query, books)))(QUERIES)
    assert np.array_equal(solution.indices, TRUTH)
    assert solution.overlaps["z"].shape == solution.overlaps[0].shape == (4, 6)


@pytest.mark.parametrize("solver", [None, dfx.Bosh3()])
def test_pmap_of_grad_equals_one_device(solver):
    def loss(step_size, query):
        return fj.solve(fj.FOAM(step_size, solver=solver), query, BOOKS, max_steps=19).overlaps[0][
            0
        ]

    sizes = jnp.full(4, 0.1)
    spread = jax.pmap(jax.grad(loss), backend="cpu")(sizes, QUERIES)
    assert len(spread.devices()) == 4
    np.testing.assert_allclose(spread, jax.vmap(jax.grad(loss))(sizes, QUERIES), rtol=1e-3)
    assert np.all(np.asarray(spread) != 0)


def test_recordings():
    record = {"overlaps": "overlaps", "mine": lambda now: now.t + now.phases[0][0]}
    solution = fj.solve(fj.FOAM(), QUERIES[0], BOOKS, max_steps=12, record=record, record_every=4)
    midway = fj.solve(fj.FOAM(), QUERIES[0], BOOKS, max_steps=8)
    assert solution.recording["overlaps"][1].shape == (4, 5)
    np.testing.assert_allclose(solution.recording["overlaps"][1][2], midway.overlaps[1], atol=1e-4)
    assert abs(solution.recording["mine"][2] - 8 - midway.phases[0][0]) < 1e-3


def test_stop_at_a_fixed_point():
    queries, truth, books = ref.problem((5, 5), 256, 4, "bipolar")
    model = fj.Resonator(stop_at_fixed_point=True)
    solution = jax.vmap(lambda query: fj.solve(model, query, books))(queries)
    assert np.array_equal(solution.indices, truth)
    assert np.all(solution.steps < 8)


def test_starts():
    model = fj.FOAM(start="random")
    first = [fj.solve(model, QUERIES[0], BOOKS, key, 0).vectors[0] for key in (1, 1, 2)]
    assert np.array_equal(first[0], first[1])
    assert not np.allclose(first[0], first[2], atol=0.1)
    given = fj.solve(fj.FOAM(), QUERIES[0], BOOKS, max_steps=0, start={1: BOOKS[1][3]})
    assert given.overlaps[1][3] == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize("model", [fj.FOAM(), fj.Resonator(in_turn=False, keep=0.3)])
def test_modules_on_one_codebook_come_apart(model):
    book = ref.words(0, 10, 256)
    solution = fj.solve(model, book[2] * book[7], np.stack([book, book]))
    assert sorted(solution.indices.tolist()) == [2, 7]


@pytest.mark.parametrize("dtype", [np.int8, np.complex64])
def test_foam_solves_bipolar_problems(dtype):
    queries, truth, books = ref.problem((40, 40), 300, 16, "bipolar")
    books = [book.astype(dtype) for book in books]
    solution = jax.vmap(lambda query: fj.solve(fj.FOAM(), query, books))(queries.astype(dtype))
    assert np.array_equal(solution.indices, truth)


def test_a_non_finite_trial_names_no_codeword():
    assert fj.solve(fj.FOAM(), QUERIES[0] * np.nan, BOOKS).indices.tolist() == [-1, -1]


def test_exhaustive_and_printing():
    solution = fj.solve(fj.Exhaustive(), QUERIES[1], {"x": BOOKS[0], "y": BOOKS[1]})
    assert f"y: codeword {TRUTH[1, 1]}, overlap 1.000" in repr(solution)


def test_new_values_compile_nothing(compilations):
    fj.solve(fj.FOAM(0.5, kappa=1), QUERIES[0], BOOKS, key=0)
    compilations.clear()
    fj.solve(fj.FOAM(0.25, kappa=0.5), QUERIES[1], [book[::-1] for book in BOOKS], key=5)
    assert not compilations


@pytest.fixture
def explicit_x64_dtypes():
    """Keeps an explicit float64, which JAX otherwise truncates to float32 unless x64 is enabled."""
    previous = jax.config.jax_explicit_x64_dtypes
    jax.config.update("jax_explicit_x64_dtypes", "allow")
    yield
    jax.config.update("jax_explicit_x64_dtypes", previous)


def test_no_dense_weights_and_no_float64(explicit_x64_dtypes):
    def lower_to_text(function):
        return jax.jit(function).lower(QUERIES[0].astype(np.complex64)).as_text()

    assert "f64" in lower_to_text(lambda query: query.real.astype(jnp.float64))
    program = lower_to_text(lambda query: fj.solve(fj.FOAM(), query, BOOKS).indices)
    assert "6x64xf32" in program
    assert not re.search(r"[<x](64|128)x(64|128)x", program)
    assert "f64" not in program


def test_until_is_reached_without_max_steps():
    (query,), _, books = ref.problem((4, 4), 16, 1)
    assert fj.solve(fj.FOAM(), query, books, until=250.5).t == 250.5
    with pytest.raises(ValueError, match="max_steps"):
        jax.jit(lambda query: fj.solve(fj.FOAM(), query, books, until=250.5))(query)


def test_only_a_bindings_own_codebooks_and_maps_set_the_querys_scale():
    a, b, c = (ref.words(seed, 8, 128) for seed in range(3))
    pair = fj.Network([fj.Binding([0, 1])])
    alone, beside = (fj.solve(pair, a[3] * b[5], [a, b, k * c], max_steps=4) for k in (1, 30))
    np.testing.assert_allclose(list(beside.phases)[:2], list(alone.phases)[:2], atol=1e-5)
    mapped = fj.Network([fj.Binding(maps={1: 30 * np.eye(128)})], fj.Oscillate(1 / 900))
    solution = fj.solve(mapped, 30 * a[3] * b[5], [a, b], max_steps=4)
    np.testing.assert_allclose(list(solution.phases), list(alone.phases)[:2], atol=1e-3)


@pytest.mark.parametrize("model", [fj.FOAM(), fj.Resonator()])
def test_a_starts_scale_does_not_matter(model):
    usual, tiny = (
        fj.solve(model, QUERIES[0], BOOKS, max_steps=1, start={1: scale * BOOKS[1][2]}).vectors
        for scale in (1, 1e-25)
    )
    chex.assert_trees_all_close(usual, tiny, atol=1e-4)


def test_a_trial_at_rest_on_a_smooth_code_is_stable_and_one_adrift_is_not():
    x, y = (fj.FractionalPower(key, 256, bandwidth=0.3)(np.arange(30)) for key in (1, 2))
    assert fj.diagnose(fj.Resonator(), x[7] * y[20], [x, y]).regime == fj.Regime.STABLE
    unrelated = ref.words(0, 1, 256)[0]
    assert fj.diagnose(fj.FOAM(9.0), unrelated, [x, y]).regime == fj.Regime.CATASTROPHIC
