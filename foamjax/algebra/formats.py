"""Other ways of holding a hypervector, to and from the phasors that bind elementwise."""

import math
from collections.abc import Iterator
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Complex, Float, Inexact, Int, UInt8

from ..support.arrays import (
    MODULAR_TENSORS,
    AnyArray,
    as_array,
    as_inexact,
    as_vectors,
    is_traced,
    rescale_wide,
    whole_number,
)
from ..support.concrete import require_concrete
from ..support.device import check_memory
from ..support.promotion import use_standard_promotion
from ..support.staging import get_namespace
from .planar import Planar, cis


def _check_real(array: AnyArray, name: str) -> AnyArray:
    if np.iscomplexobj(array):
        raise ValueError(f"{name} must be real, not {array.dtype}. Phasors need no conversion.")
    return array


def widen_to_32_bits(array: Any) -> Array:
    """JAX casts a Python scalar to the array's type, so that `int8_array % 300` is modulo 44."""
    is_integer = jnp.issubdtype(array.dtype, jnp.integer)
    return array if array.dtype.itemsize >= 4 else array.astype(int if is_integer else float)


@use_standard_promotion
def from_phases(phases: ArrayLike) -> Complex[Array, "..."]:
    """Makes phasors, e^{iφ}, from angles.

    Args:
        phases: angles in radians.

    Returns:
        Complex numbers of modulus 1, in the same shape.

    Raises:
        ValueError: if the angles are not real numbers.

    Examples:
        >>> fj.from_phases([0, np.pi]).real.round().tolist()
        [1.0, -1.0]
    """
    angles = _check_real(as_array(phases, "phases"), "phases")
    if isinstance(angles, np.ndarray):
        with np.errstate(invalid="ignore"):
            angles = angles.astype(float) % math.tau  # before float32 rounds large angles
    return cis(as_inexact(angles, "phases")).array()


@use_standard_promotion
def to_phases(vectors: ArrayLike) -> Float[Array, "..."]:
    """The angles of complex numbers, at any scale.

    Args:
        vectors: real or complex numbers.

    Returns:
        Radians from −π to π, in the same shape.

    Examples:
        >>> round(float(fj.to_phases(1j)), 2)
        1.57
    """
    elements = rescale_wide(as_vectors(vectors, "vectors")[..., None])[..., 0]
    return Planar.of(elements).angle()


@use_standard_promotion
def from_bits(
    bits: ArrayLike, *, packed: bool = False, length: int | None = None
) -> Float[Array, "... dim"]:
    """Converts bits that are bound by XOR, such as torch-hd's BSC.

    Args:
        bits: `[..., D]` booleans, or 0 and 1 of any type.
        packed: `bits` holds integers with a bit in each position, the most significant first, as
            from `numpy.packbits`. Any integer width works.
        length: with `packed`, D, if the last integer ends in padding.

    Returns:
        1 for each 0 and −1 for each 1, which are bound elementwise.

    Raises:
        ValueError: if `bits` holds other values, or `length` does not match its shape.

    Examples:
        >>> fj.from_bits([0, 1, 1]).tolist()
        [1.0, -1.0, -1.0]
        >>> fj.from_bits(np.packbits([0, 1, 1]), packed=True, length=3).tolist()
        [1.0, -1.0, -1.0]
    """
    require_concrete("from_bits", packed=packed, length=length)
    array = as_array(bits, "bits", tensor_classes=("BSCTensor",), boolean=not packed)
    array = _check_real(array if is_traced(array) else np.asarray(array), "bits")
    if packed:
        array = _unpack_bits(array, length)
    elif length is not None:
        raise ValueError(f"length={length!r} needs packed=True.")
    elif not is_traced(array) and (invalid := array[(array != 0) & (array != 1)]).size:
        raise ValueError(
            f"bits must hold 0 and 1, not {invalid[0]}. For packed bits, pass packed=True."
        )
    return as_inexact(1 - 2 * array.astype(np.int8), "bits")


def _unpack_bits(integers: AnyArray, length: int | None) -> AnyArray:
    xp, width = get_namespace(integers), 8 * integers.dtype.itemsize
    if integers.dtype.kind not in "iu" or integers.ndim == 0:
        raise ValueError(
            f"Packed bits must be integer vectors, not {integers.dtype} of shape {integers.shape}."
        )
    if xp is np and width > 8 and integers.size and 0 <= integers.min() <= integers.max() < 256:
        raise ValueError(
            f"bits is {integers.dtype}, which packs {width} bits, but every value fits in 8. "
            "Expected uint8: cast it."
        )
    bit_count = width * integers.shape[-1]
    dim = bit_count if length is None else whole_number(length, "length")
    if not bit_count - width < dim <= bit_count:
        raise ValueError(
            f"length must be from {bit_count - width + 1} to {bit_count} for {integers.dtype} of "
            f"shape {integers.shape}, not {length}."
        )
    check_memory(12 * width * integers.size, "Unpacking these bits")
    shifts = np.arange(width - 8, -1, -8).astype(integers.dtype)
    octets = (integers[..., None] >> shifts).astype(np.uint8)
    return xp.unpackbits(octets.reshape(*integers.shape[:-1], bit_count // 8), -1, dim)


@use_standard_promotion
def to_bits(
    vectors: ArrayLike, *, packed: bool = False
) -> Bool[Array, "... dim"] | UInt8[Array, "... bytes"]:
    """Undoes `from_bits`.

    Args:
        vectors: `[..., D]`, of any scale.
        packed: give uint8 with 8 bits in each, as `numpy.packbits` does.

    Returns:
        True where the real part is negative.

    Examples:
        >>> fj.to_bits(fj.bind(fj.from_bits([0, 1, 1]), fj.from_bits([1, 1, 0]))).tolist()
        [True, False, True]
    """
    require_concrete("to_bits", packed=packed)
    bits = jnp.asarray(as_vectors(vectors, "vectors").real < 0)
    return jnp.packbits(bits, -1) if packed else bits


@use_standard_promotion
def from_hrr(vectors: ArrayLike) -> Complex[Array, "... frequencies"]:
    """Converts holographic reduced representations, which are bound by circular convolution.

    Args:
        vectors: real or complex vectors `[..., n]`. If any in a problem are complex, cast them all.

    Returns:
        Their spectra, which are bound elementwise: n // 2 + 1 frequencies for real vectors, and n
        for complex ones.

    Raises:
        ValueError: if `vectors` is a scalar, or is not numeric.

    Examples:
        >>> fj.from_hrr(np.ones(8)).shape
        (5,)
    """
    array = as_inexact(vectors, "vectors", ("HRRTensor",))
    if array.ndim == 0:
        raise ValueError(f"vectors must have shape [..., n], not {array.shape}.")
    return jnp.fft.fft(array) if jnp.iscomplexobj(array) else jnp.fft.rfft(array)


@use_standard_promotion
def to_hrr(
    vectors: ArrayLike, length: int | None = None, *, real: bool = True
) -> Inexact[Array, "... length"]:
    """Undoes `from_hrr`.

    Args:
        vectors: spectra.
        length: n, which must be given for real vectors if it is odd.
        real: whether the vectors that were passed to `from_hrr` were real.

    Returns:
        Vectors `[..., n]`, which are complex with `real=False`.

    Raises:
        ValueError: if `length` does not match the number of frequencies.

    Examples:
        >>> fj.to_hrr(fj.from_hrr(np.ones(7)), 7).shape
        (7,)
    """
    require_concrete("to_hrr", length=length, real=real)
    spectra = as_inexact(vectors, "vectors")
    length = None if length is None else whole_number(length, "length")
    if length is not None and (length // 2 + 1 if real else length) != spectra.shape[-1]:
        raise ValueError(
            f"length {length} does not match {spectra.shape[-1]} frequencies. Expected "
            "length // 2 + 1 frequencies with real=True, and length with real=False."
        )
    return jnp.fft.irfft(spectra, length) if real else jnp.fft.ifft(spectra)


@use_standard_promotion
def from_modular(indices: ArrayLike, modulus: int) -> Complex[Array, "..."]:
    """Converts indices that are bound by modular addition, such as torch-hd's BSBC, MCR and CGR.

    Args:
        indices: whole numbers.
        modulus: the number of values that an index takes.

    Returns:
        Phasors of the same shape, which are bound elementwise.

    Raises:
        ValueError: if the indices are not whole numbers.

    Examples:
        >>> a, b = fj.from_modular([1, 3], 4), fj.from_modular([2, 2], 4)
        >>> fj.to_modular(fj.bind(a, b), 4).tolist()
        [3, 1]
    """
    require_concrete("from_modular", modulus=modulus)
    modulus = whole_number(modulus, "modulus", 2)
    array = as_array(indices, "indices", tensor_classes=(*MODULAR_TENSORS, "BSCTensor"))
    for block_size in set(_get_block_sizes(indices)) - {None, modulus}:
        raise ValueError(f"modulus is {modulus}, but the tensor's block_size is {block_size}.")
    if np.iscomplexobj(array) or not (is_traced(array) or np.all(np.asarray(array) % 1 == 0)):
        raise ValueError("indices must be whole numbers. For angles, use from_phases.")
    array = widen_to_32_bits(array) if is_traced(array) else np.asarray(array).astype(np.int64)
    return from_phases(array % modulus * (math.tau / modulus))


def _get_block_sizes(value: Any) -> Iterator[int | None]:
    """Those of the torch-hd tensors in nested lists."""
    yield getattr(value, "block_size", None)
    if isinstance(value, list | tuple) and value and not np.isscalar(value[0]):
        for member in value:
            yield from _get_block_sizes(member)


@use_standard_promotion
def to_modular(vectors: ArrayLike, modulus: int) -> Int[Array, "..."]:
    """Undoes `from_modular`.

    Args:
        vectors: phasors.
        modulus: the number of values that an index takes.

    Returns:
        The nearest indices, from 0 to `modulus` − 1.

    Examples:
        >>> fj.to_modular([1, 1j, -1], 4).tolist()
        [0, 1, 2]
    """
    require_concrete("to_modular", modulus=modulus)
    modulus = whole_number(modulus, "modulus", 2)
    if modulus > jnp.iinfo(dtype := jnp.result_type(int)).max:
        raise ValueError(f"modulus={modulus} exceeds {dtype}, the type of the indices.")
    return jnp.round(to_phases(vectors) * (modulus / math.tau)).astype(int) % modulus


@use_standard_promotion
def from_block_code(vectors: ArrayLike, block_length: int) -> Complex[Array, "... frequencies"]:
    """Converts sparse block codes, which are bound by circular convolution within each block.

    A block's mean is the same in every codeword, and is dropped.

    Args:
        vectors: `[..., blocks · block_length]`, with a 1 in each block.
        block_length: the length of each block.

    Returns:
        Phasors, which are bound elementwise.

    Raises:
        ValueError: if `block_length` does not divide the length, or the vectors hold indices.

    Examples:
        >>> fj.from_block_code([0, 1, 0, 0, 1, 0, 0, 0], block_length=4).shape
        (4,)
    """
    require_concrete("from_block_code", block_length=block_length)
    length = whole_number(block_length, "block_length", 2)
    blocks = _split(_check_real(as_array(vectors, "vectors", boolean=True), "vectors"), length)
    if not is_traced(blocks) and _looks_like_indices(np.asarray(blocks)):
        raise ValueError(
            f"vectors hold whole numbers under {block_length} in blocks of unequal sums, so they "
            "look like indices, not one-hot blocks. Convert indices with from_modular."
        )
    return block_spectra(blocks)


def block_spectra(
    blocks: Float[ArrayLike, "... blocks length"],
) -> Complex[Array, "... frequencies"]:
    spectra = from_hrr(blocks)[..., 1:]
    return spectra.reshape(*spectra.shape[:-2], -1)


def _looks_like_indices(blocks: np.ndarray) -> bool:
    """A block code, or a sum of them, is mostly zeros, or at least has blocks of equal sums."""
    length = blocks.shape[-1]
    if not blocks.size or not blocks.mean() > (length - 1) / 4:
        return False
    in_range = blocks.min() >= 0 and blocks.max() < length and np.all(blocks % 1 == 0)
    sums = blocks.sum(-1, dtype=float)
    unequal = np.mean(sums[..., 1:] != sums[..., :-1]) if sums.shape[-1] > 1 else length > 4
    return bool(in_range and unequal > 1 / 3)


@use_standard_promotion
def to_block_code(vectors: ArrayLike, block_length: int) -> Float[Array, "... length"]:
    """Undoes `from_block_code`, for blocks that sum to 1.

    Args:
        vectors: phasors from `from_block_code`, or their products.
        block_length: the length of each block.

    Returns:
        Real vectors `[..., blocks · block_length]`.

    Examples:
        >>> int(fj.to_block_code(fj.from_block_code([0, 0, 1, 0], 4), 4).argmax())
        2
    """
    require_concrete("to_block_code", block_length=block_length)
    frequencies = whole_number(block_length, "block_length", 2) // 2
    spectra = _split(as_inexact(vectors, "vectors"), frequencies)
    spectra = jnp.concatenate([jnp.ones_like(spectra[..., :1]), spectra], -1)
    return to_hrr(spectra, block_length).reshape(*spectra.shape[:-2], -1)


def _split(vectors: Any, length: int) -> Any:
    if vectors.ndim == 0 or vectors.shape[-1] % length:
        raise ValueError(f"vectors of shape {vectors.shape} do not split into blocks of {length}.")
    return vectors.reshape(*vectors.shape[:-1], -1, length)
