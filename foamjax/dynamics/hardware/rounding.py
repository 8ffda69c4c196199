"""Quantisation, through which gradients pass as if it were not there."""

import functools
import math

import jax
import jax.numpy as jnp
from jax import lax

from ...algebra.planar import TINY, Planar, cis
from ...support.hyper import Scalar

_RANGES = tuple(2 ** (-n / 4) for n in range(16))
"""The shares of the largest weight that are tried as an array's full scale."""
_SAMPLED_WEIGHTS = 2**15


def straight_through(exact: Planar, rounded: Planar) -> Planar:
    """The value of `rounded`, with the gradient of `exact`."""
    return lax.stop_gradient(rounded) + (exact - lax.stop_gradient(exact))


def peak(values: Planar) -> Scalar:
    return functools.reduce(jnp.maximum, (abs(plane).max() for plane in jax.tree.leaves(values)))


def _on_levels(values: Planar, bits: Scalar, full_scale: Scalar) -> Planar:
    """A sign and `bits` − 1 bits of size for each real number, so that zero stays zero. The overall
    gain is then trimmed, or coarse levels would act as a change of strength."""
    steps = 2 ** (bits - 1) - 1

    def level(plane: jax.Array) -> jax.Array:
        sized = jnp.round(plane * (steps / (full_scale + TINY))).clip(-steps, steps)
        return jnp.where(bits > 1, sized, jnp.sign(plane))

    levels = values.map(level)
    return levels * (values.power().sum() / ((levels * values.conj()).re.sum() + TINY))


def converted(vector: Planar, bits: Scalar | None) -> Planar:
    """Through converters whose range follows the vector's peak."""
    if bits is None:
        return vector
    return straight_through(vector, _on_levels(vector, bits, peak(vector)))


def stored(matrix: Planar, bits: Scalar | None) -> Planar:
    """In cells whose range is chosen for the least error, which may clip a few large weights."""
    if bits is None:
        return matrix
    held = lax.stop_gradient(matrix)
    ranges = peak(held) * jnp.array(_RANGES)
    sample = held[:: max(held.re.size // _SAMPLED_WEIGHTS, 1)]
    errors = lax.map(lambda each: (_on_levels(sample, bits, each) - sample).power().sum(), ranges)
    return straight_through(matrix, _on_levels(held, bits, ranges[errors.argmin()]))


def nearest_phases(vector: Planar, bits: Scalar) -> Planar:
    """The nearest of 2^bits equally spaced unit phasors."""
    step = math.tau / 2**bits
    return straight_through(vector.complex(), cis(step * jnp.round(vector.angle() / step)))
