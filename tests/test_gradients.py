"""Gradients through `solve`, against float64 finite differences."""

import diffrax as dfx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference as ref

import foamjax as fj

QUERIES, TRUTH, BOOKS = ref.problem((5, 7, 4), 24, 4)
STEPS = 4


def loss(model, query=QUERIES[0], books=BOOKS, **options):
    return fj.CrossEntropy()(fj.solve(model, query, books, 0, STEPS, **options), TRUTH[0])


def oscillators(p, **options):
    terms = [fj.InjectionLocking(fj.Linear(0.1, p[2], 5.0), 3), fj.Binding(strength=p[3])]
    return loss(fj.FOAM(p[0], kappa=p[1], states=2, tau=20 * p[4], terms=terms, **options))


def data(p):
    encoder = fj.FractionalPower(0, 24, p[0])
    books = [encoder(jnp.arange(5.0)), BOOKS[1] + p[1] * BOOKS[1][::-1], BOOKS[2]]
    start = {0: BOOKS[0][0] + p[2] * BOOKS[0][1]}
    return loss(fj.FOAM(), QUERIES[0] + p[3] * QUERIES[1], books, start=start)


def sparse(p):
    options = {"sparsity": p[0], "softness": p[1], "kappa": p[2], "saturation": p[3]}
    return loss(fj.SparseResonator(**options, keep=p[4])) + loss(fj.SparseFOAM(p[4], **options))


CASES = {
    "oscillators": oscillators,
    "a size for each step, and noise": lambda p: loss(fj.FOAM(p[:4], terms=[fj.PhaseNoise(p[4])])),
    "bandwidth, codebook, start and query": data,
    "threshold": sparse,
    "temperature": lambda p: loss(fj.AttentionResonator(sharpness=p[0], kappa=p[1])),
    "resonator": lambda p: loss(fj.Resonator(kappa=p[0], keep=p[1])),
    "Heun with noise": lambda p: loss(
        fj.FOAM(p[0], solver=dfx.Heun(), terms=[fj.PhaseNoise(p[1])])
    ),
    "checkpoints": lambda p: oscillators(
        p, solver=dfx.Heun(), adjoint=dfx.RecursiveCheckpointAdjoint()
    ),
    "forward": lambda p: oscillators(p, adjoint=dfx.ForwardMode()),
    "backsolve": lambda p: oscillators(
        p * jnp.array([0.1, 1, 1, 1, 1]), solver=dfx.Tsit5(), adjoint=dfx.BacksolveAdjoint()
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_gradient_matches_finite_differences(name, x64):
    point, differentiate = (
        np.array([0.5, 0.7, 0.2, 0.3, 0.6]),
        jax.jacfwd if name == "forward" else jax.grad,
    )
    function = jax.jit(CASES[name])
    expected = [(function(point + d) - function(point - d)) / 2e-6 for d in 1e-6 * np.eye(5)]
    assert expected[0] != 0
    np.testing.assert_allclose(jax.jit(differentiate(function))(point), expected, 1e-4, 1e-8)


@pytest.mark.parametrize("preset", [fj.FOAM, fj.Resonator, fj.SparseFOAM])
def test_gradients_are_finite_where_the_field_is_zero(preset):
    gradient = jax.grad(lambda kappa, q: loss(preset(kappa=kappa), q), (0, 1))(
        1.0, jnp.zeros(24, complex)
    )
    assert all(np.isfinite(part).all() for part in gradient)


def test_gradients_under_vmap_with_early_stopping_equal_single_ones():
    gradient = jax.jit(jax.grad(lambda h, until: loss(fj.FOAM(h), until=until)))
    untils = jnp.array([0.7, 1.2, 9.0])
    batched = jax.vmap(gradient, (None, 0))(0.5, untils)
    np.testing.assert_allclose(batched, [gradient(0.5, until) for until in untils], 1e-4)


def test_gradient_memory_grows_as_the_root_of_the_steps():
    def memory(steps):
        trial = lambda h: fj.solve(fj.FOAM(h), QUERIES[0], BOOKS, 0, steps).overlaps[0][0]  # noqa: E731
        return jax.jit(jax.grad(trial)).lower(0.5).compile().memory_analysis().temp_size_in_bytes

    assert memory(1000) < 4 * memory(100)


def test_what_lies_past_a_trials_end_does_not_spoil_its_gradient():
    def gradient(until):
        def run(gain):
            query = lambda t: jnp.where(t < until, 1.0, jnp.nan) * gain * QUERIES[0]  # noqa: E731
            return loss(fj.FOAM(0.5), query, until=until)

        return jax.grad(run)(1.0)

    untils = jnp.array([0.7, 1.5])
    singly = list(map(jax.jit(gradient), untils))
    assert np.isfinite(singly).all()
    np.testing.assert_allclose(jax.vmap(gradient)(untils), singly, 1e-4)
