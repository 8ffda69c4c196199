"""A codebook laid out for real matrix products."""

import abc
import functools
from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from ..support.promotion import use_standard_promotion
from .layout import Layout
from .planar import Planar, total
from .products import as_columns, product

BYTES_PER_ELEMENT = 16
"""Of each real number in a codebook, while it is prepared: the original, planes and operands."""
_row_sums = functools.partial(product, axis=0)


def _plane_by_plane(
    multiply: Callable[..., Array], vector: Planar, matrix: Planar
) -> tuple[Planar, Planar]:
    """The vector times the matrix's real plane, and times its imaginary one, each read once."""
    both = jnp.stack([vector.re, vector.imag])
    first, second = (Planar(*multiply(both, plane)) for plane in (matrix.re, matrix.imag))
    return first, second


@use_standard_promotion
class AbstractOperand(eqx.Module):
    """A codebook X as a module computes with it: packed for speed, say, or held by a noisy device.

    Readouts of a last state and all verification use the exact codewords instead.
    """

    @abc.abstractmethod
    def score(self, vector: Planar, key: PRNGKeyArray) -> Planar:
        """conj(X) u. The key is fresh at each step."""

    @abc.abstractmethod
    def recombine(self, weights: Planar, key: PRNGKeyArray) -> Planar:
        """Xᵀ a."""

    def real_score(self, vector: Planar, key: PRNGKeyArray) -> Planar:
        """Re conj(X) u, which may cost less."""
        return Planar(self.score(vector, key).re)

    def sides(self) -> "tuple[Operand, Operand]":
        """The plain matrices that score and that recombine, for a crossbar to hold."""
        raise ValueError(f"A Crossbar cannot hold a {type(self).__name__}. Use one or the other.")


class WithTemplates(AbstractOperand):
    """Scores against other vectors than it recombines."""

    templates: AbstractOperand
    words: AbstractOperand

    def score(self, vector: Planar, key: PRNGKeyArray) -> Planar:
        return self.templates.score(vector, key)

    def real_score(self, vector: Planar, key: PRNGKeyArray) -> Planar:
        return self.templates.real_score(vector, key)

    def recombine(self, weights: Planar, key: PRNGKeyArray) -> Planar:
        return self.words.recombine(weights, key)

    def sides(self) -> "tuple[Operand, Operand]":
        return self.templates.sides()[0], self.words.sides()[1]


class Operand(AbstractOperand):
    """An `[m, D]` matrix X. With `difference`, Re X − Im X, a complex product takes three
    real ones rather than four (Gauss's trick)."""

    matrix: Planar
    difference: Float[Array, "size dim"] | None = None
    few_vectors: bool = eqx.field(default=False, static=True)

    def _row_products(self, vector: Array, matrix: Array) -> Array:
        return as_columns(vector, matrix) if self.few_vectors else product(vector, matrix, 1)

    @staticmethod
    def pack(matrix: Planar, layout: Layout, complex_weights: bool) -> "Operand":
        gauss = complex_weights and matrix.im is not None and not layout.few_vectors
        operand = Operand(matrix, matrix.re - matrix.imag if gauss else None, layout.few_vectors)
        if layout.precision == "full":
            return operand
        return jax.tree.map(lambda plane: plane.astype(layout.precision), operand)

    def sides(self) -> "tuple[Operand, Operand]":
        return self, self

    def holding(self, matrix: Planar) -> "Operand":
        """Another matrix, packed as this one is."""
        operand = Operand(matrix, None if self.difference is None else matrix.re - matrix.imag)
        return jax.tree.map(lambda plane: plane.astype(self.matrix.re.dtype), operand)

    def score(self, vector: Planar, key: PRNGKeyArray | None = None) -> Planar:
        x = self.matrix
        if x.im is None:
            return vector.map(lambda plane: self._row_products(plane, x.re))
        if vector.im is None:
            return Planar(self._row_products(vector.re, x.re), -self._row_products(vector.re, x.im))
        if self.difference is None:
            by_re, by_im = _plane_by_plane(self._row_products, vector, x)
            return by_re + Planar(by_im.imag, -by_im.re)
        first, second = self._row_products(vector.re, x.re), self._row_products(vector.im, x.im)
        third = self._row_products(vector.re + vector.im, self.difference)
        return Planar(first + second, third - first + second)

    def real_score(self, vector: Planar, key: PRNGKeyArray | None = None) -> Planar:
        first = self._row_products(vector.re, self.matrix.re)
        if self.matrix.im is None or vector.im is None:
            return Planar(first)
        return Planar(first + self._row_products(vector.im, self.matrix.im))

    def recombine(self, weights: Planar, key: PRNGKeyArray | None = None) -> Planar:
        x = self.matrix
        if x.im is None:
            return weights.map(lambda plane: _row_sums(plane, x.re))
        if weights.im is None:
            return x.map(lambda plane: _row_sums(weights.re, plane))
        if self.difference is None:
            by_re, by_im = _plane_by_plane(_row_sums, weights, x)
            return by_re + Planar(-by_im.imag, by_im.re)
        first, second = _row_sums(weights.re, x.re), _row_sums(weights.im, x.im)
        third = _row_sums(weights.re - weights.im, self.difference)
        return Planar(first - second, first + second - third)


class Words(eqx.Module):
    """Codewords at full precision. Rows of zeros are padding, which lets sizes share a program."""

    vectors: Planar
    power: Float[Array, " size"]
    count: Float[Array, ""]
    unit_modulus: Bool[Array, ""]
    share_a_mean: Bool[Array, ""]

    def __init__(self, vectors: Planar):
        power = vectors.power()
        self.vectors = vectors
        self.power, deviation = total(power) / power.shape[-1], total((power - 1) ** 2)
        self.count = total((self.power > 0).astype(power.dtype))
        self.unit_modulus = jnp.all((deviation < 1e-10 * power.shape[-1]) | (self.power == 0))
        # Independent words add in power.
        self.share_a_mean = total(vectors.bundle().power()) > 2 * power.shape[-1] * total(
            self.power
        )

    @property
    def valid(self) -> Bool[Array, " size"]:
        return self.power > 0

    def score(self, vector: Planar) -> Planar:
        return Operand(self.vectors).score(vector)

    def overlaps(self, vector: Planar) -> Float[Array, " size"]:
        """|⟨x, v⟩| / (‖x‖ ‖v‖) for each codeword x."""
        scale = lax.rsqrt(jnp.where(self.valid, self.power, 1)) / vector.re.shape[-1]
        return self.score(vector.unit_rms()).modulus() * scale

    def weighted_power(self, weights: Float[Array, "*batch dim"]) -> Float[Array, "*batch size"]:
        """Σ_j |x_j|² w_j for each codeword x."""
        return product(weights, self.vectors.power(), 1)


def least_squares_templates(vectors: Planar, real: bool) -> Planar:
    """Templates whose scores are D times the least-squares coefficients on the codewords."""
    dim = vectors.re.shape[-1]
    with jax.default_matmul_precision("highest"):
        if real and vectors.im is not None:
            dual = dim * jnp.linalg.pinv(jnp.concatenate([vectors.re, vectors.im], 1), 1e-5).T
            return Planar(dual[:, :dim], dual[:, dim:])
        return Planar.of(dim * jnp.linalg.pinv(vectors.array(), 1e-5).conj().T)
