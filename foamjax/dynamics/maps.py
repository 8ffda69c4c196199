"""Linear maps on the edges of a network."""

import abc
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Int

from ..algebra.packing import Operand
from ..algebra.planar import Planar
from ..support.arrays import as_array, as_inexact, is_traced, whole_number
from ..support.hyper import as_pytree
from ..support.promotion import use_standard_promotion


@use_standard_promotion
class AbstractMap(eqx.Module):
    """A linear map M from a module's vector to the vector that a term sees, of any dimension."""

    @abc.abstractmethod
    def forward(self, vector: Planar) -> Planar:
        """M x."""

    @abc.abstractmethod
    def adjoint(self, vector: Planar) -> Planar:
        """M† y."""

    def back(self, vector: Planar) -> Planar:
        """Carries evidence back to the module. Where the adjoint does that badly, a map can have a
        way of its own, such as a pseudo-inverse. Verification uses `forward` alone."""
        return self.adjoint(vector)


def check_length(vector: Planar, length: int, what: str) -> None:
    if len(vector.re) != length:
        raise ValueError(f"{what} is for dimension {length}, but its vector has {len(vector.re)}.")


@use_standard_promotion
class Permutation(AbstractMap):
    """A cyclic shift as in `permute`, given an integer; or `x[order]`, given an order.

    Args:
        order: the shift, or each position from 0 to D − 1 once.

    Raises:
        ValueError: if the order is no permutation.

    Examples:
        >>> binding = fj.Binding(["a", "b"], maps={"b": fj.Permutation(1)})
    """

    order: Int[Array, "*dim"]

    def __init__(self, order: ArrayLike = 1):
        given = as_array(order, "order")
        complete = given.ndim <= 1
        if given.ndim == 1 and not is_traced(given):
            complete = np.array_equal(np.sort(np.asarray(given)), np.arange(len(given)))
        if given.dtype.kind not in "iu" or not complete:
            raise ValueError("order must be an integer shift, or hold each of 0 … D − 1 once.")
        if given.ndim == 0 and not is_traced(given) and abs(int(given)) >= 2**31:
            raise ValueError(f"order={given} exceeds int32. Reduce the shift modulo D.")
        self.order = jnp.asarray(given, jnp.int32)

    def forward(self, vector: Planar) -> Planar:
        if self.order.ndim == 0:
            return vector.map(lambda plane: jnp.roll(plane, self.order))
        check_length(vector, len(self.order), "A Permutation")
        return vector[self.order]

    def adjoint(self, vector: Planar) -> Planar:
        if self.order.ndim == 0:
            return vector.map(lambda plane: jnp.roll(plane, -self.order))
        check_length(vector, len(self.order), "A Permutation")
        places = jnp.arange(len(self.order), dtype=jnp.int32)
        return vector[places.at[self.order].set(places, unique_indices=True)]


@use_standard_promotion
class LinearMap(AbstractMap):
    """A real or complex matrix.

    Args:
        matrix: `[D, D']`, for a module of dimension D'.
        back: `[D', D]`, which carries evidence back in place of the adjoint.

    Raises:
        ValueError: if the shapes do not match.

    Examples:
        >>> wide = np.eye(8, 4)
        >>> through = fj.LinearMap(wide, back=np.linalg.pinv(wide))
    """

    transposed: Planar
    way_back: "LinearMap | None" = None

    def __init__(self, matrix: ArrayLike, back: ArrayLike | None = None):
        self.transposed = Planar.of(_as_matrix(matrix).T)
        self.way_back = None if back is None else LinearMap(back)
        shape = self.transposed.re.shape
        if self.way_back is not None and self.way_back.transposed.re.shape[::-1] != shape:
            raise ValueError(f"back must have shape {shape}, that of the matrix transposed.")

    def forward(self, vector: Planar) -> Planar:
        check_length(vector, len(self.transposed.re), "A matrix")
        return Operand(self.transposed).recombine(vector)

    def adjoint(self, vector: Planar) -> Planar:
        check_length(vector, self.transposed.re.shape[1], "A matrix's adjoint")
        return Operand(self.transposed).score(vector)

    def back(self, vector: Planar) -> Planar:
        return self.adjoint(vector) if self.way_back is None else self.way_back.forward(vector)

    def sum_edges(self, sources: Planar) -> Planar:
        """Σ_k M_jk sources_jk."""
        return (self.transposed.map(jnp.transpose) * sources).map(lambda plane: plane.sum(1))


@use_standard_promotion
class FunctionMap(AbstractMap):
    """A linear function of an array, written in JAX, with no matrix behind it.

    Args:
        function: from one vector to one vector.
        dim: the dimension of its argument, if that differs from its result's.
        back: a function that carries evidence back, in place of the adjoint that is derived.

    Examples:
        >>> reverse = fj.FunctionMap(jax.numpy.flip)
    """

    function: Callable[[Array], Array]
    way_back: Callable[[Array], Array] | None
    dim: int | None = eqx.field(static=True)

    def __init__(
        self,
        function: Callable[[Array], Array],
        dim: int | None = None,
        back: Callable[[Array], Array] | None = None,
    ):
        self.function = as_pytree(function, "function")
        self.way_back = None if back is None else as_pytree(back, "back")
        self.dim = None if dim is None else whole_number(dim, "dim")

    def forward(self, vector: Planar) -> Planar:
        result = Planar.of(self.function(vector.array()))
        if len(vector.re) != (self.dim or len(result.re)):
            raise ValueError(
                f"A function maps dimension {len(vector.re)} to {len(result.re)}. "
                f"Pass it as FunctionMap(function, dim={len(vector.re)})."
            )
        return result

    def adjoint(self, vector: Planar) -> Planar:
        def agreement(source: Planar) -> Array:
            return (vector * self.forward(source).conj()).re.sum()

        zero = jnp.zeros(self.dim or len(vector.re))
        return jax.grad(agreement)(Planar(zero, None if vector.im is None else zero))

    def back(self, vector: Planar) -> Planar:
        if self.way_back is None:
            return self.adjoint(vector)
        return Planar.of(self.way_back(vector.array()))


def _as_matrix(value: Any) -> Array:
    matrix = as_inexact(as_array(value, "matrix", boolean=True), "matrix")
    if matrix.ndim != 2:
        raise ValueError(f"matrix must have two axes, not shape {matrix.shape}.")
    if not is_traced(matrix) and not np.isfinite(np.asarray(matrix)).all():
        raise ValueError("matrix is not finite (NaN or inf).")
    return matrix


class SparseMap(AbstractMap):
    """A SciPy sparse matrix, whose cost follows its number of entries."""

    rows: Int[Array, " entries"]
    columns: Int[Array, " entries"]
    entries: Planar
    dim: int = eqx.field(static=True)
    source_dim: int | None = eqx.field(static=True, default=None)
    """The number of columns, if it is not square."""

    def __init__(self, matrix: Any):
        matrix = sort_entries(matrix)
        if not np.isfinite(matrix.data).all():
            raise ValueError("matrix is not finite (NaN or inf).")
        self.rows, self.columns = jnp.asarray(matrix.row), jnp.asarray(matrix.col)
        self.entries = Planar.of(as_array(matrix.data, "matrix", boolean=True))
        self.dim, width = matrix.shape
        self.source_dim = None if width == self.dim else width

    def forward(self, vector: Planar) -> Planar:
        check_length(vector, self.source_dim or self.dim, "A matrix")
        return self.sum_edges(vector[self.columns])

    def sum_edges(self, sources: Planar) -> Planar:
        """Σ_k M_jk sources_jk, given a source for each stored entry."""
        return _scatter(self.entries * sources, self.rows, self.dim)

    def adjoint(self, vector: Planar) -> Planar:
        check_length(vector, self.dim, "A matrix's adjoint")
        parts = self.entries.conj() * vector[self.rows]
        return _scatter(parts, self.columns, self.source_dim or self.dim)


def sort_entries(matrix: Any) -> Any:
    """A SciPy sparse matrix in COO form, with its entries in row-major order."""
    return matrix.tocsr().sorted_indices().tocoo()


def _scatter(parts: Planar, targets: Array, length: int) -> Planar:
    return parts.map(lambda plane: jnp.zeros(length, plane.dtype).at[targets].add(plane))


EdgeMap = LinearMap | SparseMap
type MapLike = AbstractMap | ArrayLike | Callable[[Array], Array]


def as_map(value: Any) -> AbstractMap:
    """A map from itself, a linear function, or a dense or SciPy sparse matrix."""
    if isinstance(value, AbstractMap):
        return value
    if callable(value):
        return FunctionMap(value)  # type: ignore
    return SparseMap(value) if hasattr(value, "tocsr") else LinearMap(value)
