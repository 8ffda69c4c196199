"""Decoders under JAX's transformations, and the errors of functions that cannot be traced."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference as ref

import foamjax as fj
from foamjax.problems import residues

POWER = fj.FractionalPower(0, 256, 2.0)
RESIDUE = fj.Residue(0, 256, (5, 7))
IMAGES = fj.ImageEncoder(0, (8, 8, 3), band=1)
PROBLEM = fj.random_problem(0, dim=32, size=4)

TRANSFORMS = {
    "jit": lambda decode, encoder, rows: jax.jit(lambda rows: decode(encoder, rows))(rows),
    "encoder": lambda decode, encoder, rows: jax.jit(decode)(encoder, rows),
    "vmap": lambda decode, encoder, rows: jax.vmap(lambda row: decode(encoder, row))(rows),
    "scan": lambda decode, encoder, rows: jax.lax.map(lambda row: decode(encoder, row), rows),
    "closure": lambda decode, encoder, rows: jax.jit(lambda: decode(encoder, rows))(),
}


def append_undecodable_rows(vectors):
    dim = vectors.shape[-1]
    return jnp.vstack([vectors, ref.words(1, 1, dim), np.zeros(dim), np.full(dim, np.nan)])


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_fractional_power_decodes_under_transform(transform):
    values = np.array([-5, 0.001, 3.3, 777.7, 1000])
    rows = append_undecodable_rows(POWER(values) * np.array([1, 1e30, 1e-30, -1, 1j])[:, None])
    decoded = TRANSFORMS[transform](lambda z, rows: z.decode(rows, -5, 1000), POWER, rows)
    assert decoded.dtype == jnp.float32
    np.testing.assert_allclose(decoded, [*values, *[np.nan] * 3], rtol=3e-7, atol=1e-6)


@pytest.mark.parametrize("kernel", ["sinc", "gaussian", "exponential", "cauchy"])
def test_traced_decode_of_noisy_points_matches_float64(kernel):
    z = fj.FractionalPower(0, 256, kernel=kernel, inputs=2)
    rows = z([[3.25, -7.5], [19.9, 0.01]]) + 0.5 * ref.words(1, 2, 256)
    decoded = jax.jit(lambda z, rows: z.decode(rows, [0, -10], 20))(z, rows)
    np.testing.assert_allclose(decoded, z.decode(rows, [0, -10], 20), atol=1e-5)


def test_traced_bounds_give_nan_where_concrete_ones_raise():
    low, high = jnp.array([[0, 10], [2, 500], [10, 0], [0, 1e12], [1e9, 1e9 + 128], [0, np.nan]]).T
    decoded = jax.jit(jax.vmap(POWER.decode, (None, 0, 0)))(POWER(3.3), low, high)
    np.testing.assert_allclose(decoded, [3.3, 3.3, *[np.nan] * 4], atol=1e-6)


@pytest.mark.parametrize(
    "low, high, message",
    [(1, 0, "the smaller"), (0, 1e12, "limit"), (1e9, 1e9 + 10, "float32.*jax_enable_x64")],
)
def test_traced_decode_rejects_concrete_bounds(low, high, message):
    with pytest.raises(ValueError, match=message):
        jax.jit(lambda vector: POWER.decode(vector, low, high))(POWER(low))


def test_traced_decode_uses_float64_when_enabled(x64):
    z = fj.FractionalPower(0, 256)
    decoded = jax.jit(lambda vector: z.decode(vector, 1e9, 1e9 + 10))(z(1e9 + 3.3))
    assert abs(decoded - (1e9 + 3.3)) < 1e-6


def test_decode_has_zero_gradient():
    def compute_loss(value):
        return value * POWER.decode(POWER(value), 0, 10)

    assert jax.jit(jax.grad(compute_loss))(3.3) == pytest.approx(3.3)
    assert jax.grad(compute_loss)(3.3) == pytest.approx(3.3)


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_residue_decodes_under_transform(transform):
    values = np.array([0, 23, 34, 7.5, 12.01, 34.75])
    rows = append_undecodable_rows(3j * RESIDUE(values))
    decoded = TRANSFORMS[transform](lambda z, rows: z.decode(rows, max_steps=50), RESIDUE, rows)
    assert decoded.dtype == jnp.float32 and decoded[:3].tolist() == [0, 23, 34]
    np.testing.assert_allclose(decoded, [*values, -1, -1, -1], rtol=2e-7)


def test_traced_residue_decode_matches_untraced_under_noise():
    rows = RESIDUE([1, 23, 7.5, 12.3]) + 0.5 * ref.words(1, 4, 256)
    decoded = jax.jit(lambda rows: RESIDUE.decode(rows, continuous=True))(rows)
    np.testing.assert_allclose(decoded, RESIDUE.decode(rows, continuous=True), atol=1e-5)


@pytest.mark.parametrize("options, expected", [({}, 2), ({"max_steps": 10}, 1)])
def test_residue_decode_traces_factorize_once_per_budget(monkeypatch, options, expected):
    calls, factorize = [], residues.factorize

    def count_call(*args, **kwargs):
        calls.append(None)
        return factorize(*args, **kwargs)

    monkeypatch.setattr(residues, "factorize", count_call)
    jax.eval_shape(lambda vector: RESIDUE.decode(vector, **options), RESIDUE(3))
    assert len(calls) == expected


def test_traced_residue_decode_is_int32_past_float32_resolution():
    code = fj.Residue(0, 1024, (4099, 4111))
    values = [0, 2**24 + 1, code.range - 1]
    decoded = eqx.filter_jit(code.decode)(code([*values, code.range - 0.25]))
    assert decoded.dtype == jnp.int32 and decoded.tolist() == [*values, 0]
    with pytest.raises(ValueError, match="float32.*16,850,989.*outside jax.jit"):
        jax.jit(lambda vector: code.decode(vector, continuous=True))(code(0))


def test_traced_residue_range_past_int32_is_rejected():
    code = fj.Residue(0, 8, (1291, 1297, 1301))
    for method, argument in ((code.decode, code(0)), (code.combine, jnp.zeros(3, int))):
        with pytest.raises(ValueError, match="int32.*jax_enable_x64"):
            eqx.filter_jit(method)(argument)


def test_traced_combine_is_exact_up_to_int32():
    code = fj.Residue(0, 8, (2, 32749, 32767))
    values = np.r_[0, code.range - 1, np.random.default_rng(0).integers(code.range, size=100)]
    remainders = values[:, None] % code.moduli
    assert eqx.filter_jit(code.combine)(remainders).tolist() == values.tolist()
    assert code.combine(remainders).tolist() == values.tolist()


@pytest.mark.parametrize(
    "function, arguments",
    [
        (lambda z, image: z.decode(z(image)), (IMAGES, np.ones((8, 8, 3)))),
        (lambda z, colours: z.colours(colours).vectors, (IMAGES, np.eye(3))),
        (lambda x: fj.to_hrr(fj.from_hrr(x), 7), (np.arange(7.0),)),
        (lambda x: fj.to_modular(fj.from_modular(x, 300), 300), (np.arange(60, dtype=np.int8),)),
        (lambda z, x: z(x), (fj.Residue(0, 8, (7, 300)), np.arange(-60, 60, dtype=np.int8))),
        (lambda x: fj.to_block_code(fj.from_block_code(x, 4), 4), (np.eye(4),)),
        (lambda order: fj.Permutation(order).forward(fj.Planar.of(np.arange(3))).re, ([2, 0, 1],)),
    ],
)
def test_jit_matches_untraced_call(function, arguments):
    np.testing.assert_allclose(jax.jit(function)(*arguments), function(*arguments), atol=1e-5)


GRID = [POWER.codebook(np.arange(0, 4, 0.125))]
HOST_CALLS = {
    "refine.*`query`": (lambda x: fj.refine(x, GRID, [25]).astype(float), POWER(3.1)),
    "diagnose.*`query`": (
        lambda x: fj.diagnose(fj.FOAM(), x, PROBLEM.codebooks, max_steps=4).energy[0],
        PROBLEM.queries,
    ),
    "factor_integer.*`n`": (lambda n: fj.factor_integer(n).factors, 13),
    "Logarithmic.*`key`": (lambda key: fj.Logarithmic(key, 8, 10)(3), jax.random.key(0)),
    "Logarithmic.*`values`": (lambda x: fj.Logarithmic(0, 8, 10)(x), 3),
    "ImageEncoder.shapes.*`masks`": (lambda x: IMAGES.shapes(x).vectors, np.ones((1, 2, 2))),
    "ImageEncoder.positions.*`self`": (lambda z: z.positions()["x"].vectors, IMAGES),
    "LogPolar.*`encoder`": (lambda z: fj.LogPolar(z, 2).radial.re, IMAGES),
    "to_hrr.*`length`": (lambda length: fj.to_hrr(np.ones(4), length), 7),
    "to_block_code.*`block_length`": (lambda length: fj.to_block_code(np.ones(4), length), 4),
    "random_problem.*`size`": (lambda size: fj.random_problem(0, 8, size).queries, 4),
}
REJECTED_CALLS = HOST_CALLS | {
    "subset_sum.*`items`": (lambda items: fj.subset_sum(items, 3), [1, 2]),
    "save.*`model`": (lambda model: fj.save(model, "model.npz"), fj.FOAM()),
    "tune.*`model`": (lambda model: fj.tune(model, 8, 4), fj.FOAM()),
    "sweep.*`models`": (lambda step: fj.sweep({"a": fj.FOAM(step), 1: fj.FOAM()}, 8, 4), 0.5),
    "capacity.*`dim`": (lambda dim: fj.capacity(fj.FOAM(), dim), 8),
    "sweep_summands.*`noise`": (lambda noise: fj.sweep_summands(8, 4, 2, noise=noise), 0.5),
}


@pytest.mark.parametrize("message", REJECTED_CALLS)
def test_traced_argument_is_named_in_error(message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    function, argument = REJECTED_CALLS[message]
    with pytest.raises(ValueError, match=f"^{message}.*outside jax.jit"):
        jax.jit(function)(argument)


@pytest.mark.parametrize("name", HOST_CALLS)
def test_concrete_argument_is_accepted_inside_jit(name):
    function, argument = HOST_CALLS[name]
    np.testing.assert_allclose(jax.jit(lambda: function(argument))(), function(argument), atol=1e-5)
