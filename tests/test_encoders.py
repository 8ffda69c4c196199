import math

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
import reference as ref
from hypothesis import given
from hypothesis import strategies as st

import foamjax as fj

LINEAR = fj.FractionalPower(0, 512)
LOGARITHMIC = fj.Logarithmic(0, 512, 1e4 * 2**63)
RESIDUE = fj.Residue(0, 512, (101, 103, 107))


def alike(a, b):
    return np.vdot(np.asarray(a, complex), np.asarray(b, complex)).real / len(a)


@given(st.integers(-(2**63), 2**63), st.integers(-(2**63), 2**63))
def test_binding_adds_exactly(a, b):
    assert alike(LINEAR(a) * LINEAR(b), LINEAR(a + b)) > 0.99999
    assert abs(alike(LINEAR(a), LINEAR(a + 1))) < 0.2
    assert alike(fj.unbind(RESIDUE(a), RESIDUE(b)), RESIDUE(a - b)) > 0.99999


@given(st.integers(1, 2**63), st.integers(1, 2**63))
def test_binding_logarithms_multiplies_exactly(a, b):
    assert alike(LOGARITHMIC(a) * LOGARITHMIC(b), LOGARITHMIC(a * b)) > 0.99999
    assert abs(alike(LOGARITHMIC(a), LOGARITHMIC(a + 1))) < 0.2


@pytest.mark.parametrize("power", [24, 32, 53, 64, 100])
def test_codes_do_not_repeat_at_powers_of_two(power):
    assert abs(alike(LINEAR(2**power), LINEAR(0))) < 0.2


def test_logarithmic_phases_match_their_definition():
    encoder = fj.Logarithmic(1, 64, 100.0)
    expected = np.exp(2j * np.pi * 100 * float(mpmath.log(757)) * encoder.frequencies)
    np.testing.assert_allclose(encoder(757), expected, atol=1e-3)


@pytest.mark.parametrize(
    ("kernel", "shape"),
    [
        ("sinc", np.sinc),
        ("gaussian", lambda d: np.exp(-(d**2) / 2)),
        ("exponential", lambda d: np.exp(-abs(d))),
        ("cauchy", lambda d: 1 / (1 + d**2)),
    ],
)
def test_kernels(kernel, shape):
    encoder, x = fj.FractionalPower(0, 8192, 2.0, kernel), np.linspace(-1, 1, 9)
    np.testing.assert_allclose(fj.similarity(encoder(5 + x), encoder(5)), shape(2 * x), atol=0.04)


def test_vectors_encode_alike_traced_and_exactly():
    encoder, points = fj.FractionalPower(0, 64, 0.7, inputs=2), np.array([[1.5, -2], [0.1, 9]])
    expected = np.exp(0.7j * points @ np.asarray(encoder.frequencies, float))
    np.testing.assert_allclose(encoder(points), expected, atol=1e-4)
    np.testing.assert_allclose(
        jax.jit(lambda x: encoder(x))(jnp.array(points)), expected, atol=1e-4
    )


def test_equation_7_gives_the_papers_bandwidth():
    import sympy

    assert fj.Logarithmic.bandwidth_for(sympy.sieve.primerange(301665)) == pytest.approx(
        1.5e9, 0.01
    )


def test_residues_decode_sums_and_differences():
    a, b = np.array([5, 900_000, 1]), np.array([7, 800_000, 2])
    vectors = np.concatenate([RESIDUE(a) * RESIDUE(b), fj.unbind(RESIDUE(a), RESIDUE(b))])
    assert RESIDUE.decode(vectors).tolist() == (np.r_[a + b, a - b] % RESIDUE.range).tolist()
    assert RESIDUE.decode(fj.Codebook.random(0, 6, 512).vectors, max_steps=20).tolist() == [-1] * 6


def convolve(a, b):
    return sum(a[..., k, None] * np.roll(b, k, -1) for k in range(a.shape[-1]))


@pytest.mark.parametrize("length", [511, 512])
def test_hrr(length):
    x, y = np.random.default_rng(0).normal(size=(2, 20, length)) / math.sqrt(length)
    np.testing.assert_allclose(fj.to_hrr(fj.from_hrr(x), length), x, atol=1e-6)
    books = [fj.Codebook.from_hrr(x), fj.Codebook.from_hrr(y)]
    result = fj.factorize(fj.from_hrr(convolve(x[3], y[11])), books)
    assert result.solved and result.indices.tolist() == [3, 11]


def test_block_codes():
    x, y = np.eye(8)[np.random.default_rng(0).integers(8, size=(2, 20, 64))]
    query, flat = convolve(x[3], y[11]).ravel(), [book.reshape(20, -1) for book in (x, y)]
    np.testing.assert_allclose(fj.to_block_code(fj.from_block_code(query, 8), 8), query, atol=1e-6)
    books = [fj.Codebook.from_block_code(book > 0, 8) for book in flat]
    result = fj.factorize(fj.from_block_code(query, 8), books)
    assert result.solved and result.indices.tolist() == [3, 11]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: LOGARITHMIC([2, 0]), "above 0"),
        (lambda: LINEAR([1, np.nan]), "finite"),
        (lambda: fj.Residue(0, 8, (4, 6)), "coprime"),
        (lambda: fj.FractionalPower(0, 8, inputs=3)([1, 2]), "shape"),
        (lambda: fj.from_block_code(np.ones(10), 4), "blocks of 4"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def with_noise(vectors, level):
    return vectors + level * ref.words(5, *vectors.shape)


@pytest.mark.parametrize("moduli", [(101, 103), (8, 9, 11)])
def test_residues_decode_real_numbers(moduli):
    code = fj.Residue(0, 446, moduli)
    values = np.r_[
        321.001, 7.5, 40, code.range - 0.25, np.random.default_rng(0).uniform(0, 792, 12)
    ]
    np.testing.assert_allclose(code.decode(3j * code(values)), values, atol=1e-4)
    noisy = code.decode(with_noise(code(values), 0.7), continuous=True)
    np.testing.assert_allclose(noisy, values, atol=0.05)
    whole = code.decode(with_noise(code(np.arange(16)), 0.7))
    assert whole.dtype == np.int64 and whole.tolist() == list(range(16))


@pytest.mark.parametrize("kernel", ["sinc", "gaussian", "exponential", "cauchy"])
def test_fractional_powers_decode_real_numbers(kernel):
    z = fj.FractionalPower(0, 512, 2.0, kernel)
    values = 1e9 + np.r_[0, 5000, np.random.default_rng(0).uniform(0, 5000, 8)]
    np.testing.assert_allclose(z.decode(-z(values), 1e9, 1e9 + 5000), values, rtol=0, atol=1e-5)
    noisy = z.decode(with_noise(z(values), 1), 1e9, 1e9 + 5000)
    np.testing.assert_allclose(noisy, values, rtol=0, atol=0.1)
    assert np.isnan(z.decode([*ref.words(1, 4, 512), np.zeros(512)], 0, 100)).all()


def test_fractional_powers_decode_points_and_refuse_bad_ranges():
    z, points = fj.FractionalPower(0, 512, inputs=2), [[3.25, -7.5], [19.9, 0.01]]
    np.testing.assert_allclose(z.decode(z(points), [0, -10], 20), points, atol=1e-4)
    for low, high, cause in (
        (1, 0, "the smaller"),
        (0, [1, 2, 3], "each input"),
        (0, 1e9, "limit"),
    ):
        with pytest.raises(ValueError, match=cause):
            z.decode(z(points), low, high)


def test_residue_problems_hold_the_codes_of_their_remainders():
    problem = fj.residue_problem(0, 256, 28, queries=8)
    assert [len(book) for book in problem.codebooks] == [29, 31]
    np.testing.assert_allclose(problem.codebooks[0][1] ** 29, 1, atol=1e-4)
    assert np.array_equal(fj.factorize(problem.queries, problem.codebooks).indices, problem.indices)
    run = fj.sweep("Resonator", [8, 256], 29, problem=fj.residue_problem, noise=0.1, trials=50)
    assert run.summary["accuracy"].iloc[0] < 0.5 and run.summary["accuracy"].iloc[1] > 0.9
