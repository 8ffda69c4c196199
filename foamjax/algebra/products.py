"""Real products of vectors with a matrix, in the forms that XLA runs fastest."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from ..support.device import profile
from ..support.staging import get_namespace

_MOST_COLUMNS = 24
"""Up to this many vectors, a CPU's time goes on repacking the matrix."""


def unrounded() -> lax.Precision | None:
    """The `precision` that keeps float32 operands whole. A GPU or TPU would quietly round them. A
    CPU never does, and asking it not to takes it off its fast kernels."""
    return None if profile().is_cpu else lax.Precision.HIGHEST


def multiply_matrices(left: Any, right: Any) -> Any:
    """`left @ right` at full precision: in JAX if either is traced, and otherwise in NumPy."""
    if get_namespace(left, right) is jnp:
        return jnp.matmul(left, right, precision=unrounded())
    return np.matmul(left, right)


def product(vector: Float[Array, "..."], matrix: Float[Array, "rows columns"], axis: int) -> Array:
    """Contracts the vector's last axis with this axis of the matrix, in the vector's type."""
    return lax.dot_general(
        vector.astype(matrix.dtype),
        matrix,
        (((vector.ndim - 1,), (axis,)), ((), ())),
        precision=None if matrix.dtype == jnp.bfloat16 else unrounded(),
        preferred_element_type=vector.dtype,
    )


@jax.custom_batching.custom_vmap
def as_columns(vector: Float[Array, "*batch n"], matrix: Float[Array, "rows n"]) -> Array:
    """`product` with each row, which has no gradient. For v Xᵀ, a CPU transposes all of X at every
    call. With few vectors, it is up to four times quicker to stand those as columns, and take X v.
    """
    is_few = 1 < math.prod(vector.shape[:-1]) <= _MOST_COLUMNS
    if not (is_few and profile().is_cpu and matrix.dtype == vector.dtype):
        return product(vector, matrix, 1)
    # Without the barriers, XLA would fold the transposes back into the product.
    columns = lax.optimization_barrier(vector.reshape(-1, vector.shape[-1]).T)
    return lax.optimization_barrier(matrix @ columns).T.reshape(*vector.shape[:-1], len(matrix))


@as_columns.def_vmap
def _count_the_batch(_: int, batched: list[bool], vector: Array, matrix: Array) -> Any:
    """A network is written for one trial, so only here is the number of vectors known."""
    if not batched[1]:
        return as_columns(vector, matrix), True
    axes = 0 if batched[0] else None, 0, None
    return jax.vmap(product, axes)(vector, matrix, 1), True
