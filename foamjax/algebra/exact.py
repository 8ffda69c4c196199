"""Phases ω·x reduced exactly, for x of any size, with only 32-bit integers on the device.

x is a fixed-point integer, split into bytes. Each byte multiplies the 32 bits of ω that land just
below a whole turn, and integer overflow discards the whole turns.
"""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex, Float, Int, UInt8, UInt32

from ..support.device import check_memory
from .planar import cis

FRACTION_BITS = 32
"""A value x is given as the integer nearest x · 2³²."""
_DRAWN_BITS = 24


def exact_phasors(
    values: Sequence[Sequence[int]], frequencies: Float[np.ndarray, "inputs dim"]
) -> Complex[Array, "count dim"]:
    """exp(2πi Σ_k x_k ω_k), for a list of fixed-point values per input, and ω in turns."""
    longest = max((abs(value) for column in values for value in column), default=0).bit_length()
    width = 4 * (longest // 32 + 1)
    byte_count = 8 * len(values[0]) * frequencies.shape[1] + 32 * width * frequencies.size
    check_memory(byte_count, "Encoding these values")
    digits = [b"".join(abs(x).to_bytes(width, "little") for x in column) for column in values]
    return _combine(
        np.frombuffer(b"".join(digits), np.uint8).reshape(len(values), len(values[0]), width),
        np.array([[1 - 2 * (x < 0) for x in column] for column in values], np.int32),
        np.stack([_windows(row, width) for row in frequencies]),
    )


def _digits(frequencies: Float[np.ndarray, " dim"], count: int) -> tuple[np.ndarray, np.ndarray]:
    """ω's leading bits, and its next bytes.

    Past the bits that a float holds, ω continues with pseudo-random ones. Otherwise every code
    would repeat with a period near 2²⁴.
    """
    leading = np.floor(frequencies.astype(float) * 2**_DRAWN_BITS).astype(np.int64)
    later = np.random.default_rng(leading[:8].view(np.uint64)).random((count, len(leading)))
    return leading, (256 * later).astype(np.int64)


def continued(frequencies: Float[np.ndarray, " dim"]) -> Float[np.ndarray, " dim"]:
    """The ω that `exact_phasors` takes these for, to double precision."""
    leading, later = _digits(frequencies, 4)
    return (leading + 256.0 ** -np.arange(1, 5) @ later) / 2**_DRAWN_BITS


def _windows(frequencies: Float[np.ndarray, " dim"], width: int) -> UInt32[np.ndarray, "width dim"]:
    """Row b is ω · 256^b, rounded down, modulo 2³²."""
    leading, later = _digits(frequencies, width)
    rows = [leading >> shift for shift in range(_DRAWN_BITS, -1, -8)]
    for byte in later:
        rows.append((rows[-1] % 2**24) * 256 + byte)
    return np.stack(rows[:width]).astype(np.uint32)


@jax.jit
def _combine(
    digits: UInt8[Array, "inputs count width"],
    signs: Int[Array, "inputs count"],
    windows: UInt32[Array, "inputs width dim"],
) -> Complex[Array, "count dim"]:
    factors = (digits.astype(jnp.int32) * signs[..., None]).astype(jnp.uint32)
    places = np.ndindex(windows.shape[:2])
    turns = sum(factors[k, :, byte, None] * windows[k, byte] for k, byte in places)
    return cis(jnp.asarray(turns).astype(jnp.int32).astype(float) * (math.tau / 2**32)).array()
