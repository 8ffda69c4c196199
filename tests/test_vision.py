"""Images as vectors, the log-polar map, readout between grid points, and front ends' losses."""

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import pytest
import reference as ref
from hypothesis import given
from hypothesis import strategies as st

import foamjax as fj

ENCODER = fj.ImageEncoder(0, (32, 32, 3), band=0.22)
POLAR = fj.LogPolar(ENCODER, radius=7, scales=(0.75, 4 / 3))
MODEL = fj.HierarchicalResonator(POLAR)
BLOBS = [[-4, 4, 4j], [-4 - 3j, 0, 4 + 3j, 4 - 2j], [-3, 1, 2j]]
COLOURS = [[1, 0, 0], [0, 1, 1], [1, 1, 1]]


def picture(shape, x=16, y=16, angle=0, scale=1):
    """Normal blobs, whose turning and scaling is exact. Rows run downward."""
    rows, columns = np.indices((32, 32))
    points = (columns - x - 1j * (rows - y)) * np.exp(-1j * np.radians(angle)) / scale
    centres = np.array(BLOBS[shape]) - np.mean(BLOBS[shape])
    return np.exp(-(abs(points[..., None] - centres) ** 2) / 4).sum(-1)


BOOKS = {
    **ENCODER.positions(),
    "colour": ENCODER.colours(COLOURS),
    "rotation": POLAR.rotations(24),
    "shape": POLAR.shapes([picture(shape) for shape in range(3)]),
    "scale": POLAR.scales(5),
}


@pytest.mark.parametrize("shape", [(6, 8, 3), (7, 5), (5, 6, 1), (6, 7, 4)])
def test_a_full_band_keeps_pixels_and_inner_products(shape):
    encoder, images = (
        fj.ImageEncoder(1, shape, band=1),
        np.random.default_rng(0).random((3, *shape)),
    )
    vectors, pixels = np.asarray(encoder(images)), images.reshape(3, -1)
    np.testing.assert_allclose(encoder.decode(vectors), images, atol=1e-5)
    scale = shape[0] * shape[1] / 2
    np.testing.assert_allclose((vectors @ vectors.conj().T).real / scale, pixels @ pixels.T, 1e-4)


@given(st.integers(0, 31), st.integers(0, 31), st.integers(0, 2))
def test_moving_and_colouring_are_bindings(x, y, colour):
    image = np.roll(picture(1), (y - 16, x - 16), (0, 1))[..., None] * COLOURS[colour]
    books = [BOOKS["x"], BOOKS["y"], BOOKS["colour"], ENCODER.shapes([picture(1)])]
    np.testing.assert_allclose(
        fj.compose(None, books, [x, y, colour, 0]), ENCODER(image), atol=1e-3
    )


@given(st.integers(0, 2), st.integers(0, 23), st.integers(0, 4))
def test_turning_and_scaling_are_bindings_behind_the_map(shape, turn, size):
    pose = 15 * turn, BOOKS["scale"].labels[size]
    exact = np.asarray(ENCODER(picture(shape, 14, 17, *pose)[..., None] * COLOURS[1]))
    composed = fj.compose(MODEL, BOOKS, [14, 17, 1, turn, shape, size])
    assert np.linalg.norm(composed - exact) < 0.13 * np.linalg.norm(exact)


def test_the_maps_adjoint():
    x, y = (ref.words(0, 1, dim)[0] for dim in (BOOKS["shape"].dim, ENCODER.dim))
    there, back = POLAR.forward(fj.Planar.of(x)), POLAR.adjoint(fj.Planar.of(y))
    assert np.vdot(y, there.array()) == pytest.approx(np.vdot(back.array(), x), rel=1e-3)


def test_poses_are_found_between_grid_points_and_only_exact_ones_are_solved(tmp_path):
    poses = [(0, 12.4, 15.7, 100, 0.9), (1, 18.5, 13.2, 217, 1.2), (2, 15.3, 19.6, 308, 1.08)]
    images = [picture(*pose)[..., None] * COLOURS[pose[0]] for pose in poses]
    queries = np.vstack([ENCODER(images), fj.compose(MODEL, BOOKS, [[9, 20, 1, 7, 1, 3]])])
    fj.save(MODEL, tmp_path / "model.npz")
    result = fj.factorize(queries, BOOKS, model=fj.load(tmp_path / "model.npz"), max_steps=400)
    assert result.solved.tolist() == [False, False, False, True]
    for query, indices, (shape, *pose) in zip(queries, result.indices, poses):
        x, y, colour, angle, found, scale = fj.refine(query, BOOKS, indices, model=MODEL)
        assert colour == found == shape
        assert np.all(abs(np.subtract((x, y, angle, scale), pose)) < (0.12, 0.12, 2.5, 0.04))


def test_refining_wraps_around_a_circle_and_fits_objects_together():
    books = [ENCODER.shapes([picture(0), picture(1)]), BOOKS["x"]]
    exact = ENCODER.positions(0.1)["x"]
    query = books[0][0] * exact[317] + 2 * books[0][1] * exact[23]
    values = fj.refine(query, books, [[0, 0], [1, 2]])
    np.testing.assert_allclose(values.astype(float), [[0, -0.3], [1, 2.3]], atol=0.04)


def test_refining_stops_at_the_ends_of_a_line():
    z = fj.FractionalPower(0, 256)
    books = [z.codebook(np.arange(0, 2.1, 0.25))]
    assert fj.refine(z(0.07), books, [0]) == pytest.approx([0.07], abs=0.02)
    assert fj.refine(z(1.95), books, [8]) == pytest.approx([1.95], abs=0.02)


def test_whitened_templates_are_orthogonal_and_nearest_their_words():
    words = ref.smooth_words(0, 6, 64, 0.7)
    whitened = fj.Codebook(words * np.arange(1, 7)[:, None]).whitened()
    values, basis = np.linalg.eigh(words @ words.conj().T)
    np.testing.assert_allclose(
        whitened.templates, basis / values**0.5 @ basis.conj().T @ words, atol=1e-4
    )
    twins = fj.Codebook(words[[0, 0, 1]]).whitened().templates
    np.testing.assert_allclose(twins[0], twins[1], atol=1e-5)


def test_the_power_cleanup_and_its_slopes():
    z, key = jnp.array([-1.0, 2.0, 3.0, 4.0]), jax.random.key(0)
    weights, slopes = fj.Power(3)(z, 0, key)
    np.testing.assert_allclose(weights, np.array([0, 8, 27, 64]) / 64, atol=1e-6)
    np.testing.assert_allclose(slopes, np.array([0, 12, 27, 48]) / 64, atol=1e-6)


def test_losses_for_a_front_end(x64):
    queries, truth, books = ref.problem((5, 4, 3), 96, 3)
    distance, decoded = fj.VectorDistance(books), fj.ThroughDecoder(books)
    padded = np.vstack([truth[:2], [-1, -1, -1]])
    assert distance(queries[0] + queries[1] + 0.5, padded) == pytest.approx(0.25)
    loss = jax.jit(lambda vector: decoded(vector, padded))
    assert loss(queries[0] + queries[1]) < 0.01 < 0.5 < loss(queries[0] + queries[2])
    vector, nudge = queries[0] + 0.6 * queries[1] + 0.6 * queries[2], ref.words(7, 1, 96)[0]
    difference = (loss(vector + 1e-6 * nudge) - loss(vector - 1e-6 * nudge)) / 2e-6
    assert (jax.grad(loss)(vector) @ nudge).real == pytest.approx(float(difference), rel=1e-4)


def test_accuracy_by_margin():
    ax = fj.plot.accuracy_by_margin([0.1, 0.9, 0.5, 0.7], [False, True, True, False])
    np.testing.assert_allclose(ax.lines[0].get_ydata(), [1, 1 / 2, 2 / 3, 1 / 2])
    plt.close("all")


@pytest.mark.parametrize(
    "call, words",
    [
        (lambda: ENCODER(np.zeros((3, 32, 32))), r"\(32, 32, 3\)"),
        (lambda: fj.ImageEncoder(0, 32), "height, width"),
        (lambda: fj.ImageEncoder(0, (10**6, 10**6, 3)), "memory"),
        (lambda: ENCODER.colours([[1, 0]]), r"\[m, 3\]"),
        (lambda: POLAR.shapes(np.zeros((2, 8, 8))), "blank"),
        (lambda: POLAR.shapes(np.ones((2, 40, 8))), "fit in"),
        (lambda: fj.LogPolar(ENCODER, 7, (2, 1)), "least and a greatest"),
        (lambda: fj.refine(np.ones(4), [np.eye(4)], [0]), "No codebook is a grid"),
        (lambda: fj.VectorDistance([np.eye(4)])(np.ones((2, 4)), [0]), "vmap"),
    ],
)
def test_refusals(call, words):
    with pytest.raises(ValueError, match=words):
        call()
