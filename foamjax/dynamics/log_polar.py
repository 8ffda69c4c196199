"""The map between a code in which turning and scaling are bindings, and an image's code."""

import math
from collections.abc import Iterable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike
from scipy import ndimage, sparse

from ..algebra.codebook import Codebook
from ..algebra.images import ImageEncoder, spectra_at
from ..algebra.packing import Operand
from ..algebra.planar import Planar
from ..support.arrays import whole_number
from ..support.concrete import require_concrete, run_on_host
from ..support.device import check_memory
from ..support.hyper import POSITIVE
from ..support.promotion import use_standard_promotion
from .maps import AbstractMap, SparseMap, check_length

_TAPER = 0.25
"""The span of log frequency, at each end, over which a shape's spectrum fades out. The ends are
joined in a Fourier series, which would ring at a jump."""
_OVERSAMPLING = 2.5
"""Of the polar grid, against the Nyquist rate, so that interpolating on it can be linear."""


@use_standard_promotion
class LogPolar(AbstractMap):
    """Maps shape ⊙ rotation ⊙ scale to the image code of that shape, turned and scaled.

    Turning or scaling a picture turns or scales its spectrum, which on axes of angle and log
    frequency is a shift. A word is the Fourier series of the spectrum on those axes, so shifts bind
    to it. The map sums that series on a polar grid, by two small matrix products, and interpolates
    at the encoder's frequencies.

    Args:
        encoder: of the images.
        radius: in pixels, from a shape's centroid to its farthest ink, at scale 1.
        scales: the least and the greatest.

    Raises:
        ValueError: if a number is outside its domain, or an option is unknown.

    Examples:
        >>> log_polar = fj.LogPolar(fj.ImageEncoder(0, (32, 32, 3)), radius=8, scales=(0.8, 1.2))
    """

    encoder: ImageEncoder
    radial: Planar
    angular: Planar
    resampling: SparseMap
    radius: float = eqx.field(static=True)
    limits: tuple[float, float] = eqx.field(static=True)
    span: tuple[float, float] = eqx.field(static=True)
    """Of the logarithms of a shape's frequencies."""

    @run_on_host
    def __init__(self, encoder: ImageEncoder, radius: float, scales: tuple[float, float] = (1, 1)):
        POSITIVE.check(scales, "scales", 1)
        if np.shape(scales) != (2,) or scales[0] > scales[1]:
            raise ValueError(f"scales must be a least and a greatest, not {scales!r}.")
        self.encoder, self.radius = encoder, float(POSITIVE.check(radius, "radius"))
        self.limits = least, most = float(scales[0]), float(scales[1])
        down, across = encoder.frequencies
        # The mean has no logarithm. It takes the value at the lowest frequency.
        radii = np.maximum(np.hypot(down, across), 1 / max(encoder.shape[:2]))
        low, high = radii.min(), radii.max()
        self.span = math.log(low * least) - _TAPER, math.log(high * most) + _TAPER
        # Ink at a distance r turns the phase at frequency f by up to 2π f r, in a radian of angle
        # or a unit of log f.
        rate = math.tau * high * self.radius * math.sqrt(max(most, 1))
        width = self.span[1] - self.span[0]
        counts = (2 * math.ceil(rate * length / math.tau) + 1 for length in (width, math.tau))
        rises, turns = map(_harmonics, counts)
        check_memory(200 * len(rises) * len(turns), "A map for shapes this large")
        rings = np.linspace(low, high, math.ceil(_OVERSAMPLING * rate / math.pi) + 2)
        spokes = np.linspace(0, math.pi, math.ceil(_OVERSAMPLING * rate) + 2)
        along = np.outer(rises, np.log(rings) - self.span[0]) * math.tau / width
        self.radial = Planar.of(np.exp(1j * along) / self._weight(rings))
        self.angular = Planar.of(np.exp(1j * np.outer(turns, spokes)))
        grid = _bilinear((rings, radii), (spokes, np.arctan2(down, across)))
        self.resampling = SparseMap(sparse.diags(np.asarray(encoder.gains)) @ grid)

    def _weight(self, frequencies: np.ndarray) -> np.ndarray:
        """Gives words the inner products of their image codes, and scales equal energies."""
        return frequencies ** (1 + self.encoder.emphasis)

    @property
    def _counts(self) -> tuple[int, int]:
        return len(self.radial.re), len(self.angular.re)

    def forward(self, vector: Planar) -> Planar:
        check_length(vector, math.prod(self._counts), "This LogPolar")
        series = vector.map(lambda plane: plane.reshape(self._counts))
        on_rings = jax.vmap(Operand(self.radial).recombine, 1, 1)(series)
        polar = jax.vmap(Operand(self.angular).recombine)(on_rings).map(jnp.ravel)
        return self.resampling.forward(polar).map(lambda x: jnp.tile(x, self.encoder.channels))

    def adjoint(self, vector: Planar) -> Planar:
        check_length(vector, self.encoder.dim, "This LogPolar's adjoint")
        grey = vector.map(lambda plane: plane.reshape(self.encoder.channels, -1)).bundle()
        polar = self.resampling.adjoint(grey).map(lambda x: x.reshape(self.radial.re.shape[1], -1))
        on_rings = jax.vmap(Operand(self.angular).score)(polar)
        return jax.vmap(Operand(self.radial).score, 1, 1)(on_rings).map(jnp.ravel)

    @run_on_host
    def shapes(self, masks: ArrayLike, labels: Iterable[Any] | None = None) -> Codebook:
        """A codebook from grey pictures `[m, rows, columns]`, upright and at scale 1.

        An object's position is that of its centroid, which no turning or scaling moves.
        """
        pictures, (rises, turns) = self.encoder.checked_masks(masks), self._counts
        centroids = np.array(list(map(ndimage.center_of_mass, pictures)))
        # Twice as many samples as terms, so that finer detail is dropped rather than aliased.
        logs = np.linspace(*self.span, 2 * rises, endpoint=False)
        radii, angles = np.exp(logs), np.linspace(0, math.tau, 2 * turns, endpoint=False)
        frequencies = np.stack([np.outer(radii, side(angles)).ravel() for side in (np.sin, np.cos)])
        spectra = spectra_at(pictures, centroids, frequencies).reshape(-1, len(radii), len(angles))
        inside = np.minimum(logs - self.span[0], self.span[1] - logs) / _TAPER
        fading = np.sin(np.minimum(inside, 1) * math.pi / 2) ** 2
        series = np.fft.fft2(spectra * (fading * self._weight(radii))[:, None], norm="forward")
        kept = np.ix_(range(len(pictures)), *map(_harmonics, self._counts))  # type: ignore
        return Codebook(series[kept].reshape(len(pictures), -1), labels)

    def rotations(self, count: int) -> Codebook:
        """A codebook of `count` even turns, labelled in degrees anticlockwise."""
        require_concrete("LogPolar.rotations", count=count)
        degrees = np.linspace(0, 360, whole_number(count, "count"), endpoint=False)
        return Codebook(self._shifts(1, degrees / 360), degrees)

    def scales(self, count: int) -> Codebook:
        """A codebook of `count` sizes in even ratios, labelled by those."""
        require_concrete("LogPolar.scales", count=count)
        sizes = np.geomspace(*self.limits, whole_number(count, "count"))
        words = self._shifts(0, np.log(sizes) / (self.span[1] - self.span[0]))
        # At these lengths, an object's weight in a sum is its brightness.
        return Codebook(words * sizes[:, None] ** (1 - self.encoder.emphasis), sizes)

    def _shifts(self, axis: int, shares: np.ndarray) -> np.ndarray:
        """Words that shift along one axis of the series, by these shares of its period."""
        harmonics = np.meshgrid(*map(_harmonics, self._counts), indexing="ij")[axis]
        return np.exp(1j * math.tau * np.outer(shares, harmonics))


def _harmonics(count: int) -> np.ndarray:
    return np.round(np.fft.fftfreq(count, 1 / count)).astype(int)


def _bilinear(*axes: tuple[np.ndarray, np.ndarray]) -> Any:
    """The matrix that interpolates on a grid, given each axis's knots and the points on it."""
    count = len(axes[0][1])
    columns, weights = np.zeros((count, 1), int), np.ones((count, 1))
    for knots, points in axes:
        place = np.interp(points, knots, np.arange(len(knots)))
        below = np.minimum(place.astype(int), len(knots) - 2)
        share = (place - below)[:, None]
        columns = np.hstack([columns * len(knots) + below[:, None] + step for step in (0, 1)])
        weights = np.hstack([weights * (1 - share), weights * share])
    rows, size = np.indices(columns.shape)[0], math.prod(len(knots) for knots, _ in axes)
    return sparse.coo_array((weights.ravel(), (rows.ravel(), columns.ravel())), (count, size))
