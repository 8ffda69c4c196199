"""Complex vectors as two real arrays, which XLA multiplies faster than complex ones."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float, Inexact

from ..support.device import profile
from ..support.named import pytree
from ..support.promotion import use_standard_promotion

TINY = 1e-24
"""Squared lengths below this count as zero, which keeps normalising differentiable."""


def total(array: Float[Array, "*batch n"]) -> Float[Array, "*batch"]:
    """The sum over the last axis. On CPUs, XLA runs and compiles a product faster than a sum."""
    if not profile().is_cpu:
        return array.sum(-1)
    return array @ jnp.ones(array.shape[-1], array.dtype)


@use_standard_promotion
@pytree
class Planar:
    """An array held as real and imaginary planes. A real array has no `im`, and pays for none.

    Supports `+`, `-`, indexing, and `*` with another `Planar` or a real array on the right.
    Reductions run over the last axis.

    Attributes:
        re: the real parts.
        im: the imaginary parts, or None for a real array.

    Examples:
        >>> u = fj.Planar.of(np.array([3 + 4j]))
        >>> (u * u.conj()).re.tolist()
        [25.0]
    """

    re: Float[Array, "..."]
    im: Float[Array, "..."] | None = None

    @staticmethod
    def of(array: ArrayLike) -> "Planar":
        """From a real or complex array."""
        array = jnp.asarray(array)
        if jnp.iscomplexobj(array):
            return Planar(array.real.astype(float), array.imag.astype(float))
        return Planar(array.astype(float))

    @staticmethod
    def stack(vectors: "Sequence[Planar]") -> "Planar":
        """Vectors as the rows of one array, so that work on them compiles once."""
        if any(vector.im is not None for vector in vectors):
            vectors = [vector.complex() for vector in vectors]
        return jax.tree.map(lambda *planes: jnp.stack(planes), *vectors)

    def array(self) -> Inexact[Array, "..."]:
        """As one real or complex array."""
        return self.re if self.im is None else lax.complex(self.re, self.im)

    @property
    def imag(self) -> Float[Array, "..."]:
        """The imaginary parts, which are zeros for a real array."""
        return jnp.zeros_like(self.re) if self.im is None else self.im

    def complex(self) -> "Planar":
        """With an imaginary plane, even if it is all zero."""
        return Planar(self.re, self.imag)

    def conj(self) -> "Planar":
        """The complex conjugate."""
        return self if self.im is None else Planar(self.re, -self.im)

    def map(self, function: Any) -> "Planar":
        """Applies a real-linear function to each plane."""
        return jax.tree.map(function, self)

    def __getitem__(self, index: Any) -> "Planar":
        return self.map(lambda plane: plane[index])

    def __add__(self, other: "Planar") -> "Planar":
        if self.im is None or other.im is None:
            return Planar(self.re + other.re, other.im if self.im is None else self.im)
        return Planar(self.re + other.re, self.im + other.im)

    def __sub__(self, other: "Planar") -> "Planar":
        return self + other.map(jnp.negative)

    def __mul__(self, other: "Planar | ArrayLike") -> "Planar":
        if not isinstance(other, Planar):
            return self.map(lambda plane: plane * other)
        if other.im is None:
            return self * other.re
        if self.im is None:
            return other * self.re
        return Planar(
            self.re * other.re - self.im * other.im, self.re * other.im + self.im * other.re
        )

    def power(self) -> Float[Array, "..."]:
        """The squared modulus of each element."""
        return self.re**2 if self.im is None else self.re**2 + self.im**2

    def modulus(self) -> Float[Array, "..."]:
        """The modulus of each element."""
        return jnp.abs(self.re) if self.im is None else jnp.sqrt(self.power() + TINY)

    def bundle(self) -> "Planar":
        """The sum of the rows."""
        return self.map(lambda plane: plane.sum(0))

    def unit_rms(self) -> "Planar":
        """Scaled so that each vector's mean squared modulus is 1."""
        return self * lax.rsqrt(total(self.power())[..., None] / self.re.shape[-1] + TINY)

    def unit_modulus(self) -> "Planar":
        """Each element over its modulus (its sign, if real), with 0 → +1."""
        if self.im is None:
            return Planar(jnp.where(self.re < 0, -1, 1).astype(self.re.dtype))
        nonzero = self.power() > TINY
        lifted = Planar(jnp.where(nonzero, self.re, 1), self.im)
        # On CPUs, XLA's rsqrt is over twice as slow as this.
        return lifted * (jnp.sqrt(lifted.power()) / lifted.power())

    def angle(self) -> Float[Array, "..."]:
        """At any scale: squares, here or in the gradient, would overflow or vanish."""
        peak = lax.stop_gradient(jnp.maximum(jnp.abs(self.re), jnp.abs(self.imag)))
        nonzero = peak > 0
        re, im = (plane / jnp.where(nonzero, peak, 1) for plane in (self.re, self.imag))
        return jnp.arctan2(im, jnp.where(nonzero, re, 1))


def in_stacks(function: Any, vectors: Sequence[Planar], *others: Sequence[Array]) -> list[Any]:
    """`function` of all the vectors of one length at once, so that it compiles once for them.

    It takes those vectors stacked, then likewise their `others`, and gives a row for each.
    """
    lengths, results = [len(vector.re) for vector in vectors], {}
    for length in dict.fromkeys(lengths):
        places = [place for place, own in enumerate(lengths) if own == length]
        beside = (jnp.stack([each[place] for place in places]) for each in others)
        stacked = function(Planar.stack([vectors[place] for place in places]), *beside)
        for row, place in enumerate(places):
            results[place] = jax.tree.map(lambda array, row=row: array[row], stacked)
    return [results[place] for place in range(len(vectors))]


def _fit_in_square(function: Any) -> list[float]:
    """Coefficients of `function(x)` as a polynomial in x², on [−π, π], to float32 accuracy."""
    series = np.polynomial.Chebyshev.interpolate(lambda y: function(y**0.5), 6, (0, math.pi**2))
    return series.convert(kind=np.polynomial.Polynomial).coef[::-1].tolist()


_COSINE = _fit_in_square(np.cos)
_SINC = _fit_in_square(lambda x: np.sin(x) / x)


@jax.custom_jvp
def cis(phase: Float[Array, "..."]) -> Planar:
    """e^{iφ}. XLA's CPU sine can cost as much as a step's matrix products; a polynomial fuses."""
    if phase.dtype == jnp.float64:
        return Planar(jnp.cos(phase), jnp.sin(phase))
    turns = lax.round(phase / math.tau, lax.RoundingMethod.TO_NEAREST_EVEN)
    # 6.28125 has few bits, so that its multiples are exact.
    x = (phase - turns * 6.28125) - turns * (math.tau - 6.28125)
    square = x * x

    def horner(coefficients: list[float]) -> Array:
        total = square * coefficients[0] + coefficients[1]
        for coefficient in coefficients[2:]:
            total = total * square + coefficient
        return total

    return Planar(horner(_COSINE), x * horner(_SINC))


@cis.defjvp
def _cis_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Planar, Planar]:
    value = cis(primals[0])
    return value, Planar(-value.imag, value.re) * tangents[0]
