"""Normal numbers for a crossbar. It needs so many that JAX's own, with their cipher and inverse
error function, would cost more than its matrix products."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray, UInt32

from ...algebra.planar import Planar, cis

_ANGLE_BITS = 12
"""The other 20 bits of a hash give the radius, which then reaches 5.4 standard deviations."""


def _scrambled(x: UInt32[Array, "..."]) -> UInt32[Array, "..."]:
    """The last stage of Appleby's MurmurHash3, in which each bit flips half of the others."""
    x = (x ^ x >> 16) * np.uint32(0x85EBCA6B)
    x = (x ^ x >> 13) * np.uint32(0xC2B2AE35)
    return x ^ x >> 16


def quick_normals(key: PRNGKeyArray, stream: int, shape: tuple[int, ...]) -> Planar:
    """Two planes of standard normal numbers, by Box and Muller's rule from hashed counters. Streams
    of one key are independent."""
    words, counters = jax.random.key_data(key), jnp.arange(math.prod(shape), dtype=np.uint32)
    first = _scrambled(counters.reshape(shape) + words[0])
    # The stream counts from 1, since 0 scrambles to itself.
    bits = _scrambled(first ^ _scrambled(_scrambled(words[1]) + np.uint32(stream + 1)))
    radius, turn = (
        (part.astype(np.int32).astype(float) + 0.5)
        for part in (bits >> _ANGLE_BITS, bits % 2**_ANGLE_BITS)
    )
    length = jnp.sqrt(-2 * jnp.log(radius / 2 ** (32 - _ANGLE_BITS)))
    return cis(turn * (math.tau / 2**_ANGLE_BITS)) * length
