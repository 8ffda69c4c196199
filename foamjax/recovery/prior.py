"""What a sum's weights are like: most are zero, and the rest follow a mixture of normal laws.

The mixture is learned as the objects emerge, by expectation-maximisation.
"""

import dataclasses
from typing import Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ..algebra.planar import TINY, Planar
from ..algebra.products import unrounded
from ..support.hyper import Scalar
from ..support.named import pytree

Guess = Literal["equal", "positive", "signed", "any"]
GUESSES: dict[Guess, list[tuple[float, float, float, float]]] = {
    "equal": [(0.98, 1, 0, 0), (0.02, 2, 0, 0), (1e-4, 3, 0, 0)],
    "positive": [(0.49, 0.7, 0.04, 0), (0.49, 1.2, 0.06, 0), (0.02, 2, 1, 0)],
    "any": [(0.4, 0.9, 0.2, 0.2), (0.4, -0.9, 0.2, 0.2), (0.2, 0, 1, 1)],
    "signed": [(0.495, 1, 0, 0), (0.495, -1, 0, 0), (0.01, 2, 0, 0)],
}
"""Where learning starts: each part's share of the objects, its mean, and its variance along and
across the axis. In an equal sum, an object that was added twice has twice the weight."""
_FASTEST_NARROWING = 0.8
"""A part's variance falls by no more in a round: once at zero, it could not grow again."""
_MOST_LIKELY = 0.999
_FEWEST_OBJECTS = 1e-3
"""Each part keeps this much, so that it can still claim an object later."""


@pytree
class Posterior:
    """For each product: the chance that it is in the sum, and its weight's mean and variance."""

    chance: Float[Array, "rows columns"]
    mean: Planar
    variance: Float[Array, "rows columns"]


@pytree
class Prior:
    """Attributes:
    counts: how many objects each part expects.
    axis: the common phase, or sign, along which `means` lie.
    """

    counts: Float[Array, " parts"]
    means: Float[Array, " parts"]
    along: Float[Array, " parts"]
    across: Float[Array, " parts"]
    axis: Planar

    @staticmethod
    def first(
        guess: Float[Array, "parts 4"], objects: Scalar, power: Scalar, axis: Planar
    ) -> "Prior":
        """For so many objects, whose squared weights add up to `power`."""
        shares, means, along, across = guess.T
        across = across * (axis.im is not None)
        unit = power / (objects * (shares * (means**2 + along + across)).sum())
        return Prior(objects * shares, unit**0.5 * means, unit * along, unit * across, axis)

    def expecting(self, objects: Scalar) -> "Prior":
        """With this many objects in all, or as it is for 0."""
        gain = jnp.where(objects > 0, objects / self.counts.sum(), 1)
        return dataclasses.replace(self, counts=gain * self.counts)

    def update(
        self, estimates: Planar, noise: Scalar, allowed: Array, one_of: tuple[int, ...] | None
    ) -> tuple[Posterior, "Prior"]:
        """Given every weight up to normal noise of this variance in each real number.

        Args:
            allowed: which products may be in the sum.
            one_of: the axes along which exactly one product is.
        """
        seen = estimates * self.axis.conj()
        parts = (-1,) + (1,) * seen.re.ndim
        counts, means, along, across = (
            each.reshape(parts) for each in (self.counts, self.means, self.along, self.across)
        )
        trust = Planar(along / (along + noise), across / (across + noise))
        log_odds = jnp.log(counts) + _log_ratio(seen.re, means, along, noise)
        if seen.im is not None:
            log_odds += _log_ratio(seen.im, 0, across, noise)
        log_odds = jnp.where(allowed, log_odds, -1e30)
        chances = self._chances(log_odds, allowed.sum(), one_of)

        re, im = means + trust.re * (seen.re - means), trust.imag * seen.imag
        mean = Planar((chances * re).sum(0), None if seen.im is None else (chances * im).sum(0))
        square = (chances * (re**2 + im**2 + noise * (trust.re + trust.imag))).sum(0)
        posterior = Posterior(chances.sum(0), mean * self.axis, (square - mean.power()).clip(0))
        return posterior, self._learned(chances, seen, noise)

    def _chances(self, log_odds: Array, products: Scalar, one_of: tuple[int, ...] | None) -> Array:
        if one_of is not None:
            return jax.nn.softmax(log_odds, (0, *(axis + 1 for axis in one_of)))
        absent = jnp.log(jnp.maximum(products - self.counts.sum(), (1 - _MOST_LIKELY) * products))
        top = jnp.maximum(log_odds.max(0), absent)
        odds = jnp.exp(log_odds - top)
        return odds / (odds.sum(0) + jnp.exp(absent - top))

    def _learned(self, chances: Array, seen: Planar, noise: Scalar) -> "Prior":
        re, im = seen.re.ravel(), seen.imag.ravel()
        powers = jnp.stack([jnp.ones_like(re), re, im, re**2, im**2, re * im], 1)
        sums = jnp.dot(chances.reshape(len(chances), -1), powers, precision=unrounded())
        counts = sums[:, 0] + _FEWEST_OBJECTS
        re, im, re_square, im_square, cross = sums[:, 1:].T / counts
        # A Newton step in the axis's angle.
        along, across = 1 / (self.along + noise), 1 / (self.across + noise)
        torque = counts @ (self.means * im * along + cross * (across - along))
        stiffness = counts @ (abs(self.means * re) * along + re_square * abs(across - along))
        turn = Planar(stiffness + TINY, None if seen.im is None else torque)
        axis = (self.axis * turn).unit_modulus()
        evidence = sums[:, 0] / counts
        free_means = re + (1 - evidence) * self.means
        # Parts with no spread stand for equal weights, and keep their ratios.
        tied_means = self.means * (counts @ (self.means * re)) / (counts @ self.means**2 + TINY)

        def learned(old: Array, spread: Array) -> Array:
            return jnp.maximum(spread - noise, _FASTEST_NARROWING * old) * (old > 0)

        return Prior(
            counts,
            jnp.where(self.along > 0, free_means, tied_means),
            learned(self.along, re_square - evidence * re**2),
            learned(self.across, im_square),
            axis,
        )


def _log_ratio(seen: Array, mean: Array | float, variance: Array, noise: Scalar) -> Array:
    """Of the density of `seen` if its weight follows this normal law, to that if it is zero."""
    wide = variance + noise
    return (seen**2 / noise - (seen - mean) ** 2 / wide + jnp.log(noise / wide)) / 2
