"""Images as vectors, in which moving and colouring an object are bindings."""

from collections.abc import Iterable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Complex, Float, Int, PRNGKeyArray

from ..support.arrays import as_array, as_key, whole_number
from ..support.concrete import run_on_host
from ..support.device import check_memory
from ..support.hyper import NON_NEGATIVE, POSITIVE
from ..support.promotion import use_standard_promotion
from ..support.sharding import replicate_arguments
from ..support.staging import get_namespace
from .codebook import Codebook
from .products import multiply_matrices


@use_standard_promotion
class ImageEncoder(eqx.Module):
    """Encodes an image as its Fourier transform, with the channels mixed at each frequency.

    The code of an object is then colour ⊙ shape ⊙ x ⊙ y, and that of a scene is the sum of its
    objects', but for where they hide each other. Positions wrap around the edges.

    Args:
        key: draws the mixing.
        shape: `(height, width, channels)`, or `(height, width)` for grey images.
        band: the highest frequency that is kept, in cycles a pixel. D grows with its square. From
            0.71 on, all are kept.
        emphasis: frequencies are weighted by this power of themselves. Shapes share their low
            frequencies, so more makes them less alike, and a slightly wrong pose cost more. With 0,
            inner products are those of the pixels, up to a constant.

    Raises:
        ValueError: if a number is outside its domain, or an option is unknown.

    Examples:
        >>> encoder = fj.ImageEncoder(0, (16, 16, 3), band=1)
        >>> image = np.random.default_rng(0).random((16, 16, 3))
        >>> bool(np.allclose(encoder.decode(encoder(image)), image, atol=1e-4))
        True
    """

    mixing: Complex[Array, "channels channels frequencies"]
    """A unitary matrix at each frequency, from an image's channels to the vector's."""
    gains: Float[Array, " frequencies"]
    places: Int[Array, "2 frequencies"]
    """Each frequency's row and column in a real FFT down the image."""
    shape: tuple[int, ...] = eqx.field(static=True)
    emphasis: float = eqx.field(static=True)

    @run_on_host
    def __init__(
        self,
        key: PRNGKeyArray | int,
        shape: tuple[int, ...],
        band: float = 0.2,
        emphasis: float = 0.0,
    ):
        if np.shape(shape) not in ((2,), (3,)):
            raise ValueError(f"shape must be (height, width, channels), not {shape!r}.")
        self.shape = tuple(whole_number(each, "shape") for each in shape)
        self.emphasis = float(NON_NEGATIVE.check(emphasis, "emphasis"))
        height, width, channels = (*self.shape, 1)[:3]
        check_memory(32 * height * width * channels**2, "An encoder of such images")
        down, across = np.fft.rfftfreq(height)[:, None], np.fft.fftfreq(width)
        radii = np.hypot(down, across)
        kept = radii <= float(POSITIVE.check(band, "band"))
        # These rows hold both halves of a conjugate pair, and the rest hold one.
        paired = np.where(down % 0.5 == 0, 0.5**0.5, 1)
        gains = paired * np.maximum(radii, 1 / max(height, width)) ** self.emphasis
        self.gains, self.places = jnp.asarray(gains[kept]), jnp.asarray(np.nonzero(kept), jnp.int32)
        normal = jax.random.normal(as_key(key), (len(self.gains), channels, channels), complex)
        self.mixing = jnp.asarray(np.linalg.qr(np.asarray(normal))[0].T)

    @property
    def dim(self) -> int:
        """D, the length of an encoded picture."""
        return self.channels * len(self.gains)

    @property
    def channels(self) -> int:
        """The number of colour channels."""
        return len(self.mixing)

    @property
    @run_on_host
    def frequencies(self) -> Float[np.ndarray, "2 frequencies"]:
        """Down and across, in cycles a pixel."""
        (height, width, *_), (rows, columns) = self.shape, np.asarray(self.places)
        return np.stack([np.fft.rfftfreq(height)[rows], np.fft.fftfreq(width)[columns]])

    def __call__(self, images: ArrayLike) -> Complex[Array, "*batch dim"]:
        """The codes of one image, or of a batch along the leading axes."""
        pixels = as_array(
            np.asarray(images) if hasattr(images, "mode") else images, "images", boolean=True
        )
        if pixels.shape[-len(self.shape) :] != self.shape:
            raise ValueError(
                f"images must end in the encoder's shape, {self.shape}, not {pixels.shape}."
            )
        return _encode(self, pixels if len(self.shape) == 3 else pixels[..., None])  # type: ignore

    @replicate_arguments
    def decode(self, vectors: ArrayLike) -> Float[Array, "..."]:
        """The images with these codes, and nothing above the band."""
        vectors = as_array(vectors, "vectors")
        if vectors.shape[-1:] != (self.dim,):
            raise ValueError(f"vectors must have shape [..., {self.dim}], not {vectors.shape}.")
        batch, (height, width, *_) = vectors.shape[:-1], self.shape
        mixed = jnp.reshape(vectors, (*batch, 1, self.channels, -1)) / self.gains
        spectra = jnp.zeros((*batch, self.channels, height // 2 + 1, width), self.mixing.dtype)
        spectra = spectra.at[..., *self.places].set((mixed * self.mixing.conj()).sum(-2))
        planes = jnp.fft.irfft2(spectra, (width, height), (-1, -2))
        return jnp.moveaxis(planes, -3, -1).reshape(*batch, *self.shape)

    def colours(self, colours: ArrayLike, labels: Iterable[Any] | None = None) -> Codebook:
        """A codebook from each colour's channels, `[m, channels]`."""
        values = as_array(colours, "colours")
        if values.shape[1:] != (self.channels,):
            raise ValueError(f"colours must have shape [m, {self.channels}], not {values.shape}.")
        check_memory(24 * len(values) * self.dim, f"A codebook of {len(values):,} colours")
        mixing = get_namespace(self, values).asarray(self.mixing).reshape(self.channels, -1)
        return Codebook(multiply_matrices(values, mixing), labels, name="colours")

    @run_on_host
    def shapes(self, masks: ArrayLike, labels: Iterable[Any] | None = None) -> Codebook:
        """A codebook from grey pictures `[m, rows, columns]`, no larger than the images.

        An object's position is that of its picture's centre, the pixel `[rows // 2, columns // 2]`.
        """
        pictures = self.checked_masks(masks)
        row_count = len(pictures) + sum(pictures.shape[1:])
        check_memory(48 * row_count * self.dim, f"A codebook of {len(pictures):,} masks")
        spectra = spectra_at(pictures, np.array(pictures.shape[1:]) // 2, self.frequencies)
        return Codebook(np.tile(spectra * np.asarray(self.gains), self.channels), labels)

    @run_on_host
    def positions(self, step: float = 1) -> dict[str, Codebook]:
        """The codebooks `"x"`, rightward, and `"y"`, downward, labelled in pixels `step` apart."""
        POSITIVE.check(step, "step")
        check_memory(32 * int(max(self.shape[:2]) / step) * self.dim, "A step this fine")
        books = {}
        for name, axis in (("x", 1), ("y", 0)):
            shifts = np.arange(0, self.shape[axis], step, dtype=float)
            turns = np.outer(shifts, np.tile(self.frequencies[axis], self.channels))
            books[name] = Codebook(np.exp(-2j * np.pi * turns), shifts)
        return books

    @run_on_host
    def checked_masks(self, masks: ArrayLike) -> Float[np.ndarray, "shapes rows columns"]:
        """Grey pictures `[m, rows, columns]` as an array, refused if blank or too large."""
        pictures = np.asarray(as_array(masks, "masks", boolean=True), float)
        if pictures.ndim != 3 or np.any(np.greater(pictures.shape[1:], self.shape[:2])):
            raise ValueError(
                f"masks must be grey pictures [m, rows, columns] that fit in {self.shape[:2]}, "
                f"not {pictures.shape}."
            )
        if len(blank := np.flatnonzero(~(abs(pictures.sum((1, 2))) > 0))):
            raise ValueError(f"masks[{blank[0]}] is blank or not finite. Fix or remove it.")
        return pictures


@eqx.filter_jit
def _encode(encoder: ImageEncoder, pixels: Array) -> Array:
    spectra = jnp.fft.rfft2(jnp.moveaxis(pixels.astype(float), -1, -3), axes=(-1, -2))
    mixed = (spectra[..., None, *encoder.places] * encoder.mixing).sum(-3) * encoder.gains
    return mixed.reshape(*mixed.shape[:-2], encoder.dim)


def spectra_at(
    pictures: Float[np.ndarray, "shapes rows columns"],
    origins: Float[np.ndarray, "*shapes 2"],
    frequencies: Float[np.ndarray, "2 frequencies"],
) -> Complex[np.ndarray, "shapes frequencies"]:
    """Each picture's Fourier transform about its origin, at any frequencies."""
    down, across = (
        np.exp(-2j * np.pi * np.outer(np.arange(length), each))
        for length, each in zip(pictures.shape[1:], frequencies)
    )
    spectra = np.stack([((picture @ across) * down).sum(0) for picture in pictures])
    return spectra * np.exp(2j * np.pi * origins @ frequencies)
