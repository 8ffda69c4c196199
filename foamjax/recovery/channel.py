"""How likely a query is, given the sum behind it up to normal noise. It may have saturated."""

import math
from typing import Literal

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.scipy.special import erfc
from jaxtyping import Array, Float

from ..algebra.planar import TINY, Planar
from ..support.hyper import Scalar
from ..support.named import pytree

Limit = Literal["nothing", "planes", "modulus"]
"""What was clipped: each real number by itself, or each complex element's modulus."""
AT_PEAK = 1 - 1e-5
"""Values within rounding of the largest."""
_STRAY = 1e-3
"""The share of saturated elements that may be plain wrong, as a flipped sign is."""
_NOISE_UPDATES = 4


def _normal_tail(x: Array) -> tuple[Array, Array]:
    """Φ(x) and its density."""
    return erfc(-x / math.sqrt(2)) / 2, jnp.exp(-(x**2) / 2) / math.sqrt(math.tau)


@pytree
class Channel:
    """An element at the query's peak says only that the sum reached `level` there, which way.

    Attributes:
        level: the peak, or 0 for a sign or unit modulus, which keep no size at all.
    """

    query: Planar
    peak: Scalar
    level: Scalar
    limit: Limit = eqx.field(static=True)

    @property
    def planes(self) -> int:
        return 1 if self.query.im is None else 2

    @property
    def reals(self) -> int:
        return self.planes * len(self.query.re)

    def log_likelihood(self, mean: Planar, variance: Scalar) -> Scalar:
        """Up to a constant. `variance` is that of each real number."""
        if self.limit == "modulus":
            return self._of_elements(mean, variance).sum()
        planes = zip(jax.tree.leaves(self.query), jax.tree.leaves(mean))
        return sum(self._of_plane(seen, own, variance).sum() for seen, own in planes)  # type: ignore

    def _of_plane(self, seen: Array, mean: Array, variance: Scalar) -> Float[Array, " dim"]:
        normal = -((seen - mean) ** 2 / variance + jnp.log(variance)) / 2
        if self.limit == "nothing":
            return normal
        reached, _ = _normal_tail((mean * jnp.sign(seen) - self.level) / jnp.sqrt(variance))
        return jnp.where(abs(seen) >= AT_PEAK * self.peak, jnp.log(reached + _STRAY), normal)

    def _of_elements(self, mean: Planar, variance: Scalar) -> Float[Array, " dim"]:
        normal = -(self.query - mean).power() / (2 * variance) - jnp.log(variance)
        # The normal density, integrated along the ray on which the element lies.
        seen = mean * self.query.unit_modulus().conj() * jax.lax.rsqrt(variance)
        reached, density = _normal_tail(seen.re - self.level / jnp.sqrt(variance))
        on_ray = jnp.exp(-(seen.imag**2) / 2) * (seen.re * reached + density)
        saturated = self.query.modulus() >= AT_PEAK * self.peak
        return jnp.where(saturated, jnp.log(on_ray + _STRAY), normal)

    def fit(self, mean: Planar, variance: Scalar) -> tuple[Scalar, Planar, Scalar]:
        """The likeliest variance; and there, the likelihood's gradient in the mean and value."""
        measure = jax.value_and_grad(self.log_likelihood, (0, 1))

        def update(_: Array, carry: tuple[Scalar, ...]) -> tuple[Scalar, ...]:
            variance = carry[0]
            value, (pull, slope) = measure(mean, variance)
            # At the best variance, the squared gradient equals the curvature. Their ratio leads
            # there, and in one step if nothing saturated.
            square = pull.power().sum()
            ratio = square / jnp.maximum(square - 2 * slope, square / 4 + TINY)
            return jnp.maximum(variance * ratio, 1e-9), variance, pull, value  # type: ignore

        updates = 2 if self.limit == "nothing" else _NOISE_UPDATES
        start = variance, variance, mean, variance
        return jax.lax.fori_loop(0, updates, update, start)[1:]  # type: ignore
