import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference as ref
from hypothesis import given
from hypothesis import strategies as st

import foamjax as fj
from foamjax.algebra.layout import Layout
from foamjax.algebra.packing import Operand
from foamjax.algebra.planar import Planar, cis

seeds = st.integers(0, 2**31)
kinds = st.sampled_from(["phasor", "bipolar"])


@given(seeds, kinds)
def test_unbind_undoes_bind(seed, kind):
    x, y, z = ref.words(seed, 3, 32, kind)
    np.testing.assert_allclose(fj.bind(x, y, z), x * y * z, atol=1e-6)
    np.testing.assert_allclose(fj.unbind(fj.bind(x, y, z), y, z), x, atol=1e-6)


@given(seeds, kinds, st.integers(-40, 40))
def test_permute_distributes_over_bind_and_inverts(seed, kind, shift):
    x, y = ref.words(seed, 2, 32, kind)
    shifted = fj.bind(fj.permute(x, shift), fj.permute(y, shift))
    np.testing.assert_allclose(shifted, np.roll(x * y, shift), atol=1e-6)
    np.testing.assert_allclose(fj.permute(shifted, -shift), x * y, atol=1e-6)


@given(seeds, st.floats(-24, 24))
def test_similarity_is_the_cosine_at_any_scale(seed, exponent):
    x, y = ref.words(seed, 2, 32, "uneven")
    cosine = np.vdot(x, y) / np.linalg.norm(x) / np.linalg.norm(y)
    assert fj.similarity(x * 10**exponent, y) == pytest.approx(cosine.real, abs=1e-6)
    assert fj.similarity(x, y, absolute=True) == pytest.approx(abs(cosine), abs=1e-6)


def test_int8_does_not_overflow():
    big = np.full(300, 100, np.int8)
    assert fj.bundle(big, big)[0] == 200
    assert fj.bind(big, big)[0] == 10_000


@pytest.mark.parametrize("collect", [list, tuple, iter, fj.Codebook])
def test_vectors_in_one_collection_are_combined(collect):
    words = ref.words(0, 3, 8)
    np.testing.assert_allclose(fj.bundle(collect(words)), words.sum(0), atol=1e-6)
    np.testing.assert_allclose(fj.bind(collect(words)), words.prod(0), atol=1e-6)
    assert fj.bundle([3, -2], normalize=True).tolist() == [1, -1]


@pytest.mark.parametrize("convert", [np.int8, lambda signs: np.exp(0.5j * np.pi * (1 - signs))])
def test_ties_leave_unrelated_bundles_unlike(convert):
    a, b, c, d = convert(ref.words(0, 4, 10_000, "bipolar"))
    bundle = lambda *parts: fj.bundle(*parts, normalize=True)  # noqa: E731
    for first, second in (((a, b), (c, d)), ((a, -a), (c, -c))):
        assert fj.similarity(bundle(*first), bundle(*second), absolute=True) < 0.04
    assert fj.similarity(bundle(a, b), a) == pytest.approx(0.5, abs=0.03)
    np.testing.assert_allclose(abs(bundle(a, b)), 1, atol=1e-6)
    np.testing.assert_allclose(jax.jit(bundle)(np.stack([b, c]), a)[0], bundle(a, b), atol=1e-6)


@given(st.floats(-30, 30), st.floats(-3, 3))
def test_phases_and_their_gradient_at_any_scale(exponent, angle):
    scale, unit = 10.0**exponent, np.exp(1j * angle)
    assert fj.to_phases([scale**5 * unit])[0] == pytest.approx(angle, abs=1e-6)
    phase_of = lambda turn: fj.to_phases(scale * jnp.exp(1j * turn))  # noqa: E731
    np.testing.assert_allclose(jax.value_and_grad(phase_of)(angle), (angle, 1), atol=1e-5)
    assert fj.bundle([scale * unit], normalize=True)[0] == pytest.approx(unit, abs=1e-6)


def test_a_mask_is_never_dropped():
    hidden = np.ma.array([1.0, 9.0], mask=[False, True])
    for call in (
        lambda: fj.factorize(hidden, [np.eye(2)]),
        lambda: fj.Codebook([hidden, hidden]),
        lambda: fj.FractionalPower(0, 4)(hidden),
        lambda: fj.FOAM(hidden),
    ):
        with pytest.raises(ValueError, match="masked"):
            call()
    assert fj.bind(np.ma.array([2.0]), [3.0]) == 6


def test_every_seed_has_its_own_stream():
    seeds = [0, 1, -1, 2**32, 2**32 + 1, 2**63, 2**64, 2**64 + 1, 10**40, -(2**32)]
    draws = [fj.Codebook.random(seed, 1, 1).vectors.item() for seed in seeds]
    assert len(set(draws)) == len(seeds)
    assert draws[1] == fj.Codebook.random(jax.random.key(1), 1, 1).vectors.item()


def test_polynomial_phasor_and_its_derivative():
    angles = np.linspace(-300, 300, 20_001, dtype=np.float32)
    exact = np.exp(1j * angles.astype(float))
    value, slope = jax.jvp(cis, (angles,), (np.ones_like(angles),))
    np.testing.assert_allclose(value.array(), exact, atol=2e-6)
    np.testing.assert_allclose(slope.array(), 1j * exact, atol=2e-6)


@pytest.mark.parametrize("book_kind", ["uneven", "gaussian"])
@pytest.mark.parametrize("input_kind", ["uneven", "gaussian"])
@pytest.mark.parametrize("gauss", [False, True])
def test_packed_products_equal_complex_ones(book_kind, input_kind, gauss):
    x, u, a = ref.words(0, 5, 16, book_kind), *(ref.words(1, 1, n, input_kind)[0] for n in (16, 5))
    packed = Operand.pack(Planar.of(x), Layout(), gauss)
    np.testing.assert_allclose(packed.score(Planar.of(u)).array(), x.conj() @ u, atol=1e-5)
    np.testing.assert_allclose(packed.real_score(Planar.of(u)).re, (x.conj() @ u).real, atol=1e-5)
    np.testing.assert_allclose(packed.recombine(Planar.of(a)).array(), x.T @ a, atol=1e-5)


def test_random_codebooks():
    assert set(np.unique(fj.Codebook.random(0, 8, 64, "bipolar").vectors)) == {-1, 1}
    four = fj.Codebook.random(0, 8, 64, 4).vectors
    np.testing.assert_allclose(four**4, 1, atol=1e-5)
    assert len(np.unique(np.round(four, 3))) == 4
    phasors = fj.Codebook.random(0, 8, 640).vectors
    np.testing.assert_allclose(abs(phasors), 1, atol=1e-5)
    assert abs(phasors.mean()) < 0.05


def test_codewords_by_label():
    book = fj.Codebook(np.eye(3), labels="abc")
    assert book["b"].tolist() == [0, 1, 0]
    with pytest.raises(ValueError, match="label 'z'"):
        book["z"]
    with pytest.raises(ValueError, match="labels has 2"):
        fj.Codebook(jnp.eye(3), labels="ab")


def test_codebooks_are_indexed_by_position_or_label_and_never_clamped():
    book = fj.Codebook.random(0, 3, 8, labels=[10, "b", 0.5])
    for found, rows in ((book.word(10), 0), (book[0.5], 2), (book[["b", 10]], [1, 0])):
        np.testing.assert_array_equal(found, np.asarray(book.vectors)[rows])
    assert "b" in book and "c" not in book
    for index in (10, -4, [0, 3], np.array([3])):
        with pytest.raises(IndexError, match="word"):
            book[index]
