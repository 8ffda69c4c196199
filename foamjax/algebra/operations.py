"""The vector symbolic operations. Vectors lie along the last axis, and the others broadcast."""

import functools
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Inexact

from ..support.arrays import as_inexact, as_key
from ..support.concrete import require_concrete
from ..support.promotion import use_standard_promotion
from .planar import Planar

_CANCELLED = 1e-6
"""A sum this much smaller than its terms is zero but for rounding."""
_ADDITIVE_TENSORS = ("HRRTensor", "VTBTensor")
"""torch-hd binds these differently, but bundles, permutes and compares them in the same way."""


def _operands(values: Sequence[Any]) -> Sequence[Any]:
    """The vectors that were passed one by one, or in one collection. An array is one operand."""
    if len(values) != 1 or hasattr(values[0], "shape") or not isinstance(values[0], Iterable):
        return values
    members = list(values[0])
    return members if members and np.ndim(members[0]) else [members]


def _vectors(*values: ArrayLike, tensor_classes: Sequence[str] = _ADDITIVE_TENSORS) -> list[Array]:
    arrays = [as_inexact(value, f"vector {i}", tensor_classes) for i, value in enumerate(values)]
    if len({array.shape[-1:] for array in arrays}) != 1 or arrays[0].ndim == 0:
        shapes = [array.shape for array in arrays]
        raise ValueError(f"Pass vectors of one dimension along the last axis; got shapes {shapes}.")
    return arrays


@use_standard_promotion
def bind(*vectors: ArrayLike) -> Inexact[Array, "... dim"]:
    """The elementwise product x ⊙ y ⊙ …, of vectors passed one by one or in a list.

    An array `[n, D]` is a batch. To bind its rows together, write `bind(*rows)`.

    Args:
        *vectors: each `[..., D]`.

    Returns:
        Their product, with any batch axes broadcast.

    Raises:
        ValueError: if an argument is not a numeric array, or the lengths differ.

    Examples:
        >>> fj.bind([1, -1, 1], [1, 1, -1]).tolist()
        [1.0, -1.0, -1.0]
    """
    return functools.reduce(operator.mul, _vectors(*_operands(vectors), tensor_classes=()))


@use_standard_promotion
def unbind(product: ArrayLike, *factors: ArrayLike) -> Inexact[Array, "... dim"]:
    """Takes factors out of a product, which undoes `bind` for phasors and signs.

    Args:
        product: `[..., D]`.
        *factors: those to take out, each `[..., D]`.

    Returns:
        The product times each factor's conjugate.

    Raises:
        ValueError: if an argument is not a numeric array, or the lengths differ.

    Examples:
        >>> fj.unbind([1, -1, -1], [1, 1, -1]).tolist()
        [1.0, -1.0, 1.0]
    """
    first, *others = _vectors(product, *factors, tensor_classes=())
    return bind(first, *(other.conj() for other in others))


@use_standard_promotion
def bundle(*vectors: ArrayLike, normalize: bool = False) -> Inexact[Array, "... dim"]:
    """The superposition x + y + …, of vectors passed one by one or in a list.

    An array `[n, D]` is a batch. To add its rows together, write `bundle(*rows)`.

    Args:
        *vectors: each `[..., D]`.
        normalize: give each element unit modulus, which for signs is a majority vote. Ties fall on
            ±1 at random, but alike whenever the same vectors are bundled.

    Returns:
        Their sum, which is like each of them.

    Raises:
        ValueError: if an argument is not a numeric array, or the lengths differ.

    Examples:
        >>> fj.bundle([1, -1], [1, 1], [1, -1], normalize=True).tolist()
        [1.0, -1.0]
    """
    require_concrete("bundle", normalize=normalize)
    parts = _vectors(*_operands(vectors))
    total = functools.reduce(operator.add, parts)
    return _unit_modulus(total, parts) if normalize else total


def _unit_modulus(total: Array, parts: Sequence[Array]) -> Array:
    sizes = functools.reduce(operator.add, map(jnp.abs, parts))
    tied = jnp.abs(total) <= _CANCELLED * sizes
    return jnp.sign(jnp.where(tied, _tie_breakers(parts), total))


def _tie_breakers(parts: Sequence[Array]) -> Float[Array, "... dim"]:
    """Signs drawn from a hash of the parts. Any fixed signs would make all bundles look alike."""
    dim = parts[0].shape[-1]
    weights = np.random.default_rng(0).integers(2**32, size=(2, dim), dtype=np.uint32)
    hashes = (
        ((part.real < 0) * weights[0] + (part.imag < 0) * weights[1]).sum(-1, dtype=np.uint32)
        for part in parts
    )
    # Squaring keeps parts that cancel each other from cancelling here too.
    seeds = functools.reduce(operator.add, (each * (each >> 15) for each in hashes))

    def signs(seed: Array) -> Array:
        return jax.random.rademacher(jax.random.fold_in(as_key(0), seed), (dim,), np.int8)

    return jnp.vectorize(signs, signature="()->(dim)")(seeds)


@use_standard_promotion
def permute(vector: ArrayLike, shift: int = 1) -> Inexact[Array, "... dim"]:
    """A cyclic shift of the elements, undone by `-shift`.

    Args:
        vector: `[..., D]`.
        shift: how many places to the right.

    Returns:
        The shifted vector, which for a random one is unlike the original.

    Examples:
        >>> np.asarray(fj.permute([1, 2, 3]), int).tolist()
        [3, 1, 2]
    """
    return jnp.roll(_vectors(vector)[0], shift, axis=-1)


@use_standard_promotion
def similarity(a: ArrayLike, b: ArrayLike, *, absolute: bool = False) -> Float[Array, "..."]:
    """The cosine between vectors, Re⟨a, b⟩ / (‖a‖ ‖b‖).

    Args:
        a: `[..., D]`.
        b: `[..., D]`, broadcast against `a`.
        absolute: take the modulus in place of the real part, which ignores a global phase.

    Returns:
        From −1 to 1, and near 0 for unrelated vectors.

    Raises:
        ValueError: if an argument is not a numeric array, or the lengths differ.

    Examples:
        >>> float(fj.similarity([1, 1, 1, 1], [1, 1, 1, -1]))
        0.5
    """
    require_concrete("similarity", absolute=absolute)
    first, second = (standardize(Planar.of(vector)) for vector in _vectors(a, b))
    cosine = (first.conj() * second).map(lambda plane: plane.mean(-1))
    return cosine.modulus() if absolute else cosine.re


def standardize(vectors: Planar) -> Planar:
    """Unit RMS along the last axis, even at scales whose squares overflow or vanish."""
    peak = jnp.maximum(jnp.abs(vectors.re), jnp.abs(vectors.imag)).max(-1, keepdims=True)
    return vectors.map(lambda plane: plane / jnp.where(peak > 0, peak, 1)).unit_rms()
